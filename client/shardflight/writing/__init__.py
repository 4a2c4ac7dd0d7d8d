"""Writing Arrow data, files and other indexes into the cluster."""
