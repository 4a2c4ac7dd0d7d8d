"""Partial aggregates that the kernel makes from doc values, as Arrow batches."""

from __future__ import annotations

import struct
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from flight_server.core.buffers import spread, validity
from flight_server.index.columns import Column, Origin
from flight_server.index.kinds import TEXTS, Kind
from flight_server.index.mapping import Field
from flight_server.lucene.decoding import RawColumn, RawColumns, padded_size
from flight_server.lucene.jvm import Kernel
from flight_server.operators.grouping import Call, Grouping, Key

# The size from which the groups are handed on. The kernel's heap holds a few times as much meanwhile.
ROOM_BYTES = 8 << 20
# After so many rows a worker is free for other reads.
TURN_ROWS = 1 << 21
_ENCODINGS = {
    **dict.fromkeys(("byte", "short", "integer", "long", "boolean", "date"), "INTEGER"),
    "double": "DOUBLE",
    "float": "FLOAT",
    "scaled_float": "SCALED",
}

_KEY_KINDS = {Kind.STRING: "terms", Kind.IP: "addresses"}


class Turn(NamedTuple):
    """What a worker has done in one go."""

    rows: int
    groups: pa.RecordBatch | None
    refused: Sequence[int]  # the segments in which some document has several values, or a key too many terms
    is_last: bool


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
    """A grouping of columns whose doc values are those of `fields`."""

    def __init__(self, grouping: Grouping, columns: Sequence[Column], fields: Sequence[Field]) -> None:
        self._grouping = grouping
        self._paths = [column.path for column in columns]
        self._fields = fields

    def turns(self, kernel: Kernel, query: Any, segments: Sequence[int]) -> Generator[Turn, None, None]:
        """Groups the rows of the kernel's ShardQuery. Every step must be on one of the kernel's threads."""
        java = kernel.ShardGrouping(query, self._parts(), [*segments], ROOM_BYTES)
        while True:
            batch = pa.py_buffer(bytes(java.next(TURN_ROWS)))
            read, is_last, rows, refused = struct.unpack_from("<4i", batch)
            count = refused + 3 * (len(self._grouping.keys) + len(self._grouping.calls))
            head = struct.unpack_from(f"<{count}i", batch, 16)
            body = batch.slice(padded_size([16 + 4 * count]))
            yield Turn(
                read, self._groups(body, rows, [*head[refused:]]) if rows else None, head[:refused], is_last
            )

    def _parts(self) -> list[str]:
        """Returns the keys and the calls, as `ShardGrouping.java` takes them."""
        parts = []
        for key in self._grouping.keys:
            field = self._fields[key.column]
            parts += [_KEY_KINDS.get(field.kind, "numbers"), field.path, "", str(key.milliseconds or 1)]
        for call in self._grouping.calls:
            if call.column is None:
                parts += [call.function, "", "", ""]
            else:
                field = self._fields[call.column]
                parts += [call.function, field.path, _ENCODINGS[field.mapped_type], str(field.scaling_factor)]
        return parts

    def _groups(self, body: pa.Buffer, rows: int, sizes: list[int]) -> pa.RecordBatch:
        keys, raw, ids = self._grouping.keys, RawColumns(body, sizes), body.slice(padded_size(sizes))
        columns = [self._key(key, raw.at(n), ids.slice(4 * n * rows, 4 * rows)) for n, key in enumerate(keys)]
        columns += [
            self._called(call, raw.at(n), rows) for n, call in enumerate(self._grouping.calls, len(keys))
        ]
        return self._grouping.checked(columns, self._paths)

    def _key(self, key: Key, raw: RawColumn, ids: pa.Buffer) -> pa.Array:
        """Returns a key's column. Texts that repeat stay a dictionary, which spares hashing each."""
        distinct = raw.decoded(self._fields[key.column])
        distinct = key.cut(distinct) if key.period else distinct
        if len(self._grouping.keys) == 1 and len(distinct) == ids.size // 4:
            return distinct
        numbers = np.frombuffer(ids, np.int32)
        places = pa.Array.from_buffers(pa.int32(), len(numbers), [validity(numbers >= 0), ids])
        if len(distinct) * 2 < len(numbers) and pa.types.is_string(distinct.type):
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
        kind = pa.float64()
        if call.function == "sum" and _ENCODINGS[field.mapped_type] == "INTEGER":
            is_wide = raw.offsets is not None and np.diff(raw.offsets).max() > 1
            kind = pa.decimal128(38, 0) if is_wide else pa.int64()
        values = pa.Array.from_buffers(kind, raw.fixed.size // kind.byte_width, [None, raw.fixed])
        return _one_each(values, raw, rows)


def _one_each(values: pa.Array, raw: RawColumn, rows: int) -> pa.Array:
    """Returns the values with a null for each row that has none."""
    offsets = None if len(values) == rows else raw.offsets
    return values if offsets is None else spread(values, np.flatnonzero(np.diff(offsets)), rows)
