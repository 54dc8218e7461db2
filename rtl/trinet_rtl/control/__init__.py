"""Turns a request into its signed answer."""
