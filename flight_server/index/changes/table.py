"""The changes of some indexes since a cursor, as a table."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from flight_server.index.binding import Lists
from flight_server.index.changes.binding import first_cursor, without_op
from flight_server.index.changes.cursor import Cursor, Position
from flight_server.index.changes.progress import Progress, ShardChanges
from flight_server.index.changes.reading import KEYS, OP, ChangeRead, Tombstones, Unseen
from flight_server.index.changes.survey import LAST_SEQ_NO
from flight_server.index.changes.tracker import ChangeTracker, ShardKey
from flight_server.index.depth import check_depth
from flight_server.index.scan import IndexScan
from flight_server.index.shard_store import PinnedShards, PinRequest, ShardStore
from flight_server.index.sources import IndexRead
from flight_server.index.topology import NO_SEQ_NOS, Target
from flight_server.spi.lease import Lease
from flight_server.spi.namespace import Namespace
from flight_server.spi.splits import Partition
from flight_server.spi.table import Explanation, PinnedChanges, ScanRequest, Table
from flight_server.spi.tasks import Fragment, Task
from shardflight.errors import HistoryLost, InvalidRequest
from shardflight.protocol.messages import ChangeMetadata
from shardflight.protocol.request import START, Request

RETENTION_SETTING = "index.soft_deletes.retention.operations"

_AGAIN = "Begin again with since='start', or set history='optional'"


class ChangeTable(Table[IndexScan]):
    """The changes of `table`, whose shards `store` pins."""

    def __init__(self, table: Table[IndexScan], store: ShardStore, tracker: ChangeTracker) -> None:
        self._table = table
        self._store = store
        self._tracker = tracker

    def namespace(self, lists: frozenset[str] = frozenset()) -> Namespace:
        return self._table.namespace(lists)

    def scan(self, wanted: ScanRequest) -> IndexScan:
        request = without_op(wanted.request, self.namespace(wanted.request.declared_arrays))
        return self._table.scan(dataclasses.replace(wanted, request=request))

    def explain(self, scan: IndexScan, partitions: Sequence[Partition]) -> Explanation:
        return self._table.explain(scan, partitions)

    def pin(self, scan: IndexScan, lease: Lease) -> PinnedChanges:
        analysis, request = scan.analysis, scan.analysis.request
        if name := next((it.name for it in analysis.target.indexes if not it.definition.has_seq_nos), None):
            raise InvalidRequest(
                f"{name!r} keeps no sequence numbers, so its changes cannot be told. Read it by time with "
                f"'where', or set {NO_SEQ_NOS} to false in its template."
            )
        first = first_cursor(analysis)
        since = first if request.since == START else first.decode_like(request.since or "", "since")
        until = None if request.until is None else first.decode_like(request.until, "until")

        def pin(target: Target) -> PinnedShards:
            if not target.indexes:
                return PinnedShards([], Lists())
            return self._store.pin(
                PinRequest(request, target, analysis.groups, scan.probe, scan.trial), lease
            )

        progress = Progress(self._tracker, analysis, since, lease, pin)
        lists = progress.pinned.lists | Lists(frozenset(request.found_arrays))
        if request.schema is None:
            lists |= Lists(since.lists, since.several, fractions=since.fractions)
        settled = IndexScan(analysis, lists)
        check_depth(settled)
        reached = Cursor(
            first.table, first.filter, progress.positions(), lists.paths, lists.several, lists.fractions
        )
        told = _told(request, since, reached, progress)
        reads = _Reads(settled)
        endpoints = [
            endpoint
            for key, shard in progress.durable_changes().items()
            if until is None or _is_same_index(key[0], until, reached)
            for endpoint in reads.of(key, shard, until.indexes[key[0]].shards.get(key[1]) if until else None)
        ]
        partitions = [partition for _, partition in endpoints]
        return PinnedChanges(settled, partitions, schema=reads.schema, endpoints=endpoints, metadata=told)


class _Reads:
    """Makes the tasks of a scan's shards."""

    def __init__(self, scan: IndexScan) -> None:
        self._scan = scan
        names = list(dict.fromkeys([*KEYS, *scan.with_wildcards_settled(scan.outputs)]))
        self.schema = pa.schema([pa.field(OP, pa.string()), *scan.schema(names)])
        self._names = list(dict.fromkeys([*names, "_seq_no"]))
        self._reads: dict[int, IndexRead] = {}

    def of(
        self, key: ShardKey, shard: ShardChanges, until: Position | None
    ) -> Iterator[tuple[Task, Partition]]:
        analysis, group, earlier = self._scan.analysis, shard.partitions[0].group, shard.earlier
        if group not in self._reads:
            self._reads[group] = self._scan.read(group, self._names)
        has_vanished = shard.found.vanished > 0
        is_lost = has_vanished and not (shard.found.has_tombstones or shard.has_only_writes)
        if is_lost and analysis.request.history == "required":
            raise _history_lost(key, shard.partitions[0])
        is_filtered = analysis.request.query or self._scan.conditions or analysis.groups[group].alias_filter
        source = ChangeRead(
            self._reads[group], _unseen(shard, until), bool(is_filtered) and has_vanished and not is_lost
        )
        for number, partition in enumerate(shard.partitions):
            has_tombstones = earlier is not None and shard.found.has_tombstones and number == 0
            tombstones = Tombstones(*key, earlier.checkpoint, until) if earlier and has_tombstones else None
            task = Task.of(self.schema, Fragment(replace(source, tombstones=tombstones)))
            rows = partition.rows if source.unseen is None else None
            yield task, dataclasses.replace(partition, rows=rows, appended=not has_vanished)
            if is_lost:
                names = ["_seq_no", "_id"] if analysis.groups[group].mapping.seq_nos_repeat else ["_seq_no"]
                listing = Task.of(self._scan.schema(names), Fragment(self._scan.unfiltered(group, names)))
                yield listing, dataclasses.replace(partition, live=tuple(names))


