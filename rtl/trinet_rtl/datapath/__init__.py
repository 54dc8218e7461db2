"""The arithmetic: ternary dot products, with no multiplier."""
