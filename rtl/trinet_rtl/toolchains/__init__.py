"""Drives the outside tools that turn gateware into a bitstream, and load it."""
