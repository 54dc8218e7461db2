"""Moves requests to a node and answers back: ports, the window, nonces and recovery."""
