"""Each model file format, read into one model type."""
