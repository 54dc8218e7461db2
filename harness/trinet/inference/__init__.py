"""The integer forward pass and its tables."""
