"""An index's metadata in a snapshot, as the reader needs it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache

import msgspec

from flight_server.connectors.repository.format import StoredIndex
from flight_server.core.http import Json
from flight_server.index.metadata import reading_metadata
from flight_server.index.topology import OPENSEARCH_VERSION_BIT, IndexMetadata
from flight_server.lucene.installation import ELASTICSEARCH, OPENSEARCH
from flight_server.lucene.origins import may_be_derived

_CREATED = "index.version.created"
# OpenSearch 1.0 indexes as Elasticsearch 7 does, whose numbers OpenSearch 3 no longer takes.
_OPENSEARCH_1 = OPENSEARCH_VERSION_BIT | 1_000_099
# Like Elasticsearch 8, it marks nested documents in another field than its forerunner.
_OPENSEARCH_2 = OPENSEARCH_VERSION_BIT | 2_000_099
_ELASTICSEARCH_8 = 8_000_000
# Both engines have types of these names, and index them differently.
_FOREIGN_TYPES = ("unsigned_long", "wildcard", "version", "match_only_text")
_FOREIGN_KEYS = ("time_series_dimension", "time_series_metric")
_HOLLOW_STORES = ("snapshot", "remote_snapshot")


@dataclass(frozen=True)
class SnapshotIndexMetadata:
    """`definition` is what reads go by, and `mapping` what the index was given."""

    definition: IndexMetadata
    mapping: bytes
    settings: Json
    aliases: dict[str, Json]
    is_hidden: bool
    # The aliases that were rolled over from it.
    rolled_over: frozenset[str]
    # The engine whose --engine-home it takes, if the server has the other.
    needed_engine: str = ""

    @classmethod
    def of(
        cls, stored: StoredIndex, as_json: Callable[[bytes], bytes], distribution: str
    ) -> SnapshotIndexMetadata:
        """`distribution` is the engine whose jars will read it."""
        mapping: Json = {}
        for each in stored.mappings:
            [mapping] = (
                msgspec.json.decode(as_json(each)) if isinstance(each, bytes) else each
            ).values() or [{}]
        given, settings = _shared(msgspec.json.encode(mapping)), stored.settings
        created, needed = int(settings.get(_CREATED, 0)), ""
        if created & OPENSEARCH_VERSION_BIT:
            needed = OPENSEARCH if distribution == ELASTICSEARCH else ""
        elif distribution == OPENSEARCH:
            needed = ELASTICSEARCH if may_be_derived(reading_metadata(given, settings, None)) else ""
            settings = settings | {
                _CREATED: str(_OPENSEARCH_1 if created < _ELASTICSEARCH_8 else _OPENSEARCH_2)
            }
            mapping.pop("runtime", None)
            _mark_foreign(mapping)
        definition = reading_metadata(_shared(msgspec.json.encode(mapping)), settings, stored.mapping_version)
        is_hidden = stored.system or settings.get("index.hidden") == "true"
        rolled_over = frozenset(stored.rollover_info)
        return cls(definition, given, stored.settings, stored.aliases, is_hidden, rolled_over, needed)

    @property
    def shards(self) -> int:
        return int(self.settings["index.number_of_shards"])

    @property
    def created(self) -> int:
        return int(self.settings.get("index.creation_date", 0))

    @property
    def flaw(self) -> str:
        """Why its snapshot cannot give its rows, or nothing."""
        if self.settings.get("index.source_only") == "true":
            return "it is in a source-only snapshot, which has no index to read; restore and reindex it"
        if self.settings.get("index.store.type") in _HOLLOW_STORES:
            return "it is a searchable snapshot, with no files; read the snapshot that it was mounted from"
        if self.settings.get("index.pluggable.dataformat.enabled") == "true":
            return "it has a pluggable data format, whose values are not in Lucene's files; restore it"
        if not self.definition.has_seq_nos:
            return "it keeps no sequence numbers; restore it"
        if self.needed_engine:
            return f"only {self.needed_engine}'s own code can read it; give the server its --engine-home"
        return ""


@lru_cache(maxsize=256)
def _shared(mapping: bytes) -> bytes:
    """Returns one object for equal mappings, which daily indexes repeat."""
    return mapping


def _mark_foreign(parent: Json) -> None:
    """Has the fields that only Elasticsearch can decode read from _source, and queries on them refused."""
    for field in (*parent.get("properties", {}).values(), *parent.get("fields", {}).values()):
        for key in _FOREIGN_KEYS:
            field.pop(key, None)
        if field.get("type") in _FOREIGN_TYPES:
            field |= {"index": False, "doc_values": False, "store": False, "shardflight_foreign": True}
        _mark_foreign(field)
