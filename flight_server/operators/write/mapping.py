"""The definition of a new index, such that a table reads back as it was written."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flight_server.operators.write.arrow_types import (
    GEOMETRY,
    JSON,
    UUID,
    decimal_field_type,
    is_bytes,
    is_list,
    is_text,
    unwrap,
)
from flight_server.operators.write.dates import TICKS_PER_SECOND
from flight_server.operators.write.json_values import decoded
from flight_server.schema.mapping import ancestors
from shardflight.errors import InvalidRequest
from shardflight.write_protocol import (
    KEYWORD_MAPPING,
    MARK_VERSION,
    METADATA_COLUMNS,
    IndexDefinition,
    index_mark,
)

Json = dict[str, Any]

_FIELD_TYPES = {
    pa.bool_(): "boolean",
    pa.int8(): "byte",
    pa.int16(): "short",
    pa.int32(): "integer",
    pa.int64(): "long",
    pa.uint8(): "short",
    pa.uint16(): "integer",
    pa.uint32(): "long",
    pa.uint64(): "unsigned_long",
    pa.float16(): "half_float",
    pa.float32(): "float",
    pa.float64(): "double",
}
_DEFAULT_LIMITS = {"total_fields": 1000, "nested_fields": 50}
_MAX_DEPTH = 40


def define_index(sample: pa.RecordBatch, templates: Sequence[Json] = ()) -> IndexDefinition:
    """The mapping for the sample's schema. Fields that the cluster's templates provide for are left to them.

    Raises InvalidRequest for a column that no field can hold.
    """
    if "_source" in sample.schema.names:
        return IndexDefinition()
    fields = [field for field in sample.schema if field.name not in METADATA_COLUMNS]
    mapper = _Mapper()
    properties = mapper.properties(fields, [sample[field.name] for field in fields], ())
    order = list(dict.fromkeys(_paths(properties, "")))
    meta = index_mark(mapper.arrays, order)
    for template in templates:
        properties = {} if _decides_alone(template) else _without(properties, template.get("properties", {}))
        meta |= template.get("_meta", {})
    settings = {
        f"index.mapping.{limit}.limit": mapper.counts[limit] + default
        for limit, default in _DEFAULT_LIMITS.items()
        if mapper.counts[limit] > default
    }
    return IndexDefinition({"_meta": meta, "properties": properties}, settings)


def define_new_fields(sample: pa.RecordBatch, mappings: Json) -> Json | None:
    """For an index that was defined here, the columns that it lacks.

    Dynamic mapping would cut their doubles to floats and their times to milliseconds.
    """
    known = mappings.get("_meta", {}).get("shardflight")
    if not isinstance(known, dict) or known.get("version") != MARK_VERSION or _decides_alone(mappings):
        return None
    typed = [field.name for field in sample.schema if not pa.types.is_null(field.type)]
    wanted = define_index(sample.select(typed)).mappings
    properties = _without(wanted.get("properties", {}), mappings.get("properties", {}))
    new = set(_paths(properties, "")) - set(_paths(mappings.get("properties", {}), ""))
    if not new:
        return None
    lists = {
        key: [*known.get(key, []), *(path for path in wanted["_meta"]["shardflight"][key] if path in new)]
        for key in ("arrays", "order")
    }
    return {"_meta": mappings["_meta"] | {"shardflight": known | lists}, "properties": properties}


def _decides_alone(mappings: Json) -> bool:
    return bool(mappings.get("dynamic_templates")) or str(mappings.get("dynamic", "true")) != "true"


def check_names(names: Iterable[str], place: str) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidRequest(f"The name {name!r} occurs {count} times in {place}; rename all but one.")


class _Mapper:
    def __init__(self) -> None:
        self.arrays: list[str] = []
        self.counts: Counter[str] = Counter()

    def properties(self, fields: list[pa.Field], columns: list[pa.Array], parent: tuple[str, ...]) -> Json:
        check_names((field.name for field in fields), repr(".".join(parent)))
        self.counts["total_fields"] += sum(1 + field.name.count(".") for field in fields)
        return {
            field.name: self._field(field, column, (*parent, field.name), depth=len(parent))
            for field, column in zip(fields, columns, strict=True)
        }

    def _field(self, field: pa.Field, values: pa.Array, steps: tuple[str, ...], depth: int) -> Json:
        path = ".".join(steps)
        if depth > _MAX_DEPTH:
            raise InvalidRequest(f"The column {path!r} is nested deeper than {_MAX_DEPTH}; flatten it.")
        extension, kind = unwrap(field)
        if extension.startswith("geoarrow.") and extension != GEOMETRY:
            raise InvalidRequest(f"The column {path!r} is {extension}; encode its geometry as WKB.")
        if extension == "pandas.period":
            raise InvalidRequest(
                f"The column {path!r} holds pandas periods; convert it with to_timestamp() or astype(str)."
            )
        if is_list(kind):
            mapping = self._field(kind.value_field, decoded(values).flatten(), steps, depth + 1)
            if "properties" in mapping:
                self.counts["nested_fields"] += 1
                return mapping | {"type": "nested"}
            if path not in self.arrays:
                self.arrays.append(path)
            return mapping
        if pa.types.is_struct(kind):
            return {"properties": self.properties(list(kind), decoded(values).flatten(), steps)}
        if pa.types.is_map(kind):
            for part in (kind.key_field, kind.item_field):
                _Mapper()._field(part, pa.nulls(0, part.type), steps, depth + 1)
        if pa.types.is_map(kind) or (extension == JSON and is_text(kind)):
            return {"type": "object", "enabled": False}
        if is_text(kind) or extension == UUID or pa.types.is_time(kind) or pa.types.is_null(kind):
            return dict(KEYWORD_MAPPING)
        if (name := _leaf_type(extension, kind, values)) is None:
            raise InvalidRequest(f"The column {path!r} has the type {kind}, which no field holds; cast it.")
        return {"type": name}


def _leaf_type(extension: str, kind: pa.DataType, values: pa.Array) -> str | None:
    if is_bytes(kind):
        return "geo_shape" if extension == GEOMETRY else "binary"
    if pa.types.is_decimal(kind):
        return decimal_field_type(decoded(values))
    if pa.types.is_timestamp(kind):
        return "date_nanos" if _wants_nanos(decoded(values)) else "date"
    if pa.types.is_date(kind):
        return "date"
    return "long" if pa.types.is_duration(kind) else _FIELD_TYPES.get(kind)


def _wants_nanos(values: pa.Array) -> bool:
    """date_nanos spans only 1970 to 2262, and most engines keep even birthdays in microseconds."""
    rate = TICKS_PER_SECOND[values.type.unit]
    if rate <= 1000:
        return False
    ticks = values.view(pa.int64()).drop_null()
    outside = pc.or_(pc.less(ticks, 0), pc.greater(ticks, (2**63 - 1) // (10**9 // rate)))
    return not outside.true_count or bool((ticks.to_numpy() % (rate // 1000)).any())


def _paths(properties: Json, prefix: str) -> Iterator[str]:
    """Every field's path, in the table's order, which the cluster would not keep."""
    for name, mapping in properties.items():
        yield from (prefix + it for it in [*ancestors(name), name])
        yield from _paths(mapping.get("properties", {}), f"{prefix}{name}.")


def _without(properties: Json, taken: Json) -> Json:
    kept = {}
    for name, mapping in properties.items():
        other = taken.get(name.partition(".")[0])
        if other is None:
            kept[name] = mapping
        elif "properties" in mapping and "properties" in other and "." not in name:
            if _decides_alone(other):
                continue
            inner = _without(mapping["properties"], other["properties"])
            kept[name] = {"type": other.get("type", "object"), "properties": inner}
    return kept
