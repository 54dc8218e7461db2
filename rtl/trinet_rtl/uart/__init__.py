"""The serial line: from bits to bytes, and from bytes to requests."""
