"""Writes the node as Verilog that a person can read."""
