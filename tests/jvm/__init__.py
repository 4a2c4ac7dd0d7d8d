"""The Spark connector. A package, so that its Spark cluster ends with its last test."""
