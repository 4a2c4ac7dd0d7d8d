"""The keyword arguments of a scan, and their translation to a request."""

from __future__ import annotations

import base64
from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import pyarrow as pa

from shardflight.protocol.request import (
    Consistency,
    DroppedIndexes,
    EmptyFields,
    History,
    ReadPath,
    Request,
    Values,
    built_in,
    convert_body,
)
from shardflight.spatial import spatial_keys


class ReadOptions(TypedDict, total=False):
    arrays: Sequence[str] | None
    empty_fields: EmptyFields | None
    keep_fields: Sequence[str] | None
    types: Mapping[str, str] | None
    schema: pa.Schema | str | None
    values: Values | None
    consistency: Consistency | None
    read: ReadPath | None
    partitions: int | None
    prefer: Mapping[str, Any] | None
    accelerate: bool
    now: int | None
    timeout: float | None


class ScanOptions(ReadOptions, total=False):
    columns: Sequence[str] | None
    query: Mapping[str, Any] | None
    where: str | None
    sort: str | Sequence[str | Mapping[str, str]] | None
    limit: int | None
    sample: float | Mapping[str, float] | None
    spatial: Mapping[str, Any] | None
    join: Mapping[str, Any] | None
    since: str | None
    until: str | None
    history: History | None
    dropped_indexes: DroppedIndexes | None


def build_request(options: Mapping[str, Any]) -> Request:
    keys = {key: built_in(value) for key, value in options.items() if value is not None}
    for key in ("columns", "arrays", "keep_fields", "sort"):
        if isinstance(keys.get(key), str | Mapping):
            keys[key] = [keys[key]]
    if isinstance(keys.get("sort"), Sequence):
        keys["sort"] = [_sort_key(key) if isinstance(key, str) else key for key in keys["sort"]]
    if isinstance(keys.get("sample"), int | float):
        keys["sample"] = {"fraction": keys["sample"]}
    if isinstance(keys.get("sample"), Mapping):
        keys["sample"] = {key: built_in(value) for key, value in keys["sample"].items()}
    if isinstance(keys.get("schema"), pa.Schema):
        keys["schema"] = encode_schema(keys["schema"])
    if isinstance(keys.get("spatial"), Mapping):
        keys["spatial"] = spatial_keys(keys["spatial"])
    return convert_body(keys, Request)


def encode_schema(schema: pa.Schema) -> str:
    return base64.b64encode(schema.serialize()).decode()


def decode_schema(text: str | bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text)))


def _sort_key(text: str) -> dict[str, str]:
    """Reads `bytes` or `bytes:desc`, as OpenSearch's URLs spell a sort."""
    field, _, order = text.rpartition(":")
    return (
        {"field": field, "order": order.lower()}
        if field and order.lower() in ("asc", "desc")
        else {"field": text}
    )
