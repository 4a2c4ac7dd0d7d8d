"""What acts and waits: pins, leases, tickets and calls to peers."""
