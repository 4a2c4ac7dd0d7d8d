"""Spatial conditions and joins as queries of the BKD index, and the work that follows them."""
