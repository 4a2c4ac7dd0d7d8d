"""Gives a quick statement's rows with its plan, which spares the client two of its three calls."""

from __future__ import annotations

from contextlib import closing, suppress
from functools import partial

import pyarrow as pa
from pyarrow import flight

from flight_server.operators.duck import sql_engine
from flight_server.planner.sources import InlineTable, Statement, table_reads
from flight_server.runtime.coordinator import Plan
from flight_server.runtime.runtime import Runtime
from flight_server.runtime.ticket_executor import TicketExecutor
from flight_server.runtime.work import current_work
from flight_server.spi.caller import Caller
from shardflight.errors import SnapshotLost, Unavailable

# Beyond so many rows a call more or less does not show, and only a stream can be interrupted by its reader.
_MOST_ROWS = 2_000_000
_MOST_BYTES = 32 << 20


def is_quick(runtime: Runtime, plan: Plan) -> bool:
    """Returns whether a plan only combines the aggregates of a few rows on disk."""
    task, _ = plan.result.endpoints[0]
    if not isinstance(source := task.source, Statement) or runtime.settings.max_read_rate is not None:
        return False
    if plan.result.is_large:
        return False
    sizes = [read.documents for _, read in plan.reads]
    return (
        None not in sizes
        and sum(filter(None, sizes)) <= _MOST_ROWS
        and all(each.path == "local" for _, read in plan.reads for each in read.partitions)
        and all(each.is_aggregated for _, each in table_reads(source, None))
        and (source.combination is not None or sql_engine().is_quick_to_bind(source.sql))
    )


def with_rows(
    runtime: Runtime,
    caller: Caller,
    descriptor: flight.FlightDescriptor,
    plan: Plan,
) -> flight.FlightInfo | None:
    """Returns a FlightInfo with rows in place of endpoints, and ends the lease. Or the plan must be read."""
    try:
        table = _small_result(runtime, caller, plan)
    except BaseException:
        runtime.lease_manager.release(plan.lease.info)
        raise
    if table is None:
        return None
    runtime.lease_manager.release(plan.lease.info)
    rows = InlineTable.of(table).arrow_stream
    return flight.FlightInfo(table.schema, descriptor, [], table.num_rows, -1, True, rows)


def _small_result(runtime: Runtime, caller: Caller, plan: Plan) -> pa.Table | None:
    [(task, _)] = plan.result.endpoints
    gather = partial(TicketExecutor(runtime, caller).gather, plan.lease.info, task)
    batches, size = [], 0
    # A stream has other places to try, and a client has its own rules for when to plan again.
    with (
        suppress(Unavailable, SnapshotLost),
        current_work().waiting(),
        closing(runtime.streams.serve(gather, current_work().client_left)) as rows,
    ):
        for batch in rows:
            assert isinstance(batch, pa.RecordBatch)
            batches.append(batch)
            if (size := size + batch.nbytes) > _MOST_BYTES:
                plan.result.is_large = True
                return None
        return pa.Table.from_batches(batches, task.schema)
    return None
