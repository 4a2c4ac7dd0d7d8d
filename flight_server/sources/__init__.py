"""From a partition to batches."""
