"""The Shardflight server: OpenSearch shards as Arrow Flight streams."""
