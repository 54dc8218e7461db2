"""One file a board: its pins, and the node that fits it."""
