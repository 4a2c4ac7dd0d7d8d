"""Combines partial aggregates that fit in memory, with numpy, which ends before DuckDB would have begun."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any, Literal

import msgspec
import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.core.buffers import Mask, Positions, as_mask, magnitude, numbers_of, validity
from flight_server.operators.ordering import sorted_table
from flight_server.operators.quantiles import SortedGroups
from shardflight.protocol.request import SortKey

Function = Literal["count", "sum", "min", "max", "avg", "distinct", "variance", "deviation", "quantile"]
_Numbers = npt.NDArray[Any]

# Up to so many pairs of ids, a table with a place for each is quicker than hashing them.
_MOST_DENSE = 1 << 22


class Combined(msgspec.Struct, frozen=True, array_like=True):
    """An aggregate, with the names of its partials.

    Those of an average are a sum and a count. Those of a variance or a deviation are a count, a variance, a
    mean, a minimum and a maximum, and `parameter` is what its count is reduced by. A quantile has its rank.
    """

    function: Function
    columns: tuple[str, ...]
    parameter: float = 0


class Combination(msgspec.Struct, frozen=True):
    """A GROUP BY of the first `keys` columns. `outputs` and `order` count those, and then `values`."""

    keys: int
    values: tuple[Combined, ...]
    outputs: tuple[int, ...]
    order: tuple[tuple[int, bool], ...] = ()  # each with whether it descends
    limit: int | None = None
    offset: int = 0

    def of(self, partials: Sequence[pa.RecordBatch], schema: pa.Schema) -> pa.Table | None:
        """Returns the result, or None if only DuckDB gets it right."""
        if not any(map(len, partials)):
            return None
        groups = _Groups(partials, self.keys)
        try:
            with np.errstate(all="ignore"):
                columns = [*groups.keys(), *map(groups.combined, self.values)]
        except _NeedsSql:
            return None
        table = pa.Table.from_arrays(columns, [*map(str, range(len(columns)))])
        if self.order:
            keys = [SortKey(str(column), "desc" if descends else "asc") for column, descends in self.order]
            table = sorted_table(table, keys, None if self.limit is None else self.offset + self.limit)
        table = table.slice(min(self.offset, table.num_rows), self.limit)
        outputs = [
            each if each.type == kind else each.cast(kind)
            for each, kind in zip(map(table.column, self.outputs), schema.types, strict=True)
        ]
        return pa.Table.from_arrays(outputs, schema=schema)


class _NeedsSql(Exception):
    pass


class _Groups:
    """The rows of some columns, grouped by the first of them."""

    def __init__(self, batches: Sequence[pa.RecordBatch], keys: int) -> None:
        self._batches = batches
        self._keys = [_encoded([batch.column(position) for batch in batches]) for position in range(keys)]
        self._sorted: dict[str, SortedGroups] = {}
        self._ids: Positions = np.zeros(sum(map(len, batches)), np.int32)
        self._count = 1
        for position, (ids, distinct) in enumerate(self._keys):
            if position:
                ids, distinct = _encoded([pa.array(self._ids.astype(np.int64) * len(distinct) + ids)])
            self._ids, self._count = ids, len(distinct)

    def keys(self) -> list[pa.Array]:
        if len(self._keys) == 1:
            return [self._keys[0][1]]
        return [distinct.take(ids[self._any_rows]) for ids, distinct in self._keys]

    def combined(self, value: Combined) -> pa.Array:
        if value.function == "distinct":
            return _array(self._distinct_counts(value.columns[0]))
        if value.function == "quantile":
            return self._quantiles(value.columns[0], value.parameter)
        first, *others = (_joined(self._chunks(name)) for name in value.columns)
        match value.function:
            case "count":
                return _array(self._sums(_numbers(first)))
            case "sum":
                return _array(self._sums(_numbers(first)), self._have(first))
            case "avg":
                counts = self._sums(_numbers(others[0]))
                return _array(self._sums(_numbers(first)) / np.maximum(counts, 1), counts > 0)
            case "min" | "max":
                return self._extremes(first, np.minimum if value.function == "min" else np.maximum)
        counts = _numbers(first)
        variances, totals = self._variances(counts, *map(_numbers, others), lost=int(value.parameter))
        spreads = np.sqrt(variances) if value.function == "deviation" else variances
        return _array(spreads, totals > value.parameter)

    def _chunks(self, name: str) -> list[pa.Array]:
        return [batch.column(name) for batch in self._batches]

    @cached_property
    def _any_rows(self) -> Positions:
        rows = np.empty(self._count, np.int32)
        rows[self._ids] = np.arange(len(self._ids), dtype=np.int32)
        return rows

    def _sums(self, numbers: _Numbers) -> _Numbers:
        if numbers.dtype.kind == "i" and magnitude(numbers) * len(numbers) >= 2**63:
            raise _NeedsSql
        sums = np.zeros(self._count, numbers.dtype)
        np.add.at(sums, self._ids, numbers)
        return sums

    def _have(self, column: pa.Array) -> Mask | None:
        """Returns which groups have a value, or None if all do."""
        if not column.null_count:
            return None
        return np.bincount(self._ids[as_mask(column.is_valid())], minlength=self._count) > 0

    def _extremes(self, column: pa.Array, better: np.ufunc) -> pa.Array:
        numbers, ids = _numbers(column), self._ids
        if column.null_count:
            present = as_mask(column.is_valid())
            numbers, ids = numbers[present], ids[present]
        extremes = np.zeros(self._count, numbers.dtype)
        extremes[ids] = numbers
        better.at(extremes, ids, numbers)
        made = _array(extremes, self._have(column))
        return made.view(column.type) if pa.types.is_timestamp(column.type) else made

    def _distinct_counts(self, name: str) -> _Numbers:
        ids, distinct = _encoded(self._chunks(name))
        is_dense = self._count * len(distinct) <= _MOST_DENSE
        pairs = np.multiply(self._ids, len(distinct), dtype=np.int32 if is_dense else np.int64)
        pairs += ids
        if distinct.null_count:
            pairs = pairs[as_mask(distinct.is_valid())[ids]]
        if not is_dense:
            return np.bincount(pc.unique(pairs).to_numpy() // len(distinct), minlength=self._count)
        seen = np.zeros(self._count * len(distinct), np.uint8)
        seen[pairs] = 1
        bits = np.packbits(seen.reshape(self._count, -1), axis=1)
        counts: _Numbers = np.bitwise_count(bits).sum(axis=1, dtype=np.int64)
        return counts

    def _variances(self, counts: _Numbers, *moments: _Numbers, lost: int) -> tuple[_Numbers, _Numbers]:
        """Returns the variances and the counts. Means count from the largest piece's, lest they cancel."""
        variances, means, least, greatest = moments
        means, totals = np.clip(means, least, greatest), self._sums(counts)
        largest = np.zeros_like(totals)
        np.maximum.at(largest, self._ids, counts)
        is_largest, centres = counts == largest[self._ids], np.zeros(self._count)
        centres[self._ids[is_largest]] = means[is_largest]
        shifts = np.where(counts > 0, means - centres[self._ids], 0)
        moved = self._sums(counts * shifts)
        between = self._sums(counts * shifts * shifts) - moved / np.maximum(totals, 1) * moved
        squares = self._sums(counts * variances) + np.maximum(between, 0)
        return np.where(totals > 1, squares / np.maximum(totals - lost, 1), 0), totals

    def _quantiles(self, name: str, rank: float) -> pa.Array:
        if name not in self._sorted:
            self._sorted[name] = SortedGroups(self._chunks(name), self._ids, self._count)
            _check_finite(self._sorted[name].numbers)
        return _array(*self._sorted[name].quantiles(rank))


