"""Spatial relations over Arrow columns: one definition, for filters, joins and SQL."""
