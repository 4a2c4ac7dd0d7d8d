"""From a request to a plan, with no I/O."""
