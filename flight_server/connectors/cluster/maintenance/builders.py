"""For each kind of structure: which files a segment needs, and how they are made."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import pyarrow as pa
from msgspec.structs import replace

from flight_server.core.batches import Batches
from flight_server.index.analysis import IndexAnalysis, target_namespace
from flight_server.index.binding import Lists
from flight_server.index.columns import Column, Origin, digest_of, separate_reads
from flight_server.index.execution import read_shard
from flight_server.index.kinds import Kind
from flight_server.index.mapping import Field
from flight_server.index.scan import IndexScan
from flight_server.index.shard_reader import Selection, ShardReader
from flight_server.index.sources import ShardSource
from flight_server.index.topology import Engine, Target
from flight_server.index.view_basis import unsteady_part, view_basis
from flight_server.lucene.acceleration.files import DerivedFile, Header
from flight_server.lucene.acceleration.segments import Segment
from flight_server.lucene.acceleration.skipping import Summariser, can_summarise
from flight_server.lucene.acceleration.store import AccelerationStore
from flight_server.operators.steps import ExecutionContext, apply_steps
from flight_server.planner.view_contents import ViewContents, index_of
from flight_server.spi.table import ScanRequest
from flight_server.spi.wildcards import ancestors
from shardflight.errors import InvalidRequest
from shardflight.protocol.definitions import CoveringIndex, MaterializedView, SkippingIndex, Structure
from shardflight.protocol.request import Request

_NEVER_COVERED = ("_index", "_shard", "_score")


@dataclass(frozen=True)
class Site:
    """One shard copy, open for building."""

    reader: ShardReader
    folder: str
    store: AccelerationStore
    context: ExecutionContext


def expression_of(definition: Structure) -> str:
    return index_of(definition.sql) if isinstance(definition, MaterializedView) else definition.index


def builder_for(definition: Structure, target: Target, engine: Engine) -> StructureBuilder:
    if isinstance(definition, MaterializedView):
        return ViewBuilder(definition, target, engine)
    if isinstance(definition, CoveringIndex):
        return CoveringBuilder(definition, target, engine)
    return SkippingBuilder(definition, target, engine)


class StructureBuilder(ABC):
    """Builds one structure's files. `scan` and `group` tell how a segment's index is read."""

    definition: Structure
    unsettled: IndexScan  # of the structure's columns, before any list is known
    # Whether it reads a column as a list once a document shows that it is one.
    adapts_to_lists = False

    def settled(self, lists: Lists) -> IndexScan:
        return IndexScan(self.unsettled.analysis, lists)

    @abstractmethod
    def check(self, scan: IndexScan) -> None:
        """Refuses a definition that can never be built."""

    @abstractmethod
    def needed(self, scan: IndexScan, group: int) -> list[Column]:
        """Returns the columns without which a segment is not built."""

    def takes(self, column: Column) -> bool:
        """Returns whether it also builds this form of a column, if a read asks for it."""
        return False

    @abstractmethod
    def keeps(self, scan: IndexScan, group: int, segment: Segment, file: DerivedFile) -> bool: ...

    @abstractmethod
    def build(
        self, scan: IndexScan, group: int, segment: Segment, columns: Sequence[Column], site: Site
    ) -> list[DerivedFile]:
        """Writes the files of these columns, no two of which have the same path."""

    def _header(self, segment: Segment, columns: Iterable[Column], basis: str) -> Header:
        paths = {column.key: column.path for column in columns}
        return Header(
            self.definition.kind, self.definition.name, segment.id, segment.rows.packed(), paths, basis
        )


class _ColumnBuilder(StructureBuilder):
    adapts_to_lists = True

    def __init__(self, definition: CoveringIndex | SkippingIndex, target: Target, engine: Engine) -> None:
        self.definition = definition
        self.unsettled = IndexScan(
            IndexAnalysis(
                ScanRequest(Request(index=definition.index, columns=[*definition.columns]), 0), target, engine
            )
        )
        self._made_by = digest_of(definition)
        self._basis = (
            f"{self._made_by} {digest_of([group.definition for group in self.unsettled.analysis.groups])}"
        )

    def needed(self, scan: IndexScan, group: int) -> list[Column]:
        reads = separate_reads([*scan.columns[group].values(), *scan.checks[group]])
        return [column for path, column in reads.items() if path not in _NEVER_COVERED]

    def keeps(self, scan: IndexScan, group: int, segment: Segment, file: DerivedFile) -> bool:
        # Once any mapping of the pattern has changed, a file stays only if all its columns are needed.
        header = file.header
        return file.rows.includes(segment.rows) and (
            header.basis == self._basis
            or (
                header.basis.startswith(self._made_by)
                and header.columns.keys() <= {column.key for column in self.needed(scan, group)}
            )
        )

    def _read(self, segment: Segment, columns: Sequence[Column], site: Site) -> Batches:
        keyed = [replace(column, name=column.key) for column in columns]
        return site.reader.scan(keyed, Selection(accelerate=False, segments=(segment.number,)))


class CoveringBuilder(_ColumnBuilder):
    def check(self, scan: IndexScan) -> None:
        if "_score" in scan.shapes:
            raise InvalidRequest("_score cannot be covered: it depends on the query.")

    def takes(self, column: Column) -> bool:
        # A member is stored once more, by itself, only if it would otherwise come from _source.
        covered = self.unsettled.outputs
        return (
            column.path in covered
            or column.kind is Kind.CHECK
            or (column.origin is Origin.SOURCE and any(each in covered for each in ancestors(column.path)))
        )

    def build(
        self, scan: IndexScan, group: int, segment: Segment, columns: Sequence[Column], site: Site
    ) -> list[DerivedFile]:
        schema = pa.schema([column.arrow_field.with_name(column.key) for column in columns])
        header = self._header(segment, columns, self._basis)
        batches = site.store.forecast(self._read(segment, columns, site), len(segment.rows), header.name)
        return [site.store.write(site.folder, segment, header, schema, batches)]


class SkippingBuilder(_ColumnBuilder):
    definition: SkippingIndex

    def check(self, scan: IndexScan) -> None:
        for path in self.definition.columns:
            shape = scan.shapes.get(path)
            if shape is None or not can_summarise(shape.kind) or path in _NEVER_COVERED:
                raise InvalidRequest(
                    f"{path!r} cannot be summarised; name single fields of text, numbers, dates or booleans."
                )

    def needed(self, scan: IndexScan, group: int) -> list[Column]:
        return [*filter(self.takes, super().needed(scan, group))]

    def takes(self, column: Column) -> bool:
        return column.path in self.definition.columns and can_summarise(column.kind)

    def build(
        self, scan: IndexScan, group: int, segment: Segment, columns: Sequence[Column], site: Site
    ) -> list[DerivedFile]:
        site.store.make_room(1, self.definition.name)
        summarisers = [Summariser(each, self.definition.columns[each.path], segment.rows) for each in columns]
        for batch in self._read(segment, columns, site):
            for summariser, values in zip(summarisers, batch.columns, strict=True):
                summariser.add(values)
        headers = [self._header(segment, [column], self._basis) for column in columns]
        return [
            site.store.write(site.folder, segment, header, each.schema, each.batches())
            for header, each in zip(headers, summarisers, strict=True)
        ]


class ViewBuilder(StructureBuilder):
    def __init__(self, definition: MaterializedView, target: Target, engine: Engine) -> None:
        self.definition = definition
        self._contents = ViewContents(definition, target_namespace(target, engine))
        read = self._contents.read
        wanted = ScanRequest(Request(index=read.index, columns=read.columns), 0, True, read.condition)
        self.unsettled = IndexScan(IndexAnalysis(wanted, target, engine))
        self._bases = [
            view_basis(self._contents.view.condition_texts, group) or ""
            for group in self.unsettled.analysis.groups
        ]
        self._schema: tuple[IndexScan, pa.Schema] | None = None
        # Stands for the view's SQL among the columns, so that a view of no column needs a file too.
        self._itself = Column("", "", Kind.STRING, field=Field(digest_of(definition), Kind.STRING, ""))

    def check(self, scan: IndexScan) -> None:
        self._schema_under(scan)
        for group in self.unsettled.analysis.groups:
            if part := unsteady_part(group.alias_filter):
                raise InvalidRequest(
                    f"The alias's filter has {part!r}, so its verdict on a document may change; define the "
                    "view on the index, with the condition in its WHERE."
                )

    def needed(self, scan: IndexScan, group: int) -> list[Column]:
        return [self._itself, *scan.columns[group].values()]

    def keeps(self, scan: IndexScan, group: int, segment: Segment, file: DerivedFile) -> bool:
        keys = {column.key for column in self.needed(scan, group)}
        is_alike = file.header.basis == self._bases[group] and file.header.columns.keys() == keys
        return is_alike and file.rows.same_as(segment.rows)

    def build(
        self, scan: IndexScan, group: int, segment: Segment, columns: Sequence[Column], site: Site
    ) -> list[DerivedFile]:
        self.check(scan)
        site.store.make_room(1, self.definition.name)
        schema = self._schema_under(scan)
        fragment = self._contents.fragment(scan, group)
        assert isinstance(fragment.source, ShardSource)
        source = fragment.source.narrowed(segments=(segment.number,))
        rows = read_shard(site.reader, source, schema, site.context, lambda rows, size: None)
        partials = apply_steps(rows, fragment.steps, site.context)
        batches = (batch.rename_columns(schema.names).cast(schema) for batch in partials)
        header = self._header(segment, self.needed(scan, group), self._bases[group])
        return [site.store.write(site.folder, segment, header, schema, batches)]

    def _schema_under(self, scan: IndexScan) -> pa.Schema:
        if self._schema is None or self._schema[0] is not scan:
            self._schema = scan, self._contents.schema(scan)
        return self._schema[1]
