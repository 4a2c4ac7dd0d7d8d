"""Ends the pins of deleted indexes, whose open files could otherwise be read until their lease ends."""

from __future__ import annotations

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from flight_server.connectors.cluster.api.connection import Connection
from flight_server.connectors.cluster.api.identity import identities
from flight_server.index.shard_store import ShardPin
from flight_server.runtime.leases import LeaseTable
from flight_server.spi.lease import Lease
from shardflight.errors import Unauthenticated, Unavailable


def unpin_deleted(account: Connection, leases: LeaseTable, pins: Iterable[tuple[Lease, int]]) -> None:
    """Removes those of the pins whose index is gone. Streams in progress keep them until they finish."""
    # A shard's folder also goes when the shard moves, so only the cluster can tell.
    doubted = [
        (lease, number, pin)
        for lease, number in pins
        if isinstance(pin := lease.pins.get(number), ShardPin)
        and pin.folder
        and not os.path.exists(pin.folder)
    ]
    if not doubted:
        return
    with suppress(Unavailable, Unauthenticated):  # a read from disk outlives the cluster
        found = dict(identities(account, {pin.index for _, _, pin in doubted}))
        for lease, number, pin in doubted:
            if pin.index in found and found[pin.index][0] not in Path(pin.folder).parts:
                leases.remove(lease, number)


def unpin_all_deleted(account: Connection, leases: LeaseTable) -> None:
    unpin_deleted(account, leases, [(lease, number) for lease in leases.all() for number in [*lease.pins]])
