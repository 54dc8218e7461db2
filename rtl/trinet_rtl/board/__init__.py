"""The node on the pins of the ALINX AX7203."""
