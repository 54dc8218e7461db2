"""Checks a log, with no node and no trust in whoever wrote it."""
