"""From a ticket to its rows."""
