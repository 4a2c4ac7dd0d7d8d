"""The statements that tell what there is: DESCRIBE, SUMMARIZE, EXPLAIN and information_schema."""
