"""Rewrites of a statement that keep its meaning, and leave more of its work to the splits."""
