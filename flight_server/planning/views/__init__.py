"""Materialized views: what one stores, which statements it answers, and reading it by name."""
