"""The commonest partial aggregates, which Arrow or the kernel compute. DuckDB takes longer to start."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import msgspec
import numpy as np
import pyarrow as pa

from flight_server.core.buffers import magnitude, numbers_of
from flight_server.operators.database import SqlError
from flight_server.operators.duck import far_date_error

Function = Literal["count", "sum", "min", "max", "mean", "variance", "list"]
Period = Literal["week", "month", "quarter", "year"]

DAY_MILLISECONDS = 86_400_000
# DuckDB counts microseconds, and so cannot hold a time beyond this many milliseconds.
_FARTHEST_TIME = 2**63 // 1000 - 366 * DAY_MILLISECONDS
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
        times = numbers_of(values)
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
        return pa.table(self.checked(columns, table.column_names).cast(self.schema))

    def checked(self, columns: Sequence[pa.Array], names: Sequence[str]) -> pa.RecordBatch:
        """Returns keys and calls as a batch that can be cast to the schema. `names` are the inputs'."""
        parts: list[Key | Call] = [*self.keys, *self.calls]
        converted = []
        for part, values, kind in zip(parts, columns, self._types, strict=True):
            if isinstance(values, pa.TimestampArray) and _magnitude(values) > _FARTHEST_TIME:
                raise far_date_error(names[part.column or 0])
            is_moment = isinstance(part, Call) and part.function in ("mean", "variance")
            if is_moment and not np.isfinite(numbers_of(values)).all():
                raise SqlError(
                    f"The variance of {names[part.column or 0]!r} is beyond a DOUBLE; scale it down."
                )
            is_rounded = pa.types.is_floating(kind) and values.type != kind
            converted.append(
                values.cast(kind, safe=False) if is_rounded or pa.types.is_date(kind) else values
            )
        return pa.RecordBatch.from_arrays(converted, self.schema.names)

    @cached_property
    def _types(self) -> list[pa.DataType]:
        return [*self.schema.types]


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


def _magnitude(column: pa.Array | pa.ChunkedArray) -> int:
    chunks = column.chunks if isinstance(column, pa.ChunkedArray) else [column]
    return max((magnitude(numbers_of(each)) for each in chunks), default=0)


def _cut(key: Key, column: pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    return key.cut(column.combine_chunks()) if key.milliseconds else column
