"""Some indexes as one table."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase

import pyarrow as pa
from msgspec.structs import replace

from flight_server.core.http import Json
from flight_server.index.analysis import IndexAnalysis, groups_of, target_namespace
from flight_server.index.binding import Lists
from flight_server.index.changes.table import ChangeTable
from flight_server.index.changes.tracker import ChangeTracker
from flight_server.index.choice import ColumnChoice
from flight_server.index.columns import Origin, arrow_schema
from flight_server.index.depth import check_depth
from flight_server.index.empty_fields import leaf_count
from flight_server.index.namespace import IndexNamespace, namespace_of
from flight_server.index.scan import IndexScan
from flight_server.index.shard_store import PinRequest, ShardStore
from flight_server.index.topology import Engine, IndexMetadata, Target
from flight_server.spi.lease import Lease
from flight_server.spi.splits import Partition
from flight_server.spi.table import Explanation, PinnedScan, ScanRequest, Table
from shardflight.errors import InvalidRequest
from shardflight.protocol.request import Request

_ORIGINS = {Origin.EITHER: "doc_values", Origin.ABSENT: "unmapped"}


class IndexTable(Table[IndexScan]):
    """The indexes that one expression names. `store` pins their shards."""

    kind = "index"

    def __init__(
        self, target: Target, engine: Engine, store: ShardStore, tracker: ChangeTracker | None = None
    ) -> None:
        self._target = target
        self._engine = engine
        self._store = store
        self._tracker = tracker

    def namespace(self, lists: frozenset[str] = frozenset()) -> IndexNamespace:
        return target_namespace(self._target, self._engine, lists)

    def scan(self, wanted: ScanRequest) -> IndexScan:
        return IndexScan(IndexAnalysis(wanted, self._target, self._engine))

    def pin(self, scan: IndexScan, lease: Lease) -> PinnedScan:
        it, target = scan.analysis, self._target
        groups = (
            it.groups if it.target is target else groups_of(target, self._engine, it.request.declared_arrays)
        )
        wanted = PinRequest(it.request, target, groups, scan.probe, scan.trial, it.scored, it.is_joined)
        shards = self._store.pin(wanted, lease)
        settled = scan.settled(shards.lists, shards.statistics)
        check_depth(settled)
        documents = sum(shard.documents for index in target.indexes for shard in index.shards)
        return PinnedScan(settled, shards.partitions, shards.rows, documents)

    def structure(self) -> object:
        indexes = tuple(replace(index, shards=()) for index in self._target.indexes)
        return replace(self._target, indexes=indexes), self._engine

    def explain(self, scan: IndexScan, partitions: Sequence[Partition]) -> Explanation:
        notes = [*_notes(scan, partitions)]
        return Explanation([*_columns(scan)], scan.verdicts(), notes, scan.analysis.choice.warnings)

    def changes(self) -> Table[IndexScan]:
        return ChangeTable(self, self._store, self._tracker) if self._tracker else super().changes()

    def may_use_view(self, expression: str) -> bool:
        # A wrong guess costs only time: a segment with no partials is read.
        names = [self._target.expression, *(index.name for index in self._target.indexes)]
        parts = [expression, *expression.split(",")]
        overlaps = any(fnmatchcase(name, part.strip()) for part in parts for name in names)
        return overlaps and not all(index.withheld for index in self._target.indexes)


def mapped_schema(name: str, metadata: Iterable[IndexMetadata], engine: Engine) -> pa.Schema:
    """Returns the schema of a listing. Only a plan looks for lists."""
    with suppress(InvalidRequest):
        choice = ColumnChoice(
            Request(index=name), namespace_of(tuple(dict.fromkeys(metadata)), engine, frozenset())
        )
        return arrow_schema(choice.shapes(choice.binder(Lists()), choice.outputs).values())
    return pa.schema([])


def _columns(scan: IndexScan) -> Iterator[Json]:
    for name, shape in scan.shapes.items():
        origins = dict.fromkeys(
            _ORIGINS.get(each[name].origin, each[name].origin.value) for each in scan.columns
        )
        yield {"name": name, "type": str(shape.arrow_field.type), "origin": ", ".join(origins)}


def _notes(scan: IndexScan, partitions: Sequence[Partition]) -> Iterator[str]:
    analysis = scan.analysis
    if count := leaf_count(scan.namespace.mappings, scan.dropped):
        yield f"{count:,} mapped fields hold no value, and are left out; empty_fields='keep' gives them."
    for column in (each for shape in scan.shapes.values() for each in shape.walk()):
        mapped: dict[str, str] = {}
        kinds = set()
        for group in analysis.groups:
            if (field := group.mapping.by_path.get(column.path)) is not None:
                mapped.setdefault(field.mapped_type, group.indexes[0].name)
                kinds.add(field.kind)
        if len(kinds) > 1:
            places = " and ".join(f"{kind} in {index!r}" for kind, index in mapped.items())
            yield f"{column.path!r} is {places}, so it is read as {column.value_type}."
    kept = {(partition.split.table.name, partition.shard) for partition in partitions}
    shards = [shard for index in analysis.target.indexes for shard in index.shards]
    if skipped := sum(kept.isdisjoint([(each.index, each.number), (each.index, None)]) for each in shards):
        yield f"{skipped:,} of {len(shards):,} shards cannot match, and are skipped."
