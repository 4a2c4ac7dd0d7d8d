"""From mappings to columns, and from documents to Arrow."""
