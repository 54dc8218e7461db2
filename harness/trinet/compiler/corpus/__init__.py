"""The texts that a model is measured on."""
