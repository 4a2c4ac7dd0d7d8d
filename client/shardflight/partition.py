"""One independently readable part of a plan."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any

import msgspec
import pyarrow as pa
from pyarrow import flight

from shardflight.connection import Connection
from shardflight.lease import LeaseHandle
from shardflight.protocol.messages import LIVE_TYPES, EndpointMetadata
from shardflight.stream import Stream


class Partition:
    """A shard, a part of one, some files, or a merged result. It pickles, and can be read many times.

    A pickle holds the credentials of the client that planned it: send it only to your own workers.
    """

    def __init__(
        self, connection: Connection, endpoint: flight.FlightEndpoint, schema: pa.Schema, lease: LeaseHandle
    ) -> None:
        metadata = msgspec.json.decode(endpoint.app_metadata, type=EndpointMetadata)
        self.is_live = bool(metadata.live)
        self.appended = metadata.appended
        self.schema = (
            pa.schema({name: LIVE_TYPES[name] for name in metadata.live}) if self.is_live else schema
        )
        self.index = metadata.index
        self.uuid = metadata.uuid
        self.shard = metadata.shard
        self.part = metadata.part
        self.hosts = metadata.hosts
        self.rows = metadata.rows
        self.files = metadata.files
        self.bytes = metadata.bytes
        self._connection = connection
        self._ticket = bytes(endpoint.ticket.ticket)
        self._locations: list[str] = [location.uri.decode() for location in endpoint.locations]
        self._lease: LeaseHandle | None = lease

    def __repr__(self) -> str:
        part = f", part={self.part}" if self.part else ""
        return f"Partition(index={self.index!r}, shard={self.shard}{part}, hosts={self.hosts})"

    def __getstate__(self) -> dict[str, Any]:
        if self._lease is not None:
            self._lease.share()
        return {**self.__dict__, "_lease": None}

    def to_table(self) -> pa.Table:
        return pa.Table.from_batches(self._stream().read_all(), self.schema)

    def to_reader(self) -> pa.RecordBatchReader:
        return pa.RecordBatchReader.from_batches(self.schema, self._batches())

    def _batches(self) -> Generator[pa.RecordBatch, None, None]:
        # A generator of this object's, so that a reader keeps the partition and its lease alive.
        yield from self._stream().batches()

    def _stream(self) -> Stream:
        return Stream(self._connection, self._ticket, self._locations)
