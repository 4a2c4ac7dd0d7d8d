"""The parts of the cluster's larger replies that discovery reads."""

from __future__ import annotations

from functools import cached_property
from typing import Any, TypeVar

import msgspec

from flight_server.index.metadata import reading_metadata
from flight_server.index.topology import IndexMetadata
from shardflight.errors import Unavailable

_T = TypeVar("_T")


def decode(reply: bytes, kind: type[_T]) -> _T:
    try:
        return msgspec.json.decode(reply, type=kind)
    except msgspec.DecodeError as error:
        raise Unavailable(
            f"The cluster did not answer as OpenSearch does ({error}); check its address."
        ) from None


class Described(msgspec.Struct, dict=True):
    mappings: msgspec.Raw = msgspec.Raw(b"{}")
    settings: dict[str, Any] = {}
    aliases: dict[str, msgspec.Raw] = {}
    data_stream: str | None = None
    # Filled in from the cluster state. The first is 1, and 0 stands for unknown.
    mapping_version: int = 0

    @cached_property
    def definition(self) -> IndexMetadata:
        """The same object each time, since a wide mapping takes long to hash and to compare."""
        return reading_metadata(bytes(self.mappings), self.settings, self.mapping_version)


class Versioned(msgspec.Struct):
    mapping_version: int = 0


class Metadata(msgspec.Struct):
    indices: dict[str, Versioned] = {}


class State(msgspec.Struct):
    state_uuid: str = ""
    metadata: Metadata = msgspec.field(default_factory=Metadata)


class Route(msgspec.Struct, gc=False):
    index: str
    shard: int
    state: str
    primary: bool
    node: str | None = None


class RoutedIndex(msgspec.Struct):
    filter: msgspec.Raw = msgspec.Raw()


class Routing(msgspec.Struct):
    nodes: dict[str, dict[str, Any]]
    indices: dict[str, RoutedIndex]
    shards: list[list[Route]]


class CopyRouting(msgspec.Struct, gc=False):
    node: str
    primary: bool


class DocsStats(msgspec.Struct, frozen=True, gc=False):
    count: int = 0


class StoreStats(msgspec.Struct, frozen=True, gc=False):
    size_in_bytes: int = 0


class UserData(msgspec.Struct, frozen=True, gc=False):
    local_checkpoint: str = "-1"
    history_uuid: str = ""


class CommitStats(msgspec.Struct, gc=False):
    id: str
    generation: int
    user_data: UserData = UserData()


class SeqNo(msgspec.Struct, gc=False):
    max_seq_no: int
    local_checkpoint: int


class ShardPath(msgspec.Struct, gc=False):
    data_path: str
    is_custom_data_path: bool = False


class CopyStats(msgspec.Struct, gc=False):
    routing: CopyRouting
    docs: DocsStats = DocsStats()
    store: StoreStats = StoreStats()
    commit: CommitStats | None = None
    seq_no: SeqNo | None = None
    shard_path: ShardPath | None = None


class IndexStats(msgspec.Struct):
    uuid: str
    shards: dict[str, list[CopyStats]] = {}


class Stats(msgspec.Struct):
    indices: dict[str, IndexStats] = {}


_COPY_FIELDS = (
    "routing",
    "docs.count",
    "store.size_in_bytes",
    "commit.id",
    "commit.generation",
    "commit.user_data.local_checkpoint",
    "commit.user_data.history_uuid",
    "seq_no",
    "shard_path",
)
STATS_FILTER = ",".join(["indices.*.uuid", *(f"indices.*.shards.*.{name}" for name in _COPY_FIELDS)])
