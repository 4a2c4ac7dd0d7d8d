"""The connector of snapshot repositories, its reader of splits, and its action."""

from __future__ import annotations

from collections.abc import Mapping
from datetime import UTC, datetime
from functools import partial

import msgspec

from flight_server.connectors.repository.cache import BlobCache
from flight_server.connectors.repository.catalog import RepositoryCatalog, require_repository
from flight_server.connectors.repository.repository import Repository, SnapshotIndex, side_by_side
from flight_server.connectors.repository.shards import ShardOpener, SnapshotShard
from flight_server.connectors.repository.store import (
    PATH,
    InspectShards,
    OfferRepository,
    ShardInspector,
    SnapshotPin,
)
from flight_server.core.batches import Batches
from flight_server.index.execution import read_shard
from flight_server.index.sources import ShardSource
from flight_server.lucene.engine import LuceneEngine
from flight_server.runtime.runtime import Runtime, keep_running
from flight_server.spi.caller import Caller
from flight_server.spi.connector import AccessPath, Action, Connector, ReadContext, SplitReader
from flight_server.spi.lease import Lease
from flight_server.spi.splits import Split
from flight_server.spi.tasks import Source
from shardflight.errors import DataError, InvalidRequest, NotFound, PermissionDenied, suggest
from shardflight.protocol.messages import RepositoryBody, SnapshotList, SnapshotState
from shardflight.protocol.request import decode_body

_SWEEP_SECONDS = 60.0


def repository_connector(runtime: Runtime, engine: LuceneEngine) -> Connector:
    settings, peers = runtime.settings, runtime.peers
    cache = BlobCache(settings.state_dir / "repositories", settings.repository_cache_bytes)
    as_json, distribution = engine.readers.kernel.as_json, engine.installation.distribution
    repositories = {
        name: Repository(name, uri, cache, as_json, distribution)
        for name, uri in settings.repositories.items()
    }
    opener = ShardOpener(engine, repositories, settings.threads, settings.repository_checksums)
    peers.handle(InspectShards, ShardInspector(runtime, opener).inspect)
    peers.handle(
        OfferRepository,
        lambda it: [peers.own_location] * (it.name in repositories and not runtime.leases.draining),
    )
    engine.accelerator.store.sweep()
    keep_running(engine.accelerator.store.sweep, every=_SWEEP_SECONDS)
    listing = Action("List a repository's snapshots.", partial(_list_snapshots, repositories), True)
    return Connector(
        RepositoryCatalog(runtime, repositories), SnapshotSplitReader(opener), {"list_snapshots": listing}
    )


class SnapshotSplitReader(SplitReader):
    handles = SnapshotShard

    def __init__(self, opener: ShardOpener) -> None:
        self._opener = opener

    def access_path(self, split: Split, lease: Lease | None) -> AccessPath | None:
        if _handle(split).repository not in self._opener.repositories:
            return None
        return AccessPath(PATH, resumable=lease is not None and split.number in lease.pins)

    def authorize(self, split: Split, caller: Caller, path: str) -> None:
        require_repository(caller, _handle(split).repository)

    def read(self, split: Split, source: Source, context: ReadContext) -> Batches:
        assert isinstance(source, ShardSource)
        handle, pin = _handle(split), context.lease and context.lease.pins.get(split.number)
        files = pin.files if isinstance(pin, SnapshotPin) else self._opener.acceleration(handle)
        source = source.narrowed(seq_range=handle.seq_range) if handle.seq_range else source
        with self._opener.opened(handle, files) as shard:
            yield from read_shard(shard, source, context.schema, context.execution, context.pace)


def _handle(split: Split) -> SnapshotShard:
    assert isinstance(split.handle, SnapshotShard)
    return split.handle


def _list_snapshots(repositories: Mapping[str, Repository], caller: Caller, body: bytes) -> bytes:
    wanted = decode_body(body or b"{}", RepositoryBody)
    name = wanted.repository.lower().rstrip("/")
    if name and name not in repositories:
        raise NotFound(f"There is no repository {name[:200]!r}.{suggest(name, repositories)}")
    states = []
    for each in [name] if name else repositories:
        try:
            require_repository(caller, each)
            states += _states(repositories[each], wanted.sizes)
        except (PermissionDenied, NotFound):
            if name or len(repositories) == 1:
                raise
    return msgspec.json.encode(SnapshotList(states))


def _states(repository: Repository, with_sizes: bool) -> list[SnapshotState]:
    generation, states = repository.latest(), []
    for info in sorted(side_by_side(repository.listed, generation.snapshots), key=lambda it: it.start_time):
        names = generation.names_in(info.uuid)
        whole = [generation.index(name, info.uuid) for name in names if not info.flaw(name)]
        times = [
            None if info.is_damaged else datetime.fromtimestamp(each / 1000, UTC)
            for each in (info.start_time, info.end_time)
        ]
        size = _size(repository, whole) if with_sizes and not info.is_damaged else None
        states.append(SnapshotState(repository.name, info.name, info.state, times[0], times[1], names, size))
    return states


def _size(repository: Repository, indexes: list[SnapshotIndex]) -> int | None:
    """Returns the bytes of these indexes' files, or None if some shard does not tell."""
    try:
        counts = zip(indexes, side_by_side(repository.metadata, indexes), strict=True)
        shards = [(index, number) for index, metadata in counts for number in range(metadata.shards)]
        return sum(side_by_side(lambda it: repository.shard(*it).size, shards))
    except (DataError, InvalidRequest):
        return None