def _unseen(shard: ShardChanges, until: Position | None) -> Unseen | None:
    first = shard.earlier.highest + 1 if shard.earlier else 0
    if until is None:
        return Unseen(first, LAST_SEQ_NO, shard.found.late) if shard.earlier else None
    late, ahead = np.array(shard.found.late, np.int64), until.ahead
    return Unseen(
        first, until.checkpoint, (*late[until.has_seen(late)].tolist(), *ahead[ahead >= first].tolist())
    )


def _is_same_index(name: str, one: Cursor, other: Cursor) -> bool:
    return name in one.indexes and one.indexes[name].identity == other.indexes[name].identity


def _told(request: Request, since: Cursor, reached: Cursor, progress: Progress) -> ChangeMetadata:
    """Returns what the client is told of whole indexes, or fails if it has not asked to be."""
    filled = [name for name, each in since.indexes.items() if not each.is_empty]
    dropped = [name for name in filled if name not in reached.indexes]
    replaced = [name for name in filled if name in reached.indexes and not progress.is_continued(name)]
    if replaced and request.history == "required":
        raise HistoryLost(
            f"The index {replaced[0]!r} has been restored, deleted or made anew since the cursor, or shows "
            f"other documents under its alias, your roles or a new mapping of the filter's fields. {_AGAIN}."
        )
    if dropped and request.dropped_indexes == "fail":
        raise HistoryLost(
            f"The index {dropped[0]!r} has left {request.index!r} since the cursor, so its documents cannot "
            "be named. Set dropped_indexes='report' to go on without their deletes."
        )
    added = [name for name in reached.indexes if not progress.is_continued(name) and name not in replaced]
    # The very same text shows a client that nothing has changed.
    is_same = reached.indexes == since.indexes and request.since != START
    cursor = request.until or (request.since if is_same else None) or reached.encode()
    versions = {name: progress.version(name, each) for name, each in reached.indexes.items()}
    return ChangeMetadata(cursor=cursor, added=added, replaced=replaced, dropped=dropped, indexes=versions)


def _history_lost(key: ShardKey, partition: Partition) -> HistoryLost:
    place = f"Documents of shard {key[1]} of {key[0]!r} have been replaced or deleted since the cursor"
    if partition.path == "rest":
        return HistoryLost(
            f"{place}, and deletes cannot be seen over REST, which it is read by because {partition.reason}. "
            f"{_AGAIN}."
        )
    return HistoryLost(
        f"{place}, and a merge has dropped that history. {_AGAIN}; to keep more of it, raise the index's "
        f"{RETENTION_SETTING}."
    )
