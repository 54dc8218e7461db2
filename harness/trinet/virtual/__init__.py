"""The node as a software model, and faults to inject into it."""
