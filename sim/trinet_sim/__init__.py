"""Simulated RTL as a port, and a model of the USB bridge."""
