"""Proofs that a segment's doc values hold a column's text as it was written, but for a few exceptions."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from flight_server.schema.buffers import Positions, as_mask, patched, spread
from flight_server.schema.columns import Column, Origin
from flight_server.sources.accelerated.files import DerivedFile

PROOF = "proof"
# No definition can have this name.
PROOFS_OWNER = ""
EXCEPTIONS = pa.schema({"column": pa.string(), "document": pa.int32(), "value": pa.string()})

_MOST_EXCEPTIONS = 0.02
_MOST_EXCEPTION_BYTES = 4 << 20


def from_twin(column: Column) -> Column:
    return replace(column, origin=Origin.DOC_VALUES, field=column.twin, twin=None)


def trial_column(column: Column) -> Column:
    """As a list, since a row may prove to have several doc values."""
    return replace(from_twin(column), path=f"{column.path}\0twin", is_list=True)


class Proof:
    def __init__(self, file: DerivedFile, column: Column) -> None:
        own = file.table.filter(pc.field("column") == column.key) if file.table.num_rows else file.table
        self._documents = own["document"].to_numpy()
        self._values = own["value"].combine_chunks()

    def exact(self, documents: Positions, doc_values: pa.Array) -> pa.Array:
        first, end = self._documents.searchsorted([documents[0], documents[-1] + 1])
        places = documents.searchsorted(self._documents[first:end])
        found = np.flatnonzero(documents[places] == self._documents[first:end])
        return patched(doc_values, places[found], self._values.take(found + first))


class Trial:
    """Compares a column with its doc values, over all the rows of a segment."""

    def __init__(self, column: Column, rows: int) -> None:
        self.column = column
        self.twin = trial_column(column)
        self.is_refuted = False
        self._rows_left = rows * _MOST_EXCEPTIONS
        self._bytes_left = _MOST_EXCEPTION_BYTES
        self._exceptions: list[pa.RecordBatch] = []

    def compare(self, documents: Positions, written: pa.Array, doc_values: pa.Array) -> None:
        counts = np.diff(doc_values.offsets)
        self.is_refuted |= bool(counts.max() > 1)
        if self.is_refuted:
            return
        indexed = spread(doc_values.flatten(), np.flatnonzero(counts), len(written))
        if indexed.equals(written):
            return
        both_null = pc.and_(written.is_null(), indexed.is_null())
        places = np.flatnonzero(~as_mask(pc.coalesce(pc.equal(written, indexed), both_null)))
        values = written.take(places)
        self._rows_left -= len(places)
        self._bytes_left -= values.nbytes
        self.is_refuted = min(self._rows_left, self._bytes_left) < 0
        key = pa.repeat(self.column.key, len(places))
        self._exceptions.append(pa.record_batch([key, documents[places], values], schema=EXCEPTIONS))

    def exceptions(self) -> Sequence[pa.RecordBatch]:
        return () if self.is_refuted else self._exceptions
