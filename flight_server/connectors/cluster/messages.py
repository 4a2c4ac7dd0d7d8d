"""What servers say to each other about the nodes beside them."""

from __future__ import annotations

import zlib
from functools import cached_property, lru_cache, partial
from typing import TypeVar

import msgspec

from flight_server.index.binding import Lists
from flight_server.index.columns import digest_of
from flight_server.index.lists import Probe
from flight_server.index.shard_reader import Selection
from flight_server.index.sources import ShardSource
from flight_server.index.topology import Commit, IndexMetadata
from flight_server.runtime.messages import Message
from flight_server.runtime.tickets import pack
from flight_server.spi.lease import LeaseInfo
from flight_server.telemetry.metrics import Fallback
from shardflight.protocol.definitions import Structure

_T = TypeVar("_T")

_DEFINITIONS_KEPT = 32


class Examine(Message, msgspec.Struct, tag=True):
    node: str


class Finding(msgspec.Struct):
    """What stands in the way of reading a node's disk. Both are empty if nothing does."""

    cause: str
    remedy: str


class GroupOrder(msgspec.Struct, dict=True):
    """What a group's shards are asked. A wide mapping is most of it, and is packed once for many plans."""

    packed_definition: bytes
    packed_probe: bytes
    packed_trial: bytes

    @classmethod
    def of(cls, definition: IndexMetadata, probe: Probe, trial: Selection) -> GroupOrder:
        return cls(_packed_definition(definition), pack(probe), pack(trial))

    @cached_property
    def definition(self) -> IndexMetadata:
        return _definition(self.packed_definition)

    @cached_property
    def probe(self) -> Probe:
        return _unpacked(self.packed_probe, Probe)

    @cached_property
    def trial(self) -> Selection:
        return _unpacked(self.packed_trial, Selection)

    @cached_property
    def probe_digest(self) -> str:
        return digest_of([self.probe, self.probe.census and self.definition])


def _unpacked(packed: bytes, kind: type[_T]) -> _T:
    return msgspec.msgpack.decode(zlib.decompress(packed), type=kind)


_packed_definition = lru_cache(_DEFINITIONS_KEPT)(pack)
_definition = lru_cache(_DEFINITIONS_KEPT)(partial(_unpacked, kind=IndexMetadata))


class ShardOrder(msgspec.Struct, array_like=True, gc=False):
    pin: int
    group: int
    node: str
    index: str
    shard: int
    commit: Commit
    checkpoint: int  # the commit must hold every write up to this one
    parts: int
    size: int
    counts_documents: bool = False


class PinOrder(Message, msgspec.Struct, tag=True):
    lease: LeaseInfo
    groups: dict[int, GroupOrder]
    shards: list[ShardOrder]
    disk_settings: dict[str, object]


class ShardReply(msgspec.Struct, array_like=True, gc=False):
    pin: int
    refusal: Fallback | None = None
    cause: str = ""
    may_match: bool = True
    rows: int | None = None
    splits: tuple[int, ...] = ()
    statistics: str = ""
    documents: int | None = None  # in the commit, whatever the query


class PinReply(msgspec.Struct):
    shards: list[ShardReply]
    lists: Lists
    failure: str = ""  # why the read must not go on over REST either


class Build(Message, msgspec.Struct, tag=True):
    token: str  # the same for as long as one caller waits
    name: str
    lists: Lists


class Drop(Message, msgspec.Struct, tag=True):
    name: str


class ReportProgress(Message, msgspec.Struct, tag=True):
    definitions: list[Structure]


class Progress(msgspec.Struct):
    """How far one structure is built on one server."""

    copies: int = 0
    segments: int = 0
    built_segments: int = 0
    rows: int = 0
    covered_rows: int = 0
    bytes: int = 0
    problem: str = ""


class Consult(Message, msgspec.Struct, tag=True):
    lease: str
    sources: list[tuple[ShardSource, list[int]]]  # each with its pins


class Use(msgspec.Struct):
    """What one pin would use of one structure."""

    kind: str
    name: str
    columns: set[str] = set()
    segments: set[str] = set()
    blocks: dict[str, tuple[int, int]] = {}  # for each segment, those to read and all
