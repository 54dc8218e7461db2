"""Tests a node against the protocol, and measures a line."""
