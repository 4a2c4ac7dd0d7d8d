"""Runs the tasks that gather splits: limits, sorts, fetches of winners, and SQL."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, wait
from contextlib import ExitStack, closing
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from flight_server.core.batches import Batches
from flight_server.core.cancellation import CancellationToken, cancellation_scope
from flight_server.core.workers import OnDemandThreads
from flight_server.operators.database import SqlError
from flight_server.operators.duck import far_date_field, naming_far_date, sql_engine
from flight_server.operators.ordering import merge_sorted
from flight_server.operators.slicing import batches_of, first_bytes, resumed
from flight_server.operators.steps import ExecutionContext, Label, Order, apply_steps
from flight_server.planner.sources import Concat, Fetch, InlineTable, Inputs, Interleave, Merge, Statement
from flight_server.spi.splits import Split
from flight_server.spi.tasks import INPUT_NUMBER, ROW_ID, FetchSource, Fragment, Task
from shardflight.errors import Cancelled, SnapshotLost
from shardflight.protocol.request import SortKey

ReadSplit = Callable[[Split, Task, CancellationToken], Batches]

_INPUTS_AT_ONCE = 16
_FETCH_BYTES = 64 << 20
_COMBINED_BYTES = 32 << 20
_SLIGHT_BYTES = 64 << 10
_TRIAL_ROWS = 512
_PLACE = " .place"
_THREADS = OnDemandThreads("gather")


class GatherExecutor:
    """Runs the tasks whose input is other tasks."""

    def __init__(self, read_split: ReadSplit, context: ExecutionContext) -> None:
        self._read_split = read_split
        self._context = context

    def run(self, task: Task, cancellation: CancellationToken) -> Batches:
        match source := task.source:
            case Statement():
                batches = self._statement(source, task.schema, cancellation)
            case InlineTable():
                batches = (batch for batch in pa.ipc.open_stream(source.arrow_stream))
            case _:
                return self._gathered(Fragment(source, task.steps), cancellation)
        return apply_steps(batches, task.steps, self._context)

    def _gathered(self, fragment: Fragment, cancellation: CancellationToken) -> Batches:
        source = fragment.source
        assert isinstance(source, Concat | Interleave | Merge | Fetch)
        with _Ahead(cancellation) as ahead:
            inputs = (
                self._input(source.inputs, n, ahead.cancellation) for n in range(len(source.inputs.splits))
            )
            if isinstance(source, Fetch):
                batches = self._fetched(source, self._gathered(source.winners, cancellation), ahead)
            elif isinstance(source, Merge):
                batches = merge_sorted([*map(ahead.started, inputs)], source.keys, self._context.workers)
            elif isinstance(source, Concat) or len(source.inputs.splits) == 1:
                batches = _in_turn(inputs)
            else:
                batches = ahead.interleaved(inputs)
            yield from apply_steps(cancellation.checked(batches), fragment.steps, self._context)

    def _input(self, inputs: Inputs, number: int, cancellation: CancellationToken) -> Batches:
        split, position = inputs.splits[number]
        batches = self._read_split(split, inputs.tasks[position], cancellation)
        return Label(INPUT_NUMBER, number).apply(batches, self._context) if inputs.labelled else batches

    def _fetched(self, fetch: Fetch, winners: Batches, ahead: _Ahead) -> Batches:
        """Yields the winners' rows in their order, in blocks that fit in memory."""
        size = None
        with closing(winners):
            for batch in winners:
                if size is None:
                    # Each block decompresses its share of every segment, so a small one sizes a few large.
                    fits = batch.num_rows <= fetch.first_rows
                    size = fetch.first_rows if fits else min(fetch.first_rows, _TRIAL_ROWS)
                while batch.num_rows:
                    block, batch = batch.slice(0, size), batch.slice(size)
                    fetched_bytes = 0
                    for rows in self._fetch(
                        fetch, block.column(0).to_numpy(), block.column(1).to_numpy(), ahead
                    ):
                        fetched_bytes += rows.nbytes
                        yield rows
                    fitting = _FETCH_BYTES * block.num_rows // max(1, fetched_bytes)
                    size = max(1, min(fitting, max(size * 16, fetch.first_rows * 8)))

    def _fetch(self, fetch: Fetch, inputs: np.ndarray, row_ids: np.ndarray, ahead: _Ahead) -> Batches:
        """Yields these rows in this order. A block's size is a guess, so one that is too large spills."""
        wanted = np.lexsort((row_ids, inputs))
        numbers, starts = np.unique(inputs[wanted], return_index=True)
        streams = []
        for number, places in zip(numbers.tolist(), np.split(wanted, starts[1:]), strict=True):
            split, position = fetch.inputs.splits[number]
            task = _fetching(fetch.inputs.tasks[position], row_ids[places].tobytes())
            found = self._read_split(split, task, ahead.cancellation)
            streams.append(
                Label(INPUT_NUMBER, number).apply(_placed(found, row_ids[places], places), self._context)
            )
        workers, batches = self._context.workers, ahead.interleaved(streams)
        held, is_whole = first_bytes(batches, _FETCH_BYTES * 5 // 4)
        if is_whole:
            table = pa.Table.from_batches(held)
            order = np.argsort(table.column(_PLACE).to_numpy())
            table = workers.run(table.drop_columns(_PLACE).take, order)
            held.clear()
            yield from batches_of(table)
            return
        ordered = Order((SortKey(_PLACE),)).apply(resumed(held, batches), self._context)
        with closing(ordered):
            for batch in ordered:
                yield batch.drop_columns(_PLACE)

    def _statement(self, statement: Statement, schema: pa.Schema, cancellation: CancellationToken) -> Batches:
        if statement.combination is None:
            yield from self._in_duckdb(statement, schema, [], cancellation)
            return
        [task] = statement.tables.values()
        with closing(self.run(task, cancellation)) as partials:
            held, is_whole = first_bytes(partials, _COMBINED_BYTES)
            combine = partial(statement.combination.of, held, schema)
            # Handing work to another thread takes longer than combining a few groups.
            is_slight = sum(each.get_total_buffer_size() for each in held) < _SLIGHT_BYTES
            result = None if not is_whole else combine() if is_slight else self._context.workers.run(combine)
            if result is None:
                yield from self._in_duckdb(statement, schema, [resumed(held, partials)], cancellation)
                return
        held.clear()
        yield from batches_of(result)

    def _in_duckdb(
        self, statement: Statement, schema: pa.Schema, begun: list[Batches], cancellation: CancellationToken
    ) -> Batches:
        """`begun` may hold the first read of the statement's only table."""
        schemas = {name: task.schema for name, task in statement.tables.items()}
        far_dates: list[pa.Table] = []

        def scan(name: str) -> Batches:
            task = statement.tables[name]
            with closing(task.typed(begun.pop() if begun else self.run(task, cancellation))) as batches:
                for batch in batches:
                    if not far_dates and far_date_field(
                        rows := pa.Table.from_batches([batch], schemas[name])
                    ):
                        far_dates.append(rows)
                    yield batch

        batches = sql_engine().statement(statement.sql, schemas, scan, self._context.workers, cancellation)
        try:
            for batch in cancellation.checked(batches):
                yield batch.rename_columns(schema.names).cast(schema) if schema else batch.select([])
        except SqlError as error:
            raise (naming_far_date(error, far_dates[0]) if far_dates else error) from None


def _placed(batches: Batches, row_ids: np.ndarray, places: np.ndarray) -> Batches:
    """Gives each row the place of its id among the sorted `row_ids`, and fails unless they all come."""
    count = 0
    with closing(batches):
        for batch in batches:
            count += batch.num_rows
            found = np.searchsorted(row_ids, batch.column(ROW_ID).to_numpy())
            yield batch.append_column(_PLACE, pa.array(places.take(found, mode="clip")))
    if count != len(row_ids):
        raise SnapshotLost("Some of the best rows were gone when they were fetched; plan the read again.")


def _fetching(task: Task, row_ids: bytes) -> Task:
    assert isinstance(task.source, FetchSource)
    return replace(task, source=task.source.with_row_ids(row_ids))


def _in_turn(streams: Iterable[Batches]) -> Batches:
    for stream in streams:
        yield from stream


class _Ahead:
    """Reads streams a batch ahead, on threads of its own, since they wait for peers."""

    def __init__(self, cancellation: CancellationToken) -> None:
        self._stack = ExitStack()
        self.cancellation = self._stack.enter_context(cancellation.child())
        self._coming: dict[Batches, Future[pa.RecordBatch | None]] = {}

    def __enter__(self) -> _Ahead:
        return self

    def __exit__(self, *exception: object) -> None:
        self.cancellation.cancel(Cancelled("The rest of the input is not needed."))
        wait(self._coming.values())
        for stream in self._coming:
            stream.close()
        self._stack.close()

    def started(self, stream: Batches) -> Batches:
        self._ask(stream)
        return (batch for batch in iter(lambda: self._take(stream), None))

    def interleaved(self, streams: Iterable[Batches]) -> Batches:
        """Yields a batch of each in turn, so that the order is the same every time."""
        waiting = iter(streams)
        turns = deque(map(self.started, islice(waiting, _INPUTS_AT_ONCE)))
        while turns:
            stream = turns.popleft()
            if (batch := next(stream, None)) is None:
                turns += map(self.started, islice(waiting, 1))
            else:
                turns.append(stream)
                yield batch

    def _ask(self, stream: Batches) -> None:
        self._coming[stream] = _THREADS.submit(self._next, stream)

    def _next(self, stream: Batches) -> pa.RecordBatch | None:
        # So that slow SQL in an input ends when the input is no longer needed.
        with cancellation_scope(self.cancellation):
            return next(stream, None)

    def _take(self, stream: Batches) -> pa.RecordBatch | None:
        batch = self._coming.pop(stream).result()
        if batch is not None:
            self._ask(stream)
        return batch
