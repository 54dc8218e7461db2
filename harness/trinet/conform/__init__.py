"""Tests any node against version 1 of the protocol."""
