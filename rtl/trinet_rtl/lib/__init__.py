"""Small blocks that know nothing of the protocol's operations."""
