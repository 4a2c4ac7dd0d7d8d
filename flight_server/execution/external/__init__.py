"""External collections: at the coordinator, and at the servers that read their files."""
