"""Each board's pins and limits."""
