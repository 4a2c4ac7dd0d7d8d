"""Partial aggregates that the kernel makes from doc values, as Arrow batches."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from typing import Any

import jpype
import numpy as np
import pyarrow as pa

from flight_server.core.buffers import Positions, spread, validity
from flight_server.index.columns import Column, Origin
from flight_server.index.kinds import TEXTS, Kind
from flight_server.index.mapping import Field
from flight_server.lucene.decoding import RawColumn, RawColumns, padded_size
from flight_server.lucene.jvm import Kernel, writable_view
from flight_server.operators.grouping import Call, Grouping, Key

# The size from which the groups are handed on. The kernel's heap holds a few times as much meanwhile.
ROOM_BYTES = 8 << 20
# After so many rows a worker is free for other reads.
_TURN_ROWS = 1 << 21
_ENCODINGS = {
    **dict.fromkeys(("byte", "short", "integer", "long", "boolean", "date"), "INTEGER"),
    "double": "DOUBLE",
    "float": "FLOAT",
    "scaled_float": "SCALED",
}

# The number of rows that a worker has read in one turn, and their groups.
Turn = tuple[int, list[pa.RecordBatch]]


def doc_value_fields(columns: Sequence[Column], grouping: Grouping) -> list[Field] | None:
    """Returns the field that may hold each column as it is, or None unless the kernel can group them all."""
    operands, fields = {call.column for call in grouping.calls}, []
    for position, column in enumerate(columns):
        field = column.field if column.origin in (Origin.EITHER, Origin.DOC_VALUES) else column.twin
        if field is None or field.kind is not column.kind or column.is_list or column.given_type:
            return None
        if field.mapped_type not in _ENCODINGS and (field.kind not in TEXTS or position in operands):
            return None
        fields.append(field)
    return fields


class KernelGrouping:
    """The kernel's ShardGrouping of a ShardQuery. It must be made, used and let go on the kernel's threads."""

    def __init__(
        self, kernel: Kernel, query: Any, grouping: Grouping, columns: Sequence[Column], fields: Sequence[Field]
    ) -> None:
        self._grouping = grouping
        self._paths = [column.path for column in columns]
        self._fields = fields
        self._java = java = kernel.ShardGrouping(query, ROOM_BYTES)
        for key in grouping.keys:
            if (field := fields[key.column]).kind in TEXTS:
                java.byTerms(field.path, field.kind is Kind.IP)
            else:
                java.byNumbers(field.path, key.milliseconds or 1)
        for call in grouping.calls:
            if call.column is None:
                java.countRows()
            else:
                field = fields[call.column]
                java.call(call.function, field.path, _ENCODINGS[field.mapped_type], field.scaling_factor)

    def choose(self, segments: Sequence[int]) -> list[int]:
        """Takes on those of the segments whose doc values it can read, and returns them."""
        taken = np.asarray(self._java.choose(jpype.JInt[:](segments))).tolist() if segments else []
        return [number for number, is_taken in zip(segments, taken, strict=True) if is_taken]

    def turns(self) -> Generator[Turn, None, None]:
        has_ended = False
        while not has_ended:
            read, has_ended, rows, *sizes = np.asarray(self._java.advance(_TURN_ROWS)).tolist()
            yield read, self._groups(rows, sizes).to_batches() if rows else []

    def _groups(self, rows: int, sizes: list[int]) -> pa.Table:
        keys, columns_size = self._grouping.keys, padded_size(sizes)
        buffer = pa.allocate_buffer(columns_size + 4 * rows * len(keys))
        self._java.moveTo(writable_view(buffer))
        raw, ids = RawColumns(buffer, sizes), np.frombuffer(buffer, np.int32, offset=columns_size)
        columns = [self._key(key, raw.at(n), ids[n * rows : (n + 1) * rows]) for n, key in enumerate(keys)]
        columns += [self._called(call, raw.at(n), rows) for n, call in enumerate(self._grouping.calls, len(keys))]
        return self._grouping.typed(columns, self._paths)

    def _key(self, key: Key, raw: RawColumn, ids: Positions) -> pa.Array:
        """Returns a key's column. Texts that repeat stay a dictionary, which spares hashing each."""
        distinct = raw.decoded(self._fields[key.column])
        distinct = key.cut(distinct) if key.period else distinct
        if len(self._grouping.keys) == 1 and len(distinct) == len(ids):
            return distinct
        places = pa.Array.from_buffers(pa.int32(), len(ids), [validity(ids > 0), pa.py_buffer(np.maximum(ids - 1, 0))])
        if len(distinct) * 2 < len(ids) and pa.types.is_string(distinct.type):
            return pa.DictionaryArray.from_arrays(places, distinct, safe=False)
        return distinct.take(places)

    def _called(self, call: Call, raw: RawColumn, rows: int) -> pa.Array:
        if call.column is None or call.function == "count":
            return pa.Array.from_buffers(pa.int64(), rows, [None, raw.fixed])
        field = self._fields[call.column]
        if call.function == "list":
            offsets = np.arange(rows + 1, dtype=np.int32) if raw.offsets is None else raw.offsets
            return pa.ListArray.from_arrays(offsets, raw.decoded(field))
        if call.function in ("min", "max"):
            return _one_each(raw.decoded(field), raw, rows)
        is_exact = call.function == "sum" and _ENCODINGS[field.mapped_type] == "INTEGER"
        kind = pa.decimal128(38, 0) if is_exact else pa.float64()
        values = pa.Array.from_buffers(kind, raw.fixed.size // kind.byte_width, [None, raw.fixed])
        return _one_each(values, raw, rows)


def _one_each(values: pa.Array, raw: RawColumn, rows: int) -> pa.Array:
    """Returns the values with a null for each row that has none."""
    offsets = None if len(values) == rows else raw.offsets
    return values if offsets is None else spread(values, np.flatnonzero(np.diff(offsets)), rows)
