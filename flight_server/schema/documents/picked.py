"""A batch of documents, of which a source may already have split most into their members."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from flight_server.schema.buffers import Positions
from flight_server.schema.columns import Column, Origin
from flight_server.schema.documents.cells import NO_CELLS, Cells, in_row_order, members_by_name
from flight_server.schema.documents.repair import minified, valid_unicode
from flight_server.schema.kinds import Kind

Path = tuple[str, ...]


def path_of(column: Column) -> Path:
    return tuple(column.mapped.written_at.split("."))


def member_paths(struct: Column) -> dict[str, Path]:
    """For each member that _source holds, where it lies in the struct's object."""
    depth = struct.mapped.path.count(".") + 1
    return {each.name: path_of(each)[depth:] for each in struct.children if each.origin is Origin.SOURCE}


def paths_to_pick(columns: Iterable[Column]) -> list[Path]:
    """Each object comes before its members. It has none here if some column needs its whole text."""
    paths: dict[Path, None] = {}
    whole: set[Path] = set()

    def visit(column: Column, path: Path) -> None:
        paths.update(dict.fromkeys(path[: length + 1] for length in range(len(path))))
        if column.kind is not Kind.OBJECT:
            whole.add(path)
            return
        below = member_paths(column)
        for child in column.children:
            if child.name in below:
                visit(child, path + below[child.name])

    for column in columns:
        visit(column, path_of(column))
    return [path for path in paths if whole.isdisjoint(path[:length] for length in range(1, len(path)))]


@dataclass(frozen=True)
class Picked:
    size: int
    # In the order of `paths_to_pick`: minified texts, and their ascending rows. An object whose members
    # were picked is left as `{}`.
    members: Mapping[Path, tuple[pa.Array, Positions]]
    # The documents that are still whole.
    others: pa.Array
    other_rows: Positions

    @classmethod
    def nothing_of(cls, documents: pa.Array) -> Picked:
        return cls(len(documents), {}, documents, np.arange(len(documents)))

    def cells(self, names: Sequence[str]) -> dict[str, Cells]:
        found = dict.fromkeys(names, NO_CELLS)
        if len(self.others):
            found = members_by_name(_cells(minified(self.others), self.other_rows, {}), names)
        inside: dict[Path, dict[str, Cells]] = defaultdict(dict)
        for path, (texts, rows) in self.members.items():
            inside[path[:-1]][path[-1]] = _cells(valid_unicode(texts), rows, inside[path])
        return found | {name: in_row_order(cells, found[name]) for name, cells in inside[()].items()}


def _cells(texts: pa.Array, rows: Positions, picked: Mapping[str, Cells]) -> Cells:
    return Cells(texts, rows, rows, np.zeros(len(rows), np.bool_), picked)
