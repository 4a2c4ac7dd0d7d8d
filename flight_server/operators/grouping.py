"""The commonest partial aggregates, which Arrow or the kernel compute. DuckDB takes longer to start."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.operators.database import SqlError
from flight_server.operators.duck import far_date_error

Function = Literal["count", "sum", "min", "max", "mean", "variance", "list"]
Period = Literal["week", "month", "quarter", "year"]

DAY_MILLISECONDS = 86_400_000
# DuckDB cannot hold a time far beyond this many milliseconds, and has the error to say so.
_FARTHEST_TIME = 2**53
_STATE_BYTES = 96 << 20
_VALUE_BYTES = 24
_FEWEST_SAMPLED = 1000
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_FIRST_MONDAY = 4 * DAY_MILLISECONDS


class Key(msgspec.Struct, frozen=True, array_like=True):
    """A column by its position. A time is cut to a multiple of `milliseconds`, and then to a `period`."""

    column: int
    milliseconds: int = 0
    period: Period | None = None

    def cut(self, values: pa.Array) -> pa.Array:
        if not self.milliseconds:
            return values
        times = values.cast(pa.int64()).fill_null(0).to_numpy()
        if self.period == "week":
            times = times - (times - _FIRST_MONDAY) % (7 * DAY_MILLISECONDS)
        elif self.period is not None:
            months = times.astype("datetime64[ms]").astype("datetime64[M]").astype(np.int64)
            months -= months % _MONTHS[self.period]
            times = months.astype("datetime64[M]").astype("datetime64[ms]").astype(np.int64)
        else:
            times = times // self.milliseconds * self.milliseconds
        nulls = values.is_null().to_numpy(zero_copy_only=False) if values.null_count else None
        return pa.array(times, values.type, mask=nulls)


class Call(msgspec.Struct, frozen=True, array_like=True):
    """An aggregate. A variance is the population's, and a list may leave out nulls."""

    function: Function
    column: int | None  # None counts the rows


class Grouping(msgspec.Struct, frozen=True, dict=True):
    """A GROUP BY that gives `keys` and then `calls`, as the columns of a schema."""

    keys: tuple[Key, ...]
    calls: tuple[Call, ...]
    serialized_schema: bytes

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.serialized_schema))

    @property
    def most_rows(self) -> int:
        """How many rows it can take at once, should each be a group."""
        return _STATE_BYTES // (_VALUE_BYTES * (len(self.keys) + len(self.calls)))

    def of(self, table: pa.Table) -> pa.Table | None:
        """Returns the groups, which may repeat if there is no call, or None if they take DuckDB."""
        if not all(_suits_arrow(call, table) for call in self.calls) or any(
            pa.types.is_timestamp(each.type) and _magnitude(each) > _FARTHEST_TIME for each in table.columns
        ):
            return None
        keys = {f"k{n}": _cut(key, table[key.column]) for n, key in enumerate(self.keys)}
        if not keys and any(call.function == "list" for call in self.calls):
            keys = {"all": pa.nulls(table.num_rows)}  # Arrow makes lists only for groups
        operands = {f"p{n}": table[it.column] for n, it in enumerate(self.calls) if it.column is not None}
        calls = [
            ([], "count_all") if call.column is None else (f"p{n}", call.function)
            for n, call in enumerate(self.calls)
        ]
        groups = pa.table(keys | operands or table)
        if calls or not _is_mostly_distinct(groups):
            groups = groups.group_by([*keys], use_threads=False).aggregate(calls)
        columns = [each.combine_chunks() for each in groups.columns[len(keys) - len(self.keys) :]]
        return pa.table(self.typed(columns, table.column_names))

    def typed(self, columns: Sequence[pa.Array], names: Sequence[str]) -> pa.RecordBatch:
        """Returns the columns in DuckDB's types, or as dictionaries of those. `names` are the inputs'."""
        parts: list[Key | Call] = [*self.keys, *self.calls]
        converted: list[pa.Array] = []
        schema = self.schema
        for part, values, field in zip(parts, columns, self.schema, strict=True):
            is_moment = isinstance(part, Call) and part.function in ("mean", "variance")
            if is_moment and not np.isfinite(values.drop_null().to_numpy()).all():
                raise SqlError(
                    f"The variance of {names[part.column or 0]!r} is beyond a DOUBLE; scale it down."
                )
            if pa.types.is_dictionary(values.type):
                schema = schema.set(len(converted), field := field.with_type(values.type))
            is_ready = values.type == field.type
            try:
                converted.append(
                    values if is_ready else values.cast(field.type, not pa.types.is_floating(field.type))
                )
            except pa.ArrowInvalid:
                raise far_date_error(names[part.column or 0]) from None
        return pa.RecordBatch.from_arrays(converted, schema=schema)


def _suits_arrow(call: Call, table: pa.Table) -> bool:
    """Arrow's sums overflow silently, its variances cancel, and it has another order for NaN."""
    if call.column is None or call.function in ("count", "list"):
        return True
    values = table[call.column]
    if call.function in ("mean", "variance") or pa.types.is_floating(values.type):
        return False
    return call.function != "sum" or _magnitude(values) * len(values) < 2**63


def _is_mostly_distinct(rows: pa.Table) -> bool:
    """Returns whether so few of the first rows repeat that grouping all would not even halve them."""
    first = rows.slice(0, rows.num_rows // 12)
    if first.num_rows < _FEWEST_SAMPLED:
        return False
    distinct: int = first.group_by(first.column_names, use_threads=False).aggregate([]).num_rows
    return bool(distinct > 0.95 * first.num_rows)


def _magnitude(column: pa.ChunkedArray) -> int:
    ends = pc.min_max(column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column)
    return max(abs(int(each or 0)) for each in ends.as_py().values())


def _cut(key: Key, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return key.cut(column.combine_chunks()) if key.milliseconds else column
