"""SQL conditions and statements, divided between the index, the nodes and the coordinator."""
