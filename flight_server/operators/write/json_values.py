"""Arrow columns to columns of JSON text."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import shapely
from numpy.typing import NDArray

from flight_server.operators.duck import TABLE, evaluate
from flight_server.operators.spatial.grid import MOST_LATITUDE
from flight_server.operators.write.arrow_types import (
    GEOMETRY,
    JSON,
    UUID,
    beyond_long,
    decimal_field_type,
    is_bytes,
    is_list,
    is_text,
    unwrap,
)
from flight_server.operators.write.dates import decimal_text, encode_dates
from flight_server.operators.write.text import to_numbers, where
from shardflight.files.text_columns import (
    TEXT,
    bytes_of,
    comma_lists,
    concat,
    escape,
    keep,
    literal,
    to_base64,
    to_uuid,
)

_NUMERIC_FIELDS = {"long", "integer", "unsigned_long", "double", "float", "scaled_float"}
_BEYOND_LONG = "does not fit a long; cast the column to string or double, and write it to a new index"
_PAST_A_POLE = (
    "has a latitude far beyond 90, where no spatial query would find it. Write longitude first; if it is in "
    "another CRS, convert it with to_crs"
)


@dataclass(frozen=True)
class Place:
    """Where values stand: their field's path and mapping, and the row of the batch that each belongs to."""

    path: str
    mapping: dict[str, Any]
    rows: NDArray[np.int64]

    def child(self, name: str) -> Place:
        mapping = self.mapping
        for step in name.split("."):
            mapping = mapping.get("properties", {}).get(step, {})
        if self.mapping.get("type") == "date_range":
            mapping = self.mapping
        return Place(f"{self.path}.{name}" if self.path else name, mapping, self.rows)


