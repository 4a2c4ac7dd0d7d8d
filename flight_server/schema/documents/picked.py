"""A batch of documents, of which a source may already have split most into their top-level members."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flight_server.schema.buffers import Positions
from flight_server.schema.columns import Column
from flight_server.schema.documents.cells import NO_CELLS, Cells, members_by_name
from flight_server.schema.documents.repair import minified, valid_unicode


def top_level_names(columns: Iterable[Column]) -> list[str]:
    return list(dict.fromkeys(column.mapped.written_at.partition(".")[0] for column in columns))


@dataclass(frozen=True)
class Picked:
    size: int
    # For each name, its minified texts and their ascending rows.
    members: Mapping[str, tuple[pa.Array, Positions]]
    # The documents that are still whole.
    others: pa.Array
    other_rows: Positions

    @classmethod
    def nothing_of(cls, documents: pa.Array) -> Picked:
        return cls(len(documents), {}, documents, np.arange(len(documents)))

    def cells(self, names: Sequence[str]) -> dict[str, Cells]:
        found = dict.fromkeys(names, NO_CELLS)
        if len(self.others):
            found = members_by_name(_cells(minified(self.others), self.other_rows), names)
        for name, (texts, rows) in self.members.items():
            found[name] = _in_row_order(_cells(valid_unicode(texts), rows), found[name])
        return found


def _cells(texts: pa.Array, rows: Positions) -> Cells:
    return Cells(texts, rows, rows, np.zeros(len(rows), np.bool_))


def _in_row_order(first: Cells, second: Cells) -> Cells:
    if not len(second):
        return first
    rows = np.concatenate([first.rows, second.rows])
    order = np.argsort(rows, kind="stable")
    texts = pa.concat_arrays([first.texts, second.texts]).take(order)
    return Cells(texts, rows[order], rows[order], np.concatenate([first.fragment, second.fragment])[order])
