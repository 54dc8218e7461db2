"""Fetches tensors and settings from each kind of file."""
