"""The kernel's rows as Arrow batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from flight_server.core.batches import BATCH_BYTES
from flight_server.core.buffers import Positions, spread
from flight_server.index.columns import Column, Origin
from flight_server.index.documents.picked import Path, Picked
from flight_server.index.fetches import Fetches
from flight_server.index.kinds import TEXTS, Kind
from flight_server.index.unforeseen import Unforeseen
from flight_server.lucene.acceleration.segments import RawBatch
from flight_server.lucene.decoding import RawColumn, RawColumns, padded_size
from flight_server.lucene.jvm import Kernel, writable_view

_NUMERIC_METADATA = ("_seq_no", "_primary_term", "_version")
_FIRST_ROWS = 16_384
# A row takes thirty times as long from _source, and a reader is waiting for the first batch.
_FIRST_DOCUMENTS = 1024
_MOST_ROWS = 262_144
# Nulls take room too: this bounds a batch of very many sparse columns.
_MOST_CELLS = 4_000_000

# Is told what a batch's columns cannot hold, with the document number of each of its rows.
Report = Callable[[Unforeseen, Positions], None]


class BatchSizer:
    """Learns from each batch how many rows make one of the wanted size."""

    def __init__(self, columns: Sequence[Column], enough: int | None) -> None:
        leaves = [leaf for column in columns for leaf in column.walk()]
        first = _FIRST_DOCUMENTS if any(leaf.origin is Origin.SOURCE for leaf in leaves) else _FIRST_ROWS
        self._most = max(256, min(_MOST_ROWS, _MOST_CELLS // max(1, len(leaves))))
        # Each column has a fixed cost for a batch, so a wide table is read in larger ones and split later.
        self._bytes = BATCH_BYTES * min(8, 1 + len(leaves) // 20) * 0.9
        self.read_bytes = BATCH_BYTES * min(6, 2 + len(leaves) // 16)
        self.rows = min(self._most, first if enough is None else max(1, enough))

    def note(self, rows: int, size: int) -> None:
        fitting = int(self._bytes * rows / max(1, size))
        self.rows = max(1, min(self._most, fitting, self.rows * 16))


class SegmentBatcher:
    """Reads segments one after another. The last few rows of one wait for those of the next.

    They wait in the calling thread's scratch space, so a caller yields nothing else before it takes `rest`.
    A piece must hold no Java object: one let go on a thread that the JVM does not know is never freed.
    """

    def __init__(
        self,
        kernel: Kernel,
        sizer: BatchSizer,
        report: Report,
        deriver: Callable[[], Any],
    ) -> None:
        """`deriver` gives the index's model, if _source or _id may have to be rebuilt, and else None."""
        self._kernel = kernel
        self._builder = kernel.BatchBuilder()
        self._sizer = sizer
        self._report = report
        self._deriver = deriver
        self._fetches: Fetches | None = None
        self._projection: Any = None
        self.rows = 0  # so far

    def of(self, scan: Any, fetches: Fetches) -> Iterator[RawBatch]:
        """Yields the rows of the kernel's SegmentScan, with documents numbered through the whole shard."""
        if fetches != self._fetches:
            yield from self.rest()
            self._fetches, self._projection = fetches, _projection(self._kernel, fetches)
            if (fetches.needs_source or "_id" in fetches.metadata) and (model := self._deriver()) is not None:
                self._projection.derive(model)
        scan.project(self._projection)
        while self._builder.add(scan, self._sizer.rows, self._sizer.read_bytes):
            yield from self.rest()

    def rest(self) -> Iterator[RawBatch]:
        size, *sizes = np.asarray(self._builder.sizes()).tolist()
        if not size or (fetches := self._fetches) is None:
            return
        self.rows += size
        columns_size = padded_size(sizes)
        buffer = pa.allocate_buffer(columns_size + padded_size([4 * size]))
        self._builder.moveTo(writable_view(buffer))
        documents = np.frombuffer(buffer, np.int32, size, columns_size)
        # Members shrink as they become columns, and each conversion has a fixed cost.
        picked_bytes = sum(sizes[len(sizes) - 6 * len(fetches.picking.members) :])
        self._sizer.note(size, sum(sizes) - picked_bytes * 2 // 3)
        yield RawBatch(
            documents, partial(_batch, fetches, RawColumns(buffer, sizes), documents, self._report)
        )


def _numeric(fetches: Fetches) -> list[str]:
    return [name for name in _NUMERIC_METADATA if name in fetches.metadata]


def _batch(fetches: Fetches, columns: RawColumns, numbers: Positions, report: Report) -> pa.RecordBatch:
    size, numeric, picking = len(numbers), _numeric(fetches), fetches.picking
    unpicked = len(columns) - 2 * len(picking.members)
    documents, ids, routings, stored, scores, *rest = map(columns.at, range(unpicked))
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
        source = _picked(picking.members, columns, documents, size) if picking else documents.texts()
    return fetches.batch(
        size,
        doc_values=[(raw.decoded(column.mapped), raw.offsets) for column, raw in pairs],
        documents=source,
        stored=stored.texts() if fetches.stored else None,
        metadata=metadata,
        report=lambda unforeseen: report(unforeseen, numbers),
    )


def _projection(kernel: Kernel, fetches: Fetches) -> Any:
    projection = kernel.Projection(
        fetches.needs_source, "_id" in fetches.metadata, "_routing" in fetches.metadata
    )
    for column in fetches.stored:
        projection.addStoredField(column.mapped.path, column.mapped.mapped_type == "binary")
    for name in _numeric(fetches):
        projection.addNumbers(name)
    for field in (column.mapped for column in fetches.doc_values):
        if field.kind in TEXTS:
            projection.addTerms(field.path, field.kind is Kind.IP)
        elif field.kind is Kind.VECTOR:
            projection.addVectors(field.path)
        else:
            projection.addNumbers(field.path)
    if picking := fetches.picking:
        members, watched = ([*map(".".join, paths)] for paths in (picking.members, picking.watched))
        projection.pickMembers(members, watched, picking.is_closed)
    return projection


def _picked(paths: Sequence[Path], columns: RawColumns, others: RawColumn, size: int) -> Picked:
    """Returns the picked members, whose texts and rows are the last columns."""
    first = len(columns) - 2 * len(paths)
    members = {
        paths[number]: (columns.at(first + 2 * number).texts(), columns.at(first + 2 * number + 1).numbers())
        for number in np.flatnonzero(columns.fixed_sizes[first + 1 :: 2]).tolist()
    }
    rows = np.arange(size) if others.offsets is None else np.flatnonzero(np.diff(others.offsets))
    return Picked(size, members, others.texts(), rows)


def _optional_texts(raw: RawColumn, size: int) -> pa.Array:
    offsets = raw.offsets
    return raw.texts() if offsets is None else spread(raw.texts(), np.flatnonzero(np.diff(offsets)), size)
