"""One module an engine. Each is imported only when a scan is asked for that form."""
