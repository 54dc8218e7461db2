"""Fetches tensors and settings from each kind of file."""

COMPILED_MANIFEST = "compiled.json"
