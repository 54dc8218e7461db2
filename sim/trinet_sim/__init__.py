"""Simulated RTL as a port, its test benches, and a model of the USB bridge."""
