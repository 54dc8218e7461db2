"""Ternary neural-network arithmetic on an FPGA, with every answer checked."""
