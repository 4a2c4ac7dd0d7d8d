"""What a plan may do to a stream of batches. Steps are values, so that they can travel in tickets."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.core.batches import Batches
from flight_server.core.workers import Workers
from flight_server.operators.addresses import address_keys
from flight_server.operators.database import VECTOR_ROWS, MemoryExceeded, ResultTooLarge
from flight_server.operators.duck import TABLE, evaluate, without_enums
from flight_server.operators.grouping import Grouping
from flight_server.operators.ordering import best_batches, sort_batches
from flight_server.operators.slicing import after_rows, batches_of, first_rows, in_tables
from flight_server.operators.spatial.inputs import with_crs84
from flight_server.operators.spatial.predicates import SpatialPredicate
from shardflight.protocol.request import SortKey

_Rows = TypeVar("_Rows", bound=pa.RecordBatch | pa.Table)

# Larger pieces leave fewer partial results, since each has every group once.
_AGGREGATED_BYTES = 32 << 20
# Expressions take their memory for a vector at a time, so only fewer rows than that need less.
_FEW_ROWS = VECTOR_ROWS // 8


@dataclass(frozen=True)
class ExecutionContext:
    """What steps work with."""

    workers: Workers
    spill_dir: Path

    def each(self, batches: Batches, change: Callable[[pa.RecordBatch], pa.RecordBatch]) -> Batches:
        with closing(batches):
            for batch in batches:
                yield self.workers.run(change, batch)


class Filter(msgspec.Struct, frozen=True, tag=True):
    """Keeps the rows where `sql` is true. It calls `columns` by their internal names, and then `tests`."""

    sql: str
    columns: tuple[str, ...]
    tests: tuple[SpatialPredicate, ...] = ()

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        return context.each(batches, self.kept)

    def kept(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        inputs = _inputs(batch, self.columns)
        for test in self.tests:
            inputs = inputs.append_column(test.relation, test.truth(batch))
        mask = evaluate(f"SELECT CAST(({self.sql}) AS BOOLEAN) FROM {TABLE}", inputs)
        flags = mask.column(0).combine_chunks()
        if not batch.num_columns:
            return batch.slice(0, flags.true_count)
        return batch if flags.true_count == batch.num_rows else batch.filter(flags)


class Keep(msgspec.Struct, frozen=True, tag=True):
    columns: tuple[str, ...]

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        with closing(batches):
            for batch in batches:
                yield batch.select(self.columns)


class Label(msgspec.Struct, frozen=True, tag=True):
    """Adds a column with one number in every row."""

    name: str
    number: int

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        number = pa.scalar(self.number, pa.int32())
        with closing(batches):
            for batch in batches:
                yield batch.append_column(self.name, pa.repeat(number, batch.num_rows))


class AddressKeys(msgspec.Struct, frozen=True, tag=True):
    """Adds, for each pair of a name and a column of addresses, a column of keys that sort as they do."""

    columns: tuple[tuple[str, str], ...]

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        return context.each(batches, self._keyed)

    def _keyed(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        for name, column in self.columns:
            batch = batch.append_column(name, address_keys(batch.column(column)))
        return batch


class Order(msgspec.Struct, frozen=True, tag=True):
    keys: tuple[SortKey, ...]
    limit: int | None = None

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        return sort_batches(batches, self.keys, self.limit, context.workers, context.spill_dir)


class PartialTopN(msgspec.Struct, frozen=True, tag=True):
    """Keeps what a later Order with this limit needs."""

    keys: tuple[SortKey, ...]
    limit: int

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        return best_batches(batches, self.keys, self.limit, context.workers, context.spill_dir)


class Limit(msgspec.Struct, frozen=True, tag=True):
    rows: int

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        return first_rows(batches, self.rows)


class Skip(msgspec.Struct, frozen=True, tag=True):
    rows: int

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        return after_rows(batches, self.rows)


class Project(msgspec.Struct, frozen=True, tag=True):
    """Each output is a name, with a column to pass on or None for the next of `expressions`."""

    outputs: tuple[tuple[str, str | None], ...]
    expressions: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        with closing(batches):
            for batch in batches:
                yield from _in_pieces(self.projected, batch, context)

    def projected(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        computed: Iterator[tuple[pa.Field, pa.Array]] = iter(())
        if self.expressions:
            table = evaluate(
                f"SELECT {', '.join(self.expressions)} FROM {TABLE}", _inputs(batch, self.columns)
            )
            if (as_text := pa.schema(map(without_enums, table.schema))) != table.schema:
                table = table.cast(as_text)
            fields = [*map(with_crs84, table.schema)]
            computed = zip(fields, (column.combine_chunks() for column in table.columns), strict=True)
        pairs = [
            next(computed) if column is None else (batch.schema.field(column), batch.column(column))
            for _, column in self.outputs
        ]
        fields = [field.with_name(name) for (name, _), (field, _) in zip(self.outputs, pairs, strict=True)]
        return pa.RecordBatch.from_arrays([values for _, values in pairs], schema=pa.schema(fields))


class Aggregate(msgspec.Struct, frozen=True, tag=True):
    """Runs `sql` on each piece of the stream, for a later step to combine. `grouping` gives the same."""

    sql: str
    columns: tuple[str, ...]
    grouping: Grouping | None = None

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        with closing(in_tables(batches, _AGGREGATED_BYTES)) as tables:
            for table in tables:
                for piece in _slices(table, self.grouping.most_rows) if self.grouping else [table]:
                    for partials in _in_pieces(self.partials, piece, context):
                        yield from batches_of(partials)

    def partials(self, table: pa.Table) -> pa.Table:
        inputs = _inputs(table, self.columns)
        groups = self.grouping.of(inputs) if self.grouping else None
        return (evaluate(self.sql, inputs) if groups is None else groups).combine_chunks()


class Count(msgspec.Struct, frozen=True, tag=True):
    """Gives one row with the number of rows."""

    name: str

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        with closing(batches):
            yield pa.record_batch([[sum(map(len, batches))]], [self.name])


class Extract(msgspec.Struct, frozen=True, tag=True):
    """Makes the columns of a schema, each from a column or from a member below one, and numbers the rows."""

    ways: tuple[tuple[str, ...], ...]
    serialized_schema: bytes
    row_id: str  # the name of the row's number, unless a column has it

    def apply(self, batches: Batches, context: ExecutionContext) -> Batches:
        schema, first = pa.ipc.read_schema(pa.py_buffer(self.serialized_schema)), 0
        with closing(batches):
            for batch in batches:
                if self.row_id not in batch.schema.names:
                    batch = batch.append_column(self.row_id, pa.array(np.arange(first, first + len(batch))))
                first += len(batch)
                columns = [_at(batch, way) for way in self.ways]
                yield pa.record_batch(columns, schema.names).cast(schema) if columns else batch.select([])


Step = (
    Count
    | Extract
    | Filter
    | Keep
    | Label
    | AddressKeys
    | Order
    | PartialTopN
    | Limit
    | Skip
    | Project
    | Aggregate
)


def apply_steps(batches: Batches, steps: Iterable[Step], context: ExecutionContext) -> Batches:
    for step in steps:
        batches = step.apply(batches, context)
    return batches


def _in_pieces(compute: Callable[[_Rows], _Rows], rows: _Rows, context: ExecutionContext) -> Iterator[_Rows]:
    """Yields what `compute` makes of the rows, or of pieces of them where that would be too large."""
    try:
        made = context.workers.run(compute, rows)
    except ResultTooLarge:
        if rows.num_rows <= 1:
            raise
        step = -(-rows.num_rows // 8)
    except MemoryExceeded:
        if rows.num_rows <= _FEW_ROWS:
            raise
        step = _FEW_ROWS
    else:
        yield made
        return
    for piece in _slices(rows, step):
        yield from _in_pieces(compute, piece, context)


def _slices(rows: _Rows, step: int) -> Iterator[_Rows]:
    # A slice of a table without columns has the length that is asked for, even past the table's end.
    for start in range(0, max(1, rows.num_rows), step):
        yield rows.slice(start, min(step, rows.num_rows - start))


def _at(batch: pa.RecordBatch, way: tuple[str, ...]) -> pa.Array:
    top, *below = way
    if top not in batch.schema.names:  # only a saved schema has it
        return pa.nulls(len(batch))
    return pc.struct_field(batch[top], below) if below else batch[top]


def _inputs(rows: pa.RecordBatch | pa.Table, columns: tuple[str, ...]) -> pa.Table:
    # DuckDB takes no table without a column.
    return pa.table(rows.select(columns)) if columns else pa.table({"": pa.nulls(rows.num_rows, pa.bool_())})
