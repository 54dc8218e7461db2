"""Frames and tags: bytes in, values out, no I/O. The gateware imports these definitions too."""
