"""The ALINX AX7203, and the way from gateware to its bitstream."""
