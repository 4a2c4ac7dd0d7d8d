"""Writes a scan to a file, a folder, an object store or a stream."""
