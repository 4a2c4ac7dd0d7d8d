"""What the tests share: real nodes, servers, indexes and proxies. See docs/development.md."""
