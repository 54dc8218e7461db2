"""Compiles a float model to the fewest planes that keep a contract, and certifies the result."""