class JsonEncoder:
    """Encodes one batch. A value that JSON cannot hold puts its row, with the reason, in `faults`."""

    def __init__(self, *, write_nulls: bool) -> None:
        self.faults: dict[int, str] = {}
        self._write_nulls = write_nulls

    def object_parts(
        self, fields: Sequence[pa.Field], columns: Sequence[pa.Array], place: Place
    ) -> list[pa.Array | str]:
        """Joined with their nulls skipped, these are the objects. The caller joins, to copy only once."""
        parts: list[pa.Array | str] = []
        for field, column in zip(fields, columns, strict=True):
            key = f",{msgspec.json.encode(field.name).decode()}:"
            if isinstance(column, pa.StructArray) and not column.null_count:
                parts += [
                    key,
                    *self.object_parts(list(column.type), column.flatten(), place.child(field.name)),
                ]
                continue
            quote, texts = self._unquoted(field, column, place.child(field.name))
            if not texts.null_count:
                parts += [key + quote, texts, quote]
            elif self._write_nulls:
                parts += [key, concat(quote, texts, quote).fill_null("null")]
            else:
                parts.append(concat(key + quote, texts, quote))
        if not parts:
            return [pa.repeat(literal("{}"), len(place.rows))]
        if isinstance(parts[0], str):
            return ["{" + parts[0][1:], *parts[1:], "}"]
        return ["{", pc.binary_replace_slice(concat(*parts, skip_nulls=True), 0, 1, ""), "}"]

    def value(self, field: pa.Field, values: pa.Array, place: Place) -> pa.Array:
        quote, texts = self._unquoted(field, values, place)
        return concat(quote, texts, quote) if quote else texts

    def whole_documents(self, values: pa.Array, place: Place, *, embedded: bool) -> pa.Array:
        """On a line of its own, a document can harm no other, and is left for the cluster to judge."""
        texts = pc.ascii_trim_whitespace(decoded(values).cast(TEXT))
        is_object = pc.starts_with(texts, "{").fill_null(False)
        self._fail(place, pc.invert(is_object), "is not a JSON object")
        return self._json(texts, place) if embedded or (bytes_of(texts) == 0x0A).any() else texts

    def _unquoted(self, field: pa.Field, values: pa.Array, place: Place) -> tuple[str, pa.Array]:
        """The quote is left to the caller, who can add it in a pass that it makes anyway."""
        extension, kind = unwrap(field)
        values = decoded(values)
        if values.null_count == len(values):
            return "", pa.nulls(len(values), TEXT)
        if is_text(kind):
            texts = values.cast(TEXT)
            return ("", self._json(texts, place)) if extension == JSON else ('"', escape(texts))
        if is_bytes(kind):
            if extension == GEOMETRY:
                return "", self._geometry(values, place)
            return '"', to_uuid(values) if extension == UUID else to_base64(values)
        if pa.types.is_integer(kind):
            return "", to_numbers(values)
        if pa.types.is_floating(kind):
            return "", self._floats(values, place)
        if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
            return "", encode_dates(values, place.mapping.get("format"))
        if pa.types.is_decimal(kind):
            return self._decimals(values, place)
        if pa.types.is_struct(kind):
            objects = concat(*self.object_parts(list(kind), values.flatten(), place), skip_nulls=True)
            return "", keep(objects, values.is_valid())
        if pa.types.is_map(kind):
            return "", self._map(values, place)
        if is_list(kind):
            return "", self._list(values, place)
        if pa.types.is_duration(kind):
            return "", values.view(pa.int64()).cast(TEXT)
        return '"' if pa.types.is_time(kind) else "", values.cast(kind).cast(TEXT)

    def _decimals(self, values: pa.Array, place: Place) -> tuple[str, pa.Array]:
        mapped = place.mapping.get("type")
        if mapped == "long" and values.type.scale == 0:
            # Under ignore_malformed the cluster would take the row, and the value would read as null.
            self._fail(place, beyond_long(values), _BEYOND_LONG)
        numeric = mapped in _NUMERIC_FIELDS or (
            mapped != "keyword" and decimal_field_type(values) != "keyword"
        )
        return "" if numeric else '"', decimal_text(values)

    def _floats(self, values: pa.Array, place: Place) -> pa.Array:
        if pa.types.is_float16(values.type):
            values = values.cast(pa.float32())
        self._fail(place, pc.is_inf(values), "is infinite, which OpenSearch cannot store; make it null")
        return keep(to_numbers(values), pc.is_finite(values).fill_null(True))

    def _list(self, values: pa.Array, place: Place) -> pa.Array:
        lengths = np.asarray(pc.list_value_length(values).fill_null(0))
        inner = replace(place, rows=np.repeat(place.rows, lengths))
        items = self.value(values.type.value_field, values.flatten(), inner)
        return concat("[", comma_lists(items.fill_null("null"), lengths, values), "]")

    def _map(self, values: pa.Array, place: Place) -> pa.Array:
        kind = values.type
        entries = values.view(pa.list_(kind.field(0)))
        lengths = np.asarray(pc.list_value_length(entries).fill_null(0))
        inner = Place(place.path, {}, np.repeat(place.rows, lengths))
        keys, items = entries.flatten().flatten()
        names = self.value(kind.key_field, keys, inner).fill_null("null")
        names = pc.if_else(pc.starts_with(names, '"'), names, concat('"', escape(names), '"'))
        members = concat(names, ":", self.value(kind.item_field, items, inner).fill_null("null"))
        return concat("{", comma_lists(members, lengths, values), "}")

    def _geometry(self, values: pa.Array, place: Place) -> pa.Array:
        shapes = shapely.from_wkb(values.to_numpy(zero_copy_only=False), on_invalid="ignore")
        texts = pa.array(shapely.to_geojson(shapes), TEXT)
        self._fail(place, pc.and_(texts.is_null(), values.is_valid()), "is not valid WKB")
        past_a_pole = (np.abs(shapely.bounds(shapes)[:, 1::2]) > MOST_LATITUDE).any(axis=1)
        self._fail(place, pa.array(past_a_pole), _PAST_A_POLE)
        return texts

    def _json(self, texts: pa.Array, place: Place) -> pa.Array:
        """Checked first: broken JSON could otherwise close its own field and write others."""
        broken = evaluate(f"SELECT NOT json_valid(c0) FROM {TABLE}", pa.table({"text": texts}))
        self._fail(place, broken.column(0).combine_chunks(), "is not valid JSON")
        return pc.replace_substring(texts, "\n", " ")

    def _fail(self, place: Place, mask: pa.Array, problem: str) -> None:
        reason = f"The value of {place.path!r} {problem}."
        self.faults = dict.fromkeys(place.rows[where(mask)].tolist(), reason) | self.faults


def decoded(values: pa.Array) -> pa.Array:
    """The values without extension, dictionary or run-end encoding."""
    if isinstance(values, pa.ExtensionArray):
        return decoded(values.storage)
    if isinstance(values, pa.DictionaryArray):
        entries = decoded(values.dictionary)
        return (entries.cast(TEXT) if is_text(entries.type) else entries).take(values.indices)
    if isinstance(values, pa.RunEndEncodedArray):
        return decoded(pc.run_end_decode(values))
    return values
