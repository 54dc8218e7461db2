"""Joins the blocks into a node, and puts the node on a board's pins."""
