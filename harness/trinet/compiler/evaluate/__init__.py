"""Compares a rounded model with the float one."""
