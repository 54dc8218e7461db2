"""The TRI-NET node as Amaranth gateware."""
