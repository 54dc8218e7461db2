"""Writes and reads signed logs."""
