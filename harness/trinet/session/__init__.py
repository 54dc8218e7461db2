"""Greets a node, keeps requests in flight, judges every answer, and retries."""
