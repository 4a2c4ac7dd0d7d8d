"""The commonest partial aggregates, computed by Arrow. DuckDB takes longer to start, and to cut times."""

from __future__ import annotations

from typing import Literal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

Function = Literal["count", "sum", "min", "max"]

# DuckDB cannot hold a time far beyond this many milliseconds, and has the error to say so.
_FARTHEST_TIME = 2**53
_STATE_BYTES = 96 << 20
_VALUE_BYTES = 24
_FEWEST_SAMPLED = 1000


class Key(msgspec.Struct, frozen=True, array_like=True):
    """A column by its position. With `milliseconds`, it is a time that is cut down to a multiple of them."""

    column: int
    milliseconds: int = 0


class Call(msgspec.Struct, frozen=True, array_like=True):
    function: Function
    column: int | None  # None counts the rows


class Grouping(msgspec.Struct, frozen=True):
    """A GROUP BY that gives `keys` and then `calls`, as the columns of a schema."""

    keys: tuple[Key, ...]
    calls: tuple[Call, ...]
    serialized_schema: bytes

    @property
    def most_rows(self) -> int:
        """How many rows it can take at once, should each be a group."""
        return _STATE_BYTES // (_VALUE_BYTES * (len(self.keys) + len(self.calls)))

    def of(self, table: pa.Table) -> pa.Table | None:
        """Returns the groups, which may repeat if there is no call, or None if a value is too large."""
        sums = {each.column for each in self.calls if each.function == "sum"}
        for position, column in enumerate(table.columns):
            if pa.types.is_timestamp(column.type) and _magnitude(column) > _FARTHEST_TIME:
                return None
            if position in sums and _magnitude(column) * len(column) >= 2**63:
                return None
        keys = {f"k{n}": _cut(table[key.column], key.milliseconds) for n, key in enumerate(self.keys)}
        operands = {f"p{n}": table[it.column] for n, it in enumerate(self.calls) if it.column is not None}
        calls = [
            ([], "count_all") if call.column is None else (f"p{n}", call.function)
            for n, call in enumerate(self.calls)
        ]
        groups = pa.table(keys | operands or table)
        if calls or not _is_mostly_distinct(groups):
            groups = groups.group_by([*keys], use_threads=False).aggregate(calls)
        schema = pa.ipc.read_schema(pa.py_buffer(self.serialized_schema))
        return groups.rename_columns(schema.names).cast(schema)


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


def _cut(column: pa.ChunkedArray, milliseconds: int) -> pa.ChunkedArray:
    if not milliseconds:
        return column
    times = column.cast(pa.int64()).fill_null(0).to_numpy()
    nulls = column.is_null().to_numpy() if column.null_count else None
    return pa.chunked_array([pa.array(times // milliseconds * milliseconds, column.type, mask=nulls)])
