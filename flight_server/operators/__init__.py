"""From batches to batches."""
