"""Chooses, segment by segment, between doc values and _source for the columns that both hold."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgspec

from flight_server.index.columns import Column, Origin, separate_reads
from flight_server.index.fetches import Fetches
from flight_server.index.kinds import TEXTS, Kind
from flight_server.index.topology import IndexMetadata

_SYNTHETIC = ("synthetic", "logsdb", "logs")
# The numbers of its index versions. OpenSearch's are far higher.
_ELASTICSEARCH_9 = range(9_000_000, 100_000_000)
_DERIVED = b'"index.derived_source.enabled":"true"'
_VECTOR_TYPES = re.compile(rb'"(dense_vector|sparse_vector|rank_vectors)"')


@lru_cache(maxsize=64)
def may_be_derived(definition: IndexMetadata) -> bool:
    """Whether the node may rebuild a part of its documents. The engine's own code then tells which."""
    settings = msgspec.json.decode(definition.settings)
    keeps_vectors_apart = int(settings.get("index.version.created", 0)) in _ELASTICSEARCH_9
    return (
        _DERIVED in definition.settings
        or settings.get("index.mode") == "time_series"
        or settings.get("index.mapping.source.mode", settings.get("index.mode", "")).lower() in _SYNTHETIC
        or b'"mode":"synthetic"' in definition.mapping
        or (keeps_vectors_apart and _VECTOR_TYPES.search(definition.mapping) is not None)
    )


@lru_cache(maxsize=64)  # each segment of a scan asks, and a mapping may be large
def _reprints_source(definition: IndexMetadata) -> bool:
    """Whether the engine rewrites _source, which turns a keyword that was written as 1.50 into 1.5."""
    return may_be_derived(definition) or any(
        key in definition.mapping for key in (b'"_source":', b'"knn_vector"')
    )


class OriginChooser:
    """Chooses the origins of one scan's columns. `java` is the kernel's ShardCommit."""

    def __init__(
        self, java: Any, index: str, shard: int, definition: IndexMetadata, columns: Sequence[Column]
    ) -> None:
        self._java = java
        self._index = index
        self._shard = shard
        self._columns = columns
        reads = separate_reads(columns).values()
        either = [each for each in reads if each.origin is Origin.EITHER]
        self._vectors = [each.mapped for each in either if each.kind is Kind.VECTOR]
        is_as_sent = not _reprints_source(definition)
        self._keywords = [each.mapped.path for each in either if each.mapped.kind in TEXTS and is_as_sent]
        may_be_synthetic = may_be_derived(definition) and _DERIVED not in definition.settings
        self._rebuilt = [*filter(_has_own_doc_values, reads)] if may_be_synthetic else []
        self._sorted: dict[tuple[frozenset[str], frozenset[str]], Fetches] = {}

    def of(self, segment: int) -> Fetches:
        from_source = frozenset(
            field.path
            for field in self._vectors
            if not self._java.hasFloatVectors(segment, field.path, field.may_be_unindexed)
        )
        fetches = self._with(from_source, self._proven(segment))
        if not self._keywords:
            return fetches
        cheaper = self._java.cheaperFromSource(segment, self._keywords, fetches.needs_source)
        return self._with(from_source.union(map(str, cheaper)))

    def _proven(self, segment: int) -> frozenset[str]:
        """The columns for which rebuilding _source would only give their doc values back."""
        fields = [column.mapped.path for column in self._rebuilt]
        found = set(map(str, self._java.rebuiltFromDocValues(segment, fields))) if fields else set()
        return frozenset(column.path for column in self._rebuilt if column.mapped.path in found)

    def _with(self, from_source: frozenset[str], proven: frozenset[str] = frozenset()) -> Fetches:
        if (key := (from_source, proven)) not in self._sorted:
            self._sorted[key] = Fetches.sort(
                self._columns, self._index, self._shard, lambda it: it.mapped.path not in from_source, proven
            )
        return self._sorted[key]


def _has_own_doc_values(column: Column) -> bool:
    """Whether it is read from _source only since its doc values might lack a value."""
    if column.twin is None or column.is_list or column.verbatim:
        return False
    field = column.mapped
    return field.faithful and field.doc_values and not (field.stored or field.parent_of_multi)
