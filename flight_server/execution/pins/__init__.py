"""Snapshots: choosing and pinning them, and the leases under which they are held."""
