"""What a reader is told about a collection's files, and which of their columns it must give."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec
import pyarrow as pa

from flight_server.sources.external.cells import Cells, Spelling
from flight_server.sources.external.stores import Entry
from shardflight.collection import ExternalCollection
from shardflight.errors import InvalidRequest


class Piece(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """A range of a file's bytes, or some of its row groups."""

    entry: Entry
    start: int
    end: int
    groups: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Shape:
    """`stored` has every column of the files, and `wanted` those to read."""

    definition: ExternalCollection
    stored: pa.Schema
    wanted: pa.Schema
    in_paths: frozenset[str]
    spellings: Mapping[str, Spelling]  # by the delimiter followed by the column's name
    is_whole_row: bool

    @cached_property
    def names(self) -> dict[str, None]:
        return dict.fromkeys([*self.stored.names, *self.in_paths])

    @property
    def refuses_others(self) -> bool:
        """Whether a column that the sample missed would be missing from the result."""
        return self.is_whole_row and self.definition.schema is None

    def is_declared(self, name: str) -> bool:
        return self.definition.schema is not None or name in self.definition.types

    def cells(self, field: pa.Field, delimiter: str) -> Cells:
        definition, known = self.definition, self.spellings.get(delimiter + field.name, Spelling())
        spelling = Spelling(definition.decimal or known.mark, definition.dates or known.order)
        declared = self.is_declared(field.name)
        return Cells(field.name, field.type, declared, spelling, delimiter == ",", definition.timezone)

    def batch(self, found: Mapping[str, pa.Array], rows: int) -> pa.RecordBatch:
        """A column that the file lacks is null."""
        if not len(self.wanted):
            return pa.record_batch({"": pa.nulls(rows)}).select([])
        columns = [
            found[each.name] if each.name in found else pa.nulls(rows, each.type) for each in self.wanted
        ]
        return pa.RecordBatch.from_arrays(columns, schema=self.wanted)


def unforeseen(path: str) -> InvalidRequest:
    return InvalidRequest(
        f"it has {path[:200]!r}, which no sample showed. Define the collection again: with its type in "
        "'types', a larger 'sample_mib', or a whole 'schema'."
    )
