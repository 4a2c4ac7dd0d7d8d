"""Encodes Arrow columns as the JSON that an index takes, and finds the values that it would change."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from flight_server.connectors.cluster.encoding.changes import (
    DATE_FIELDS,
    INTEGER_FIELDS,
    NUMBER_FIELDS,
    TEXT_FIELDS,
    beyond_long,
    changes,
    unreadable_dates,
)
from flight_server.connectors.cluster.encoding.dates import decimal_text, encode_dates, in_milliseconds
from flight_server.connectors.cluster.encoding.durations import DEFAULT_UNIT, SECONDS, in_unit
from flight_server.connectors.cluster.encoding.json_changes import json_changes
from flight_server.connectors.cluster.encoding.unmapped import merge_unmapped
from flight_server.operators.duck import TABLE, evaluate
from flight_server.operators.spatial.grid import MOST_LATITUDE
from shardflight.formats.json_encoder import JsonEncoder
from shardflight.formats.text_columns import (
    TEXT,
    bytes_of,
    comma_lists,
    concat,
    escape,
    keep,
    to_numbers,
    where,
)
from shardflight.protocol.arrow_types import GEOMETRY, JSON, UUID, decoded, is_bytes, is_text, list_items

_GEOMETRY_FIELDS = ("geo_point", "geo_shape")
_NO_UNIT = "is a duration, and its field's mapping has no meta.unit to convert it to"
_BEYOND_LONG = "does not fit a long; cast the column to string or double, and write it to a new index"
_PAST_A_POLE = (
    "has a latitude far beyond 90, where no spatial query would find it. Write longitude first; if it is in "
    "another CRS, convert it with to_crs"
)


@dataclass(frozen=True)
class DocumentEncoder(JsonEncoder):
    """Encodes one batch's values of a field as its mapping takes them. `rows` has each value's row.

    A value that JSON cannot hold puts its row, with the reason, in `faults`. One that its field would change
    puts it in `changes`, unless the write may coerce. The encoders of all members share these two.
    """

    mapping: dict[str, Any]
    rows: NDArray[np.int64]
    is_update: bool
    coerce: bool
    write_nulls: bool
    geojson_points: bool = True
    path: str = ""
    skipped: frozenset[str] = frozenset()  # the paths that are left out of the documents
    faults: dict[int, str] = field(default_factory=dict)
    changes: dict[int, str] = field(default_factory=dict)

    def member(self, name: str) -> Self | None:
        mapping, path = self.mapping, f"{self.path}.{name}" if self.path else name
        for step in name.split("."):
            mapping = mapping.get("properties", {}).get(step, {})
        if (kind := self.mapping.get("type", "")).endswith("_range"):
            mapping = self.mapping | {"type": kind.removesuffix("_range")}
        return None if path in self.skipped else replace(self, path=path, mapping=mapping)

    def items(self, lengths: NDArray[np.int64]) -> Self:
        return replace(self, rows=np.repeat(self.rows, lengths))

    def whole_documents(self, values: pa.Array) -> pa.Array:
        """Returns `_source` texts as lines. One with a line to itself is left for the cluster to judge."""
        texts = pc.ascii_trim_whitespace(decoded(values).cast(TEXT))
        is_object = pc.starts_with(texts, "{").fill_null(False)
        self._fail(pc.invert(is_object), "is not a JSON object")
        return self._json(texts) if self.is_update or (bytes_of(texts) == 0x0A).any() else texts

    def check_documents(self, objects: pa.Array, mapping: dict[str, Any]) -> None:
        """Notes the members of JSON objects that their fields would change."""
        for path, positions, problem in () if self.coerce else json_changes(objects, mapping):
            self._note_change(path, self.rows[positions], problem)

    def with_unmapped(self, documents: pa.Array, extras: pa.Array, columns: Sequence[str]) -> pa.Array:
        texts = pc.ascii_trim_whitespace(decoded(extras).cast(TEXT))
        texts = keep(texts, pc.not_equal(texts, "null").fill_null(True))
        self._fail(pc.invert(pc.starts_with(texts, "{")), "is not a JSON object")
        texts = self._json(texts)
        usable = pa.array(~np.isin(self.rows, list(self.faults)))
        merged = merge_unmapped(documents, keep(texts, usable), columns)
        self._fail(merged.is_null(), "is not valid JSON")
        return merged

    def _scalar(self, extension: str, values: pa.Array) -> tuple[str, pa.Array]:
        kind, mapping = values.type, self.mapping
        if is_text(kind) and extension == JSON:
            texts = self._json(values.cast(TEXT))
            if mapping.get("type", "object") != "object" or "properties" in mapping:
                key = msgspec.json.encode(self.path).decode()
                self.check_documents(concat(f"{{{key}:", texts, "}"), {"properties": {self.path: mapping}})
            return "", texts
        if is_bytes(kind) and (extension == GEOMETRY or mapping.get("type") in _GEOMETRY_FIELDS):
            return "", self._geometry(values)
        if pa.types.is_duration(kind):
            return "", self._durations(values)
        if extension != UUID:
            self._check(values)
        if pa.types.is_integer(kind):
            return "", to_numbers(values)
        if pa.types.is_floating(kind):
            return "", self._floats(values)
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return "", self._dates(values)
        return self._decimals(values) if pa.types.is_decimal(kind) else super()._scalar(extension, values)

    def _decimals(self, values: pa.Array) -> tuple[str, pa.Array]:
        mapped = self.mapping.get("type")
        if mapped == "long" and values.type.scale == 0:
            # Under ignore_malformed the cluster would take the row, and the value would read as null.
            self._fail(beyond_long(values), _BEYOND_LONG)
        texts = decimal_text(values)
        if mapped in TEXT_FIELDS:
            return '"', texts
        if mapped in INTEGER_FIELDS and values.type.scale > 0:
            # With a point, the cluster would take even a whole number through a double.
            texts = pc.replace_substring_regex(texts, r"\.0+$", "")
        if self.is_update and values.type.precision > 15:
            # An update prints the document anew, with its numbers as doubles and its strings as they are.
            long = pc.greater(pc.binary_length(pc.ascii_trim(texts, "-0")), 16)
            texts = pc.if_else(pc.and_(long, pc.match_substring(texts, ".")), concat('"', texts, '"'), texts)
        return "", texts

    def _dates(self, values: pa.Array) -> pa.Array:
        mapping = self.mapping
        if mapping.get("type") == "date":
            values = in_milliseconds(values)
        texts = encode_dates(values, mapping.get("format"))
        lenient = str(mapping.get("ignore_malformed")).lower() == "true"
        if lenient and mapping.get("type") in DATE_FIELDS and "format" in mapping:
            refused = unreadable_dates(pc.ascii_trim(texts, '"'), mapping)
            self._change(refused, "does not fit its field's format, and would be ignored")
        return texts

    def _durations(self, values: pa.Array) -> pa.Array:
        unit = self.mapping.get("meta", {}).get("unit")
        if unit not in SECONDS and self.mapping.get("type") in NUMBER_FIELDS | DATE_FIELDS:
            self._change(values.is_valid(), _NO_UNIT)
            return to_numbers(values.view(pa.int64()))
        whole, others = in_unit(values, unit if unit in SECONDS else DEFAULT_UNIT)
        self._check(whole)
        if others.null_count == len(others):
            return to_numbers(whole)
        self._check(others)
        return pc.coalesce(to_numbers(whole), to_numbers(others))

    def _floats(self, values: pa.Array) -> pa.Array:
        if pa.types.is_float16(values.type):
            values = values.cast(pa.float32())
        self._fail(pc.is_inf(values), "is infinite, which OpenSearch cannot store; make it null")
        self._change(pc.is_nan(values), "is NaN, which OpenSearch can store only as null")
        texts = keep(to_numbers(values), pc.is_finite(values).fill_null(True))
        if self.mapping.get("type") not in INTEGER_FIELDS:
            return texts
        whole = pc.and_(pc.equal(pc.trunc(values), values), pc.less(pc.abs(values), 2.0**63))
        return pc.if_else(whole, to_numbers(pc.if_else(whole, values, None).cast(pa.int64())), texts)

    def _map(self, entries: pa.Array) -> pa.Array:
        lengths = np.asarray(pc.list_value_length(entries).fill_null(0))
        inner = replace(self.items(lengths), mapping={})
        keys, items = map(inner.value, entries.type.value_type, list_items(entries).flatten())
        keys = keys.fill_null("null")
        names = pc.if_else(pc.starts_with(keys, '"'), keys, concat('"', escape(keys), '"'))
        return concat("{", comma_lists(concat(names, ":", items.fill_null("null")), lengths, entries), "}")

    def _geometry(self, values: pa.Array) -> pa.Array:
        shapes = shapely.from_wkb(values.to_numpy(zero_copy_only=False), on_invalid="ignore")
        texts = pa.array(shapely.to_geojson(shapes), TEXT)
        self._fail(pc.and_(texts.is_null(), values.is_valid()), "is not valid WKB")
        past_a_pole = (np.abs(shapely.bounds(shapes)[:, 1::2]) > MOST_LATITUDE).any(axis=1)
        self._fail(pa.array(past_a_pole), _PAST_A_POLE)
        self._change(pa.array(shapely.has_m(shapes)), "has measures, which GeoJSON leaves out")
        if self.geojson_points or self.mapping.get("type") != "geo_point":
            return texts
        return pc.replace_substring_regex(texts, r'^\{"type":"Point","coordinates":(.*)\}$', r"\1")

    def _json(self, texts: pa.Array) -> pa.Array:
        """Returns JSON on one line. Broken JSON fails, as it could close its field and write others."""
        broken = evaluate(f"SELECT NOT json_valid(c0) FROM {TABLE}", pa.table({"text": texts}), trusted=True)
        self._fail(broken.column(0).combine_chunks(), "is not valid JSON")
        return pc.replace_substring(texts, "\n", " ")

    def _check(self, values: pa.Array) -> None:
        for mask, problem in () if self.coerce else changes(values, self.mapping):
            self._change(mask, problem)

    def _change(self, mask: pa.Array, problem: str) -> None:
        if not self.coerce and mask.true_count:
            self._note_change(self.path, self.rows[where(mask)], problem)

    def _note_change(self, path: str, rows: NDArray[np.int64], problem: str) -> None:
        reason = (
            f"The value of {path!r} {problem}. Convert it, write to an index with another mapping, or set "
            "'coerce' (--coerce) to write it all the same."
        )
        self.changes.update(dict.fromkeys(rows.tolist(), reason) | self.changes)

    def _fail(self, mask: pa.Array, problem: str) -> None:
        reason = f"The value of {self.path!r} {problem}."
        self.faults.update(dict.fromkeys(self.rows[where(mask)].tolist(), reason) | self.faults)
