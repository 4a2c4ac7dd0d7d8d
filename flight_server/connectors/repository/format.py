"""What a repository's metadata blobs hold. Unknown keys are passed over, as each engine adds its own."""

from __future__ import annotations

import zlib
from typing import Any

import msgspec

from flight_server.index.topology import OPENSEARCH_VERSION_BIT, Engine

# The state of a snapshot whose own blob cannot be read. No engine writes it.
DAMAGED = "DAMAGED"

# From 8.11 on, the number counts formats and not releases. Only the change of locales in 8.16 matters.
_ELASTICSEARCH_8_11_TO_15 = range(8_500_000, 8_513_000)
_MAGIC = bytes.fromhex("3fd76c17")
_FOOTER_BYTES = 16


class ListedSnapshot(msgspec.Struct, frozen=True):
    name: str
    uuid: str
    # From an index's id to the identifier of its metadata.
    index_metadata_lookup: dict[str, str] = {}


class ListedIndex(msgspec.Struct, frozen=True):
    id: str
    snapshots: list[str] = []
    shard_path_type: int = 0


class RepositoryData(msgspec.Struct, frozen=True):
    """The blob index-N, which lists the finished snapshots and their indexes."""

    snapshots: list[ListedSnapshot]
    indices: dict[str, ListedIndex] = {}
    index_metadata_identifiers: dict[str, str] = {}


class ShardFailure(msgspec.Struct, frozen=True):
    index: str
    shard_id: int = 0
    reason: str | None = None


class SnapshotInfo(msgspec.Struct, frozen=True):
    """The blob snap-UUID.dat at the repository's top."""

    name: str
    uuid: str
    state: str
    version_id: int = 0
    reason: str | None = None
    start_time: int = 0
    end_time: int = 0
    data_streams: list[str] = []
    failures: list[ShardFailure] = []
    remote_store_index_shallow_copy: bool | None = None

    @property
    def engine(self) -> Engine:
        """The engine that wrote it."""
        number = self.version_id & ~OPENSEARCH_VERSION_BIT
        minor = 15 if number in _ELASTICSEARCH_8_11_TO_15 else number // 10_000 % 100
        return Engine(number == self.version_id, number // 1_000_000, minor)

    @property
    def has_finished(self) -> bool:
        return self.state in ("SUCCESS", "PARTIAL")

    @property
    def is_damaged(self) -> bool:
        return self.state == DAMAGED

    def flaw(self, index: str) -> str:
        """Returns why it does not hold all of an index's shards, or nothing."""
        if not self.has_finished:
            return f"its state is {self.state}" + (f" ({self.reason[:300]})" if self.reason else "")
        for failure in (each for each in self.failures if each.index == index):
            return f"it is partial, as shard {failure.shard_id} failed ({(failure.reason or '')[:300]})"
        return ""


class StoredIndex(msgspec.Struct, frozen=True):
    """An index's metadata. A mapping is an object under its type's name, or else such a one in binary."""

    settings: dict[str, Any]
    mappings: list[dict[str, Any] | bytes] = []
    aliases: dict[str, dict[str, Any]] = {}
    rollover_info: dict[str, Any] = {}
    mapping_version: int | None = None
    system: bool = False


class StoredFile(msgspec.Struct, frozen=True):
    """One Lucene file, `physical_name`, which lies in the blobs that begin with `name`."""

    name: str
    physical_name: str
    length: int
    part_size: int = 0
    meta_hash: bytes = b""

    @property
    def is_inline(self) -> bool:
        """Whether it has no blob, since `meta_hash` is its content."""
        return self.name.startswith("v__")

    @property
    def parts(self) -> list[tuple[str, int, int]]:
        """Each blob's name, with the file's first byte in it and the one after its last."""
        if not 0 < self.part_size < self.length:
            return [(self.name, 0, self.length)]
        starts = enumerate(range(0, self.length, self.part_size))
        return [(f"{self.name}.part{n}", at, min(self.length, at + self.part_size)) for n, at in starts]


class ShardSnapshot(msgspec.Struct, frozen=True):
    """A shard's blob snap-UUID.dat, which lists the files of one commit."""

    files: list[StoredFile] = []

    @property
    def size(self) -> int:
        return sum(file.length for file in self.files)

    @property
    def documents(self) -> int:
        """Roughly its documents: those of its segments, the deleted ones included."""
        infos = (file for file in self.files if file.is_inline and file.physical_name.endswith(".si"))
        return sum(_document_count(file.meta_hash) for file in infos)


def without_envelope(blob: bytes) -> bytes:
    """Returns the body between Lucene's header and footer. Raises ValueError if the checksum is wrong."""
    if not blob.startswith(_MAGIC) or zlib.crc32(blob[:-8]) != int.from_bytes(blob[-8:]):
        raise ValueError("it does not match its checksum")
    return blob[_codec_end(blob) : -_FOOTER_BYTES]


def compound_members(entries: bytes) -> list[tuple[str, int, int]]:
    """Returns the name, start and end of each member that a .cfe file lists."""
    at, order = _index_header_end(entries), _byte_order(entries)
    count, at = _variable_int(entries, at)
    members = []
    for _ in range(count):
        length, at = _variable_int(entries, at)
        name, at = entries[at : at + length].decode(), at + length + 16
        start, size = (int.from_bytes(entries[n : n + 8], order) for n in (at - 16, at - 8))
        members.append((name, start, start + size))
    return members


def _document_count(info: bytes) -> int:
    at = _index_header_end(info) + 12  # past the version that wrote it
    at += 13 if info[at] else 1  # and the oldest that went into it
    return int.from_bytes(info[at : at + 4], _byte_order(info))


def _codec_end(file: bytes) -> int:
    return len(_MAGIC) + 1 + file[len(_MAGIC)] + 4


def _index_header_end(file: bytes) -> int:
    suffix = _codec_end(file) + 16
    return suffix + 1 + file[suffix]


def _byte_order(file: bytes) -> Any:
    """Lucene's formats are big-endian up to 8, as their names tell: Lucene50 to Lucene87."""
    return "big" if file[5:12] in (b"Lucene5", b"Lucene6", b"Lucene7", b"Lucene8") else "little"


def _variable_int(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value, shift, at = value | (data[at] & 0x7F) << shift, shift + 7, at + 1
    return value | data[at] << shift, at + 1