def _encoded(chunks: Sequence[pa.Array]) -> tuple[Positions, pa.Array]:
    """Returns each row's id, and the distinct values with null. A dictionary must have no unused value."""
    values = [_values(each) for each in chunks]
    encoded = pc.dictionary_encode(_joined(values), "encode")
    ids, start, pieces = numbers_of(encoded.indices), 0, []
    for chunk, own in zip(chunks, values, strict=True):
        piece, start = ids[start : start + len(own)], start + len(own)
        if own is not chunk:
            places = chunk.indices.fill_null(len(own) - 1) if chunk.null_count else chunk.indices
            piece = pc.take(piece, places).to_numpy()
        pieces.append(piece)
    return np.concatenate(pieces), encoded.dictionary


def _joined(chunks: Sequence[pa.Array]) -> pa.Array:
    """Returns one array. Where the chunks' types differ, the partials' own is the widest."""
    kinds = {each.type for each in chunks}
    if len(kinds) > 1:
        kind = max(kinds, key=lambda each: (each.bit_width, getattr(each, "unit", "") == "us"))
        chunks = [each.cast(kind) for each in chunks]
    return pa.concat_arrays(chunks)


def _values(chunk: pa.Array) -> pa.Array:
    """Returns a plain chunk itself, or else its dictionary, with a null at the end if some row has one."""
    if not pa.types.is_dictionary(chunk.type):
        return chunk
    return pa.concat_arrays([chunk.dictionary, pa.nulls(min(1, chunk.null_count), chunk.type.value_type)])


def _numbers(column: pa.Array) -> _Numbers:
    """Returns a column as 64-bit integers or floats, with 0 for null."""
    try:
        numbers = numbers_of(column.cast(pa.int64()) if pa.types.is_decimal(column.type) else column)
    except pa.ArrowInvalid:
        raise _NeedsSql from None
    _check_finite(numbers)
    return numbers.astype(f"{numbers.dtype.kind}8", copy=False)


def _check_finite(numbers: _Numbers) -> None:
    """DuckDB has its own order for NaN, and its own errors for what overflows."""
    if numbers.dtype.kind == "f" and not np.isfinite(numbers).all():
        raise _NeedsSql


def _array(numbers: _Numbers, present: Mask | None = None) -> pa.Array:
    _check_finite(numbers)
    buffers = [validity(present), pa.py_buffer(numbers)]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)
