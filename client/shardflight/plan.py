"""A planned read: its lease and its partitions."""

from __future__ import annotations

import time
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Self, TypeVar, overload

import msgspec
import pyarrow as pa
from pyarrow import flight

from shardflight.connection import Connection
from shardflight.display import counting_rows
from shardflight.errors import DataError, SnapshotLost, UnforeseenField, UnforeseenList
from shardflight.lease import LeaseHandle
from shardflight.parallel import interleave
from shardflight.partition import Partition
from shardflight.protocol.messages import ALIGNED_READS, ROWS_HEADER, PlanMetadata
from shardflight.protocol.request import Request
from shardflight.spatial import exchange_plan, without_rows
from shardflight.stream import Stream

_REPLANS = 2

_Result = TypeVar("_Result")


class Plan(Sequence[Partition]):
    """The partitions of one read. Their lease is renewed until `close`, or until all of them are dropped."""

    def __init__(self, connection: Connection, info: flight.FlightInfo) -> None:
        endpoints = info.endpoints
        servers = dict.fromkeys(place.uri.decode() for endpoint in endpoints for place in endpoint.locations)
        self._connection = connection
        metadata = msgspec.json.decode(info.app_metadata, type=PlanMetadata)
        self._lease = LeaseHandle(connection, metadata, [*servers])
        self.schema: pa.Schema = info.schema
        self.rows: int | None = info.total_records if info.total_records >= 0 else None
        partitions = [Partition(connection, endpoint, self.schema, self._lease) for endpoint in endpoints]
        self._partitions = [each for each in partitions if not each.is_live]
        # The rest is of a read with `since`.
        self.live = [each for each in partitions if each.is_live]
        self.cursor, self.indexes = metadata.cursor, metadata.indexes
        self.added, self.replaced, self.dropped = metadata.added, metadata.replaced, metadata.dropped

    @property
    def lease(self) -> str:
        return self._lease.id

    def close(self) -> None:
        self._lease.release()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __len__(self) -> int:
        return len(self._partitions)

    @overload
    def __getitem__(self, position: int) -> Partition: ...
    @overload
    def __getitem__(self, position: slice) -> list[Partition]: ...
    def __getitem__(self, position: int | slice) -> Partition | list[Partition]:
        return self._partitions[position]

    def __repr__(self) -> str:
        return f"Plan({len(self)} partitions, rows={self.rows})"


def open_plan(connection: Connection, request: Request) -> Plan:
    if request.join is not None and request.join.table is not None:
        return Plan(connection, exchange_plan(connection, request))
    return Plan(connection, _flight_info(connection, request))


def read_whole(connection: Connection, request: Request, progress: bool | None = False) -> pa.Table:
    """Plans a request and reads it. The server may answer a quick statement in the same call."""
    if request.sql is None or request.join is not None or progress:
        return read_table(open_plan(connection, request), progress)
    info = _flight_info(connection, request, [(ROWS_HEADER.encode(), b"1")])
    if info.endpoints:
        return read_table(Plan(connection, info), progress)
    return pa.ipc.open_stream(info.app_metadata, options=ALIGNED_READS).read_all()


def _flight_info(
    connection: Connection, request: Request, headers: Iterable[tuple[bytes, bytes]] = ()
) -> flight.FlightInfo:
    descriptor = flight.FlightDescriptor.for_command(request.encode())
    return connection.call(
        lambda channel, options: channel.get_flight_info(descriptor, options), headers=headers
    )


def schema_of(connection: Connection, request: Request) -> pa.Schema:
    """Returns the schema that a read would have. Unlike a plan, that flushes only if the types need it."""
    descriptor = flight.FlightDescriptor.for_command(without_rows(request).encode())
    try:
        return connection.call(lambda channel, options: channel.get_schema(descriptor, options)).schema
    except DataError:
        # Several errors share this status, and only a plan's have the details that tell them apart.
        with open_plan(connection, request) as plan:
            return plan.schema


def read_each(plan: Plan, read: Callable[[int, Stream], Iterable[_Result]]) -> Generator[_Result, None, None]:
    """Runs `read` on every partition's position and stream, in parallel, and ends the plan."""
    with plan:
        streams = [partition._stream() for partition in plan]
        yield from interleave(streams, read, plan._connection.settings.parallelism)


def read_batches(plan: Plan) -> Generator[pa.RecordBatch, None, None]:
    return read_each(plan, lambda _, stream: stream.batches())


def read_table(plan: Plan, progress: bool | None = False) -> pa.Table:
    with counting_rows(plan.rows, progress) as count:
        parts = dict(read_each(plan, lambda position, stream: [(position, stream.read_all(count))]))
    return pa.Table.from_batches(
        [batch for position in sorted(parts) for batch in parts[position]], plan.schema
    )


def with_replanning(
    request: Request, attempt: Callable[[Request], _Result], may_repeat: Callable[[], bool] = lambda: True
) -> _Result:
    """Runs a read, and runs it again where only a new plan can succeed. It must hand on no rows early."""
    lost, began = 0, time.monotonic()
    timed = request
    while True:
        try:
            return attempt(timed)
        except (UnforeseenList, UnforeseenField) as error:
            wider = _foreseeing(request, error)
            if wider == request or request.schema is not None or not may_repeat():
                raise
            request = wider
        except SnapshotLost:
            lost += 1
            if lost > _REPLANS or not may_repeat():
                raise
        left = request.timeout and max(0.001, round(began + request.timeout - time.monotonic(), 3))
        timed = msgspec.structs.replace(request, timeout=left)


def _foreseeing(request: Request, error: UnforeseenList | UnforeseenField) -> Request:
    """Returns the request with the remedy that the error names."""
    if isinstance(error, UnforeseenList):
        found = [path for path in error.arrays if path not in request.arrays]
        return msgspec.structs.replace(
            request, arrays=[*request.arrays, *found], found_arrays=[*request.found_arrays, *found]
        )
    found = [path for path in error.keep_fields if path not in request.keep_fields]
    types = dict.fromkeys(error.fractions, "DOUBLE") | request.types
    return msgspec.structs.replace(request, keep_fields=[*request.keep_fields, *found], types=types)
