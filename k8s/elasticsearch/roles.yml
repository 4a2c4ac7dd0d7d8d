# The role of the server's own account. It never reads a row for a caller.
shardflight_server:
  # With read_security, the server can tell that an API key with roles of its own hides nothing.
  cluster: [monitor, read_security]
  indices:
    - names: ["*"]
      privileges: [view_index_metadata, monitor, maintenance]
    - names: [.shardflight-definitions]
      privileges: [create_index, read, index]
