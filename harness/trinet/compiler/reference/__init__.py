"""The float model whose behaviour is kept."""
