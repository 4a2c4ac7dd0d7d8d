"""Flight verbs, Flight SQL, identity and the admin endpoints."""
