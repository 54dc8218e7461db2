"""Moves bytes to a node and back: over a serial line, over UDP, or inside this process."""
