"""The names of the one catalog and of its schemas, in SQL and in Flight SQL's metadata."""

CATALOG = "shardflight"
SCHEMA = "main"
INFORMATION_SCHEMA = "information_schema"
