"""Finishes a batch the same way for disk and REST, from whatever each has fetched."""

from __future__ import annotations

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import pyarrow as pa
from msgspec.structs import replace

from flight_server.core.buffers import Positions
from flight_server.index.columns import Column, Origin, assemble, separate_reads
from flight_server.index.documents.converter import convert_documents, source_column
from flight_server.index.documents.picked import Picked, Picking, picking_for
from flight_server.index.shaping import from_doc_values
from flight_server.index.unforeseen import Unforeseen


@dataclass
class Fetches:
    """A scan's reads, sorted by where a source has chosen to take them from."""

    columns: Sequence[Column]
    index: str
    shard: int | None
    doc_values: list[Column] = field(default_factory=list)
    source: list[Column] = field(default_factory=list)
    stored: list[Column] = field(default_factory=list)
    metadata: dict[str, Column] = field(default_factory=dict)

    @classmethod
    def sort(
        cls,
        columns: Sequence[Column],
        index: str,
        shard: int | None,
        has_doc_values: Callable[[Column], bool],
        proven: Container[str] = (),
    ) -> Fetches:
        """Sorts the reads by origin. `has_doc_values` chooses for those that may come from either place.

        The columns whose paths are `proven` equal their doc values, though the mapping cannot promise it.
        """
        fetches = cls(columns, index, shard)
        for path, column in separate_reads(columns).items():
            if column.origin is Origin.METADATA:
                fetches.metadata[path] = column
            elif column.origin is Origin.STORED:
                # Stored fields arrive as a document with a dotted key for each.
                fetches.stored.append(replace(column, field=replace(column.mapped, parent_of_multi="")))
            elif (
                column.origin is Origin.DOC_VALUES
                or path in proven
                or (column.origin is Origin.EITHER and has_doc_values(column))
            ):
                fetches.doc_values.append(column)
            else:
                fetches.source.append(column)
        return fetches

    @property
    def needs_source(self) -> bool:
        return bool(self.source) or "_source" in self.metadata

    @cached_property
    def picking(self) -> Picking:
        """What may be picked from each document: nothing, if its whole text is wanted."""
        return picking_for([] if "_source" in self.metadata else self.source)

    def batch(
        self,
        size: int,
        *,
        doc_values: Sequence[tuple[pa.Array, Positions | None]],
        documents: pa.Array | Picked | None,
        stored: pa.Array | None,
        metadata: Mapping[str, pa.Array],
        report: Callable[[Unforeseen], None],
    ) -> pa.RecordBatch:
        """Converts what was fetched. `report` gets the values that the columns cannot hold; a read raises."""
        arrays, unforeseen = {}, Unforeseen()
        for column, (values, offsets) in zip(self.doc_values, doc_values, strict=True):
            arrays[column.path], crowded = from_doc_values(column, values, offsets, size)
            if crowded is not None:
                unforeseen.lists[column.path] = crowded
        arrays |= convert_documents(self.source, documents, unforeseen)
        arrays |= convert_documents(self.stored, stored, unforeseen)
        if unforeseen:
            report(unforeseen)
        constants = {"_index": self.index, "_shard": self.shard}
        for name, column in self.metadata.items():
            if name == "_source":
                values = source_column(documents)
            else:
                values = pa.repeat(constants[name], size) if name in constants else metadata[name]
            arrays[name] = values.cast(column.value_type)
        return assemble(self.columns, arrays, size)
