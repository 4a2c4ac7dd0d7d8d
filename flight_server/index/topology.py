"""What discovery finds: nodes, indexes, shards and their copies."""

from __future__ import annotations

import msgspec

# These are among a definition's settings, though they are none of the cluster's.
SEQ_NOS_REPEAT = "index.shardflight.seq_nos_repeat"
# The index has had this mapping from its start, so every document was indexed as the mapping says.
FIRST_MAPPING = "index.shardflight.first_mapping"
ALLOW_EXPENSIVE_QUERIES = "search.allow_expensive_queries"
NO_SEQ_NOS = "index.disable_sequence_numbers"
# OpenSearch sets this bit in the number of its version.
OPENSEARCH_VERSION_BIT = 0x08000000
MAX_CLAUSE_COUNT = "indices.query.bool.max_clause_count"


class Node(msgspec.Struct, frozen=True):
    id: str
    name: str
    host: str
    ip: str
    publish_ip: str
    attributes: dict[str, str] = {}
    data_paths: tuple[str, ...] = ()
    holds_data: bool = True
    version: str = ""
    settings: dict[str, object] = {}


class Commit(msgspec.Struct, frozen=True, gc=False):
    """A copy's last commit as the node reported it, and where it lies."""

    folder: str
    id: str
    generation: int
    checkpoint: int
    history: str


class Copy(msgspec.Struct, frozen=True, gc=False):
    node: str
    primary: bool
    size: int = 0
    commit: Commit | None = None


class Shard(msgspec.Struct, frozen=True):
    index: str
    number: int
    copies: tuple[Copy, ...] = ()
    documents: int = 0
    # Every write acknowledged before discovery has a sequence number up to this one.
    max_seq_no: int | None = None
    # No write was in flight, so every fresh snapshot is the same until max_seq_no moves.
    quiet: bool = False


class IndexMetadata(msgspec.Struct, frozen=True):
    """A mapping and the settings that bear on reading it, as JSON. Like indexes have equal definitions."""

    mapping: bytes
    settings: bytes

    @property
    def has_seq_nos(self) -> bool:
        """Whether `_seq_no` may be searched, which Elasticsearch's time series forbid from 9.4."""
        return f'"{NO_SEQ_NOS}":"true"'.encode() not in self.settings


class Index(msgspec.Struct, frozen=True):
    name: str
    uuid: str | None
    definition: IndexMetadata
    # What to search to reach it: its own name, or an alias whose filter may not be seen.
    reached_by: str
    # What a search of the target shows of it, by the filters of aliases and of a search pipeline.
    alias_filter: bytes | None = None
    shards: tuple[Shard, ...] = ()
    exclusions: dict[str, object] = {}
    # Segment replicas lag their primary, even after a refresh.
    replicas_lag: bool = False
    reads_blocked: bool = False
    # Why its files must not be read, nor anything that was derived from them, if so.
    withheld: str = ""
    # The name of its default search pipeline: empty if it has none, and None if that may not be seen.
    pipeline: str | None = ""
    # It is scaled down to its search replicas, and has no primary.
    search_only: bool = False
    # Its values may lie in files other than Lucene's, where a read from disk would find only nulls.
    foreign_format: bool = False
    # A snapshot that is restored over it leaves its UUID, and changes this.
    history: str = ""
    # Its aliases and its data stream.
    other_names: tuple[str, ...] = ()


class Target(msgspec.Struct, frozen=True):
    expression: str
    indexes: tuple[Index, ...]
    nodes: dict[str, Node] = {}
    settings: dict[str, object] = {}
    # Why the shards' places are not known, if they are not.
    undiscovered: str = ""

    def setting(self, key: str) -> object:
        """Returns the cluster's dynamic setting, or else that of a node's own configuration, or None."""
        configured = (node.settings[key] for node in self.nodes.values() if key in node.settings)
        return self.settings[key] if key in self.settings else next(configured, None)

    @property
    def allows_expensive_queries(self) -> bool:
        return str(self.setting(ALLOW_EXPENSIVE_QUERIES)).lower() != "false"


class Engine(msgspec.Struct, frozen=True):
    elasticsearch: bool = False
    major: int = 3
    minor: int = 0
    name: str = ""
    # Its version as it is shown, if the cluster tells it.
    number: str = ""
