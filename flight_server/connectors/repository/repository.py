"""One snapshot repository: its snapshots, and the metadata of their indexes and shards."""

from __future__ import annotations

import contextvars
import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cached_property, lru_cache, partial
from typing import Any, TypeVar

import msgspec
from pyarrow import fs

from flight_server.connectors.repository.cache import BlobCache
from flight_server.connectors.repository.format import (
    DAMAGED,
    RepositoryData,
    ShardSnapshot,
    SnapshotInfo,
    StoredIndex,
    without_envelope,
)
from flight_server.connectors.repository.layout import ShardFolders
from flight_server.connectors.repository.metadata import SnapshotIndexMetadata
from flight_server.core.cancellation import current_cancellation
from flight_server.core.http import Json
from flight_server.lucene.errors import KernelError
from flight_server.storage.blobs import Blobs, MissingBlob
from shardflight.errors import DataError, InvalidRequest, NotFound, PermissionDenied, SnapshotLost

_T = TypeVar("_T")
_R = TypeVar("_R")

_READERS = ThreadPoolExecutor(32, "repository")
_SEARCHED_FOLDERS = 16


class SnapshotIndex(msgspec.Struct, frozen=True, array_like=True):
    """One index as one snapshot has it, with all that it takes to find its blobs."""

    name: str
    id: str
    path_type: int
    metadata_id: str
    snapshot: str
    snapshot_uuid: str

    def __str__(self) -> str:
        return f"{self.name!r} in the snapshot {self.snapshot!r}"


class Generation:
    """The repository's snapshots at one time."""

    def __init__(self, data: RepositoryData) -> None:
        self.data = data
        self.snapshots = {each.uuid: each for each in data.snapshots}

    def index(self, name: str, uuid: str) -> SnapshotIndex:
        listed, snapshot = self.data.indices[name], self.snapshots[uuid]
        identifier = snapshot.index_metadata_lookup.get(listed.id, "")
        metadata_id = self.data.index_metadata_identifiers.get(identifier, uuid)
        return SnapshotIndex(name, listed.id, listed.shard_path_type, metadata_id, snapshot.name, uuid)

    def names_in(self, uuid: str) -> list[str]:
        return sorted(name for name, each in self.data.indices.items() if uuid in each.snapshots)


