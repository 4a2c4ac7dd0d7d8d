"""A search names an index, and the name may have passed to another since the read was planned."""

from __future__ import annotations

from collections.abc import Mapping

from flight_server.cluster.connection import Connection, Forbidden, segment
from flight_server.cluster.freshness import in_chunks
from shardflight.errors import SnapshotLost


def replaced(index: str) -> SnapshotLost:
    return SnapshotLost(f"The index {index!r} has been deleted or replaced; plan the read again.")


def check_not_replaced(connection: Connection, uuids: Mapping[str, str | None]) -> None:
    """As far as the UUIDs are known and may be seen."""
    params = {"filter_path": "*.settings.index.uuid", "ignore_unavailable": "true"}
    for names in in_chunks(name for name, uuid in uuids.items() if uuid is not None):
        try:
            found = connection.json("GET", f"/{segment(names)}", params)
        except Forbidden:
            return
        for name in names.split(","):
            if name not in found or found[name]["settings"]["index"]["uuid"] != uuids[name]:
                raise replaced(name)
