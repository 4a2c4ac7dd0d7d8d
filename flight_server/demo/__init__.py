"""A real local OpenSearch with sample data, for the demo, the tests and the benchmarks."""
