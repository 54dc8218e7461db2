"""From floats to planes."""
