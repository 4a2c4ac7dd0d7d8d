"""One segment's rows as Arrow batches."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from flight_server.schema.buffers import Positions, spread
from flight_server.schema.documents.picked import Picked, top_level_names
from flight_server.schema.kinds import TEXTS, Kind
from flight_server.sources.accelerated.segments import Piece
from flight_server.sources.fetches import Fetches
from flight_server.sources.lucene.decoding import RawColumn, padded_size, raw_columns
from flight_server.sources.lucene.jvm import writable_view
from flight_server.sources.snapshot import BATCH_BYTES

_NUMERIC_METADATA = ("_seq_no", "_primary_term", "_version")
_FIRST_ROWS = 16_384
_MOST_ROWS = 262_144
_READ_BYTES = 2 * BATCH_BYTES
# Nulls take room too: this bounds a batch of very many sparse columns.
_MOST_CELLS = 4_000_000


class BatchSizer:
    """Learns from each batch how many rows make one of the wanted size."""

    def __init__(self, leaf_columns: int, enough: int | None) -> None:
        self._most = max(256, min(_MOST_ROWS, _MOST_CELLS // max(1, leaf_columns)))
        # Each column has a fixed cost for a batch, so a wide table is read in larger ones and split later.
        self._bytes = BATCH_BYTES * min(8, 1 + leaf_columns // 64) * 0.9
        self.rows = min(self._most, _FIRST_ROWS if enough is None else max(1, enough))

    def note(self, rows: int, size: int) -> None:
        fitting = int(self._bytes * rows / max(1, size))
        self.rows = max(1, min(self._most, fitting, self.rows * 16))


def segment_pieces(
    scan: Any, fetches: Fetches, sizer: BatchSizer, id_of: Callable[[int], str]
) -> Iterator[Piece]:
    """`scan` is the kernel's SegmentScan, and `id_of` takes a document number.

    A piece must hold no Java object: one let go on a thread that the JVM does not know is never freed.
    """
    numeric = [name for name in _NUMERIC_METADATA if name in fetches.metadata]
    _ask_for(scan, fetches, numeric)
    members = [] if "_source" in fetches.metadata else top_level_names(fetches.source)
    if members:
        scan.pickMembers(members)
    while True:
        size, *sizes = np.asarray(scan.next(sizer.rows, _READ_BYTES)).tolist()
        if not size:
            return
        buffer = pa.allocate_buffer(padded_size([*sizes, 4 * size]))
        scan.copyTo(writable_view(buffer))
        documents = np.frombuffer(buffer, np.int32, size, padded_size(sizes))
        # Members shrink as they become columns, and each conversion has a fixed cost.
        picked_bytes = sum(sizes[len(sizes) - 6 * len(members) :])
        sizer.note(size, sum(sizes) - picked_bytes * 2 // 3)
        raw = raw_columns(buffer, sizes)
        yield Piece(documents, partial(_batch, fetches, numeric, members, raw, documents, id_of))


def _batch(
    fetches: Fetches,
    numeric: Sequence[str],
    members: Sequence[str],
    columns: Iterable[RawColumn],
    numbers: Positions,
    id_of: Callable[[int], str],
) -> pa.RecordBatch:
    size = len(numbers)
    documents, ids, routings, stored, scores, *rest = columns
    rest, picked = rest[: len(rest) - 2 * len(members)], rest[len(rest) - 2 * len(members) :]
    metadata = {name: pa.array(raw.numbers()) for name, raw in zip(numeric, rest, strict=False)}
    if "_id" in fetches.metadata:
        metadata["_id"] = ids.texts()
    if "_routing" in fetches.metadata:
        metadata["_routing"] = _optional_texts(routings, size)
    if "_score" in fetches.metadata:
        metadata["_score"] = pa.array(scores.numbers().astype(np.int32).view(np.float32))
    pairs = zip(fetches.doc_values, rest[len(numeric) :], strict=True)
    source = None
    if fetches.needs_source:
        source = _picked(members, picked, documents, size) if members else documents.texts()
    return fetches.batch(
        size,
        doc_values=[(raw.decoded(column.mapped), raw.offsets) for column, raw in pairs],
        documents=source,
        stored=stored.texts() if fetches.stored else None,
        metadata=metadata,
        id_of=lambda row: id_of(int(numbers[row])),
    )


def _ask_for(scan: Any, fetches: Fetches, numeric: Sequence[str]) -> None:
    scan.wantStored(fetches.needs_source, "_id" in fetches.metadata, "_routing" in fetches.metadata)
    for column in fetches.stored:
        scan.wantStoredField(column.mapped.path, column.mapped.mapped_type == "binary")
    for name in numeric:
        scan.addNumbers(name)
    for field in (column.mapped for column in fetches.doc_values):
        if field.kind in TEXTS:
            scan.addTerms(field.path, field.kind is Kind.IP)
        elif field.kind is Kind.VECTOR:
            scan.addVectors(field.path)
        else:
            scan.addNumbers(field.path)


def _picked(names: Sequence[str], columns: Sequence[RawColumn], others: RawColumn, size: int) -> Picked:
    pairs = zip(names, columns[::2], columns[1::2], strict=True)
    members = {name: (texts.texts(), rows.numbers()) for name, texts, rows in pairs if rows.fixed.size}
    rows = np.arange(size) if others.offsets is None else np.flatnonzero(np.diff(others.offsets))
    return Picked(size, members, others.texts(), rows)


def _optional_texts(raw: RawColumn, size: int) -> pa.Array:
    offsets = raw.offsets
    return raw.texts() if offsets is None else spread(raw.texts(), np.flatnonzero(np.diff(offsets)), size)
