"""Rounds a float model to the fewest planes that keep a contract, and measures the result."""
