"""Other servers: finding them, and signed calls to them."""
