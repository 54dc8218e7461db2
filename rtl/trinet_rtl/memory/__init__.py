"""Where weights and operands are kept."""
