"""Reads of external collections: columns, pruning, and partitions of equal bytes."""
