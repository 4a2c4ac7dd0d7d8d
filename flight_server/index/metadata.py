"""What a read and a copy take from an index's mapping and flat settings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping

import msgspec

from flight_server.core.http import Json
from flight_server.index.topology import FIRST_MAPPING, NO_SEQ_NOS, SEQ_NOS_REPEAT, IndexMetadata
from shardflight.protocol.writes import IndexDefinition

_READING_SETTINGS = re.compile(
    r"index\.(analysis\.|similarity\.|query|mapping\.|max_|sort\.|version\.created|knn$|derived_source\.|"
    r"composite_index|append_only|percolator\.|knn\.space_type|mode$|routing_path|dimensions|logsdb\.|"
    r"seq_no\.|disable_sequence_numbers|recovery\.use_synthetic_source|version\.compatibility)"
)
# Documents that are pulled from a stream get no sequence number.
PULLED = "index.ingestion_source.type"
# A shrink joins shards and keeps their sequence numbers. A later split or clone hides that it was one.
_RESIZED = "index.resize.source.uuid"
BACKING_INDEX = re.compile(r"\.ds-(.+?)(-\d{4}\.\d\d\.\d\d)?-\d{6,}")
# Settings that say what documents mean. The rest belong to one cluster's size and habits.
_PORTABLE_SETTINGS = re.compile(
    r"index\.(number_of_shards|routing_partition_size|knn|max_(ngram|shingle)_diff"
    r"|(analysis|mapping|similarity|sort)\..*)"
)


def reading_metadata(
    mapping: bytes, settings: Mapping[str, object], mapping_version: int | None
) -> IndexMetadata:
    """Returns the mapping with only the settings that bear on reading it."""
    reading = {key: value for key, value in settings.items() if _READING_SETTINGS.match(key)}
    if PULLED in settings or _RESIZED in settings or settings.get(NO_SEQ_NOS) == "true":
        reading[SEQ_NOS_REPEAT] = "true"
    # A resized index counts its versions anew, but has the segments of its source.
    if mapping_version == 1 and _RESIZED not in settings:
        reading[FIRST_MAPPING] = "true"
    return IndexMetadata(mapping, msgspec.json.encode(reading, order="sorted"))


def common_definition(indexes: Iterable[tuple[Json, Json]]) -> IndexDefinition:
    """Returns what another index needs to hold the documents of these, each a mapping and its settings."""
    mappings: Json = {}
    settings: Json = {}
    for mapping, own in sorted(indexes, key=lambda index: int(index[1]["index.creation_date"])):
        mappings = _merged(mappings, mapping)
        settings |= {key: it for key, it in own.items() if _PORTABLE_SETTINGS.fullmatch(key)}
    mappings.pop("_data_stream_timestamp", None)
    return IndexDefinition(mappings, settings)


def _merged(older: Json, newer: Json) -> Json:
    """Returns every field of either mapping. Where they differ, the newer one stands."""
    if older.get("type") != newer.get("type") or "properties" not in older:
        return newer
    fields = dict(older["properties"])
    for name, mapping in newer.get("properties", {}).items():
        fields[name] = _merged(fields.get(name, {}), mapping)
    return {**newer, "properties": fields}
