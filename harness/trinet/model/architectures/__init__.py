"""What a model's tensors mean. Each architecture is one file here, and says how it differs from `block`."""