class Repository:
    """Reads a repository's metadata, and never writes to it. `as_json` converts SMILE, compressed or not."""

    def __init__(
        self, name: str, uri: str, cache: BlobCache, as_json: Callable[[bytes], bytes], distribution: str
    ) -> None:
        self.name = name
        self.cache = cache
        self._uri = uri
        self._as_json = as_json
        self._distribution = distribution
        self._generation: tuple[object, Generation] | None = None
        # These blobs are named by a UUID, and never change.
        self.snapshot = lru_cache(65_536)(self._snapshot)
        self.data_streams = lru_cache(64)(self._data_streams)
        self.shard = lru_cache(512)(self._shard)
        self._metadata = lru_cache(2048)(self._read_metadata)
        # A pattern takes the aliases of every index, and these are far smaller than mappings.
        self._aliases = lru_cache(65_536)(lambda *key: self._metadata(*key).aliases)

    @cached_property
    def blobs(self) -> Blobs:
        """Opened at first use, so that a store that is down does not keep the server from starting."""
        return Blobs(self._uri, "--repository")

    @cached_property
    def layout(self) -> ShardFolders:
        return ShardFolders(self.blobs)

    def latest(self) -> Generation:
        """Returns the current generation. A snapshot that finishes or is deleted makes a new one."""
        try:
            return self._latest()
        except MissingBlob:
            return self._latest()

    def metadata(self, index: SnapshotIndex) -> SnapshotIndexMetadata:
        with self.reading(index):
            return self._metadata(index.id, index.metadata_id)

    def aliases(self, index: SnapshotIndex) -> dict[str, Json]:
        with self.reading(index):
            return self._aliases(index.id, index.metadata_id)

    def listed(self, uuid: str) -> SnapshotInfo:
        """Returns a snapshot, in the state DAMAGED and with no times if its blob cannot be read."""
        try:
            return self.snapshot(uuid)
        except DataError:
            return SnapshotInfo(self._name_of(uuid), uuid, DAMAGED)

    def shard_folder(self, index: SnapshotIndex, shard: int) -> str:
        return self.layout.folder(index.id, shard, index.path_type)

    @contextmanager
    def reading(self, index: SnapshotIndex) -> Iterator[None]:
        """A block in which a missing blob is blamed on a deleted snapshot or on a damaged repository."""
        try:
            yield
        except MissingBlob as missing:
            raise self._loss(index.snapshot_uuid, f"The index {index}", missing) from None

    def _loss(self, uuid: str, what: str, missing: MissingBlob) -> Exception:
        if uuid not in self.latest().snapshots:
            return SnapshotLost(
                f"{what} cannot be read, as the snapshot has been deleted; plan the read again."
            )
        return DataError(f"{what} cannot be read: {missing}. Restore the blob, or name another snapshot.")

    def _name_of(self, uuid: str) -> str:
        listed = self.latest().snapshots.get(uuid)
        return listed.name if listed else uuid

    def _generations(self, folder: str) -> list[fs.FileInfo]:
        # index.latest is optional, and may lag.
        return [it for it in self.blobs.list(folder) if re.fullmatch(r"index-\d+", it.base_name)]

    def _why_no_snapshot(self) -> str:
        if not (entries := self.blobs.list(self.blobs.path)):
            return "it is empty or does not exist"
        for folder in [it for it in entries if it.type == fs.FileType.Directory][:_SEARCHED_FOLDERS]:
            with suppress(PermissionDenied):
                if self._generations(folder.path) and not folder.base_name.isdigit():
                    return f"it has no blob index-N, but its folder {folder.base_name!r} has"
        if "indices" in self.blobs.path.split("/")[-3:]:
            return "it has no blob index-N, and seems to lie in a repository's folder 'indices'"
        return "it has no blob index-N"

    def _latest(self) -> Generation:
        if not (files := self._generations(self.blobs.path)):
            raise NotFound(
                f"{self.blobs.address} holds no snapshot, as {self._why_no_snapshot()}. Name the folder "
                "that is the repository's location, or its bucket and base_path."
            )
        newest = max(files, key=lambda it: int(it.base_name.removeprefix("index-")))
        version, known = (newest.path, newest.size, newest.mtime_ns), self._generation
        if known is None or known[0] != version:
            data = self._decoded(newest.path, RepositoryData, lambda: self.blobs.read(newest.path))
            known = self._generation = version, Generation(data)
        return known[1]

    def _snapshot(self, uuid: str) -> SnapshotInfo:
        return self._read_of_snapshot(uuid, "snap", dict[str, SnapshotInfo])["snapshot"]

    def _read_of_snapshot(self, uuid: str, blob: str, kind: type[_T]) -> _T:
        try:
            return self._read(f"{self.blobs.path}/{blob}-{uuid}.dat", kind)
        except MissingBlob as missing:
            raise self._loss(uuid, f"The snapshot {self._name_of(uuid)!r}", missing) from None
        except DataError as error:
            raise DataError(f"The snapshot {self._name_of(uuid)!r} cannot be read. {error}") from None

    def _data_streams(self, uuid: str) -> dict[str, list[str]]:
        """Returns the backing indexes of each data stream in a snapshot."""
        cluster = self._read_of_snapshot(uuid, "meta", dict[str, dict[str, Any]])["meta-data"]
        streams = cluster.get("data_stream", {}).get("data_stream", {})
        return {name: [each["index_name"] for each in it["indices"]] for name, it in streams.items()}

    def _read_metadata(self, index_id: str, metadata_id: str) -> SnapshotIndexMetadata:
        path = f"{self.blobs.path}/indices/{index_id}/meta-{metadata_id}.dat"
        [stored] = self._read(path, dict[str, StoredIndex]).values()
        return SnapshotIndexMetadata.of(stored, self._as_json, self._distribution)

    def _shard(self, index: SnapshotIndex, shard: int) -> ShardSnapshot:
        with self.reading(index):
            try:
                return self._read(
                    f"{self.shard_folder(index, shard)}/snap-{index.snapshot_uuid}.dat", ShardSnapshot
                )
            except MissingBlob:
                if not self.snapshot(index.snapshot_uuid).remote_store_index_shallow_copy:
                    raise
        raise InvalidRequest(
            f"The index {index} is a shallow copy, whose files are in the cluster's remote store; take a "
            "snapshot to a repository without remote_store_index_shallow_copy."
        )

    def _read(self, path: str, kind: type[_T]) -> _T:
        def checked() -> bytes:
            return without_envelope(self.blobs.read(path))

        body = checked if self.blobs.is_local else partial(self.cache.get, path, checked)
        return self._decoded(path, kind, lambda: self._as_json(body()))

    def _decoded(self, path: str, kind: type[_T], read: Callable[[], bytes]) -> _T:
        try:
            return msgspec.json.decode(read(), type=kind)
        except InvalidRequest:
            raise
        except (ValueError, msgspec.DecodeError, KernelError) as error:
            raise DataError(f"The blob {path} is damaged, or of an unknown format: {error}.") from None


def side_by_side(work: Callable[[_T], _R], items: Iterable[_T]) -> list[_R]:
    """Runs `work`, which mostly waits for the store and must not call this, on each item."""

    def unless_cancelled(item: _T) -> _R:
        current_cancellation().check()
        return work(item)

    context = contextvars.copy_context()
    return list(_READERS.map(lambda item: context.copy().run(unless_cancelled, item), items))
