"""Arrow's types as SQLAlchemy's, and SQLAlchemy's as DuckDB spells them."""

from __future__ import annotations

from functools import partial
from typing import Any

import pyarrow as pa
from sqlalchemy import types
from sqlalchemy.sql.compiler import GenericTypeCompiler

from shardflight.protocol.arrow_types import GEOMETRY, JSON, is_bytes, is_list, is_text, unwrap


class Named(types.UserDefinedType):  # type: ignore[type-arg]
    """A type that SQLAlchemy has no class for. Its values stay as the driver gives them."""

    cache_ok = True

    def __init__(self, name: str) -> None:
        self.name = name

    def get_col_spec(self, **_: Any) -> str:
        return self.name

    def coerce_compared_value(self, op: Any, value: Any) -> Any:
        return types.NULLTYPE.coerce_compared_value(op, value)


class TypeCompiler(GenericTypeCompiler):
    def visit_float(self, type_: Any, **_: Any) -> str:
        return "DOUBLE"  # DuckDB's FLOAT has 32 bits, and Python's has 64

    def visit_numeric(self, type_: Any, **options: Any) -> str:
        # Left to itself, DuckDB would keep three decimal places.
        return "DECIMAL(38, 18)" if type_.precision is None else self.visit_DECIMAL(type_, **options)

    def visit_TIMESTAMP(self, type_: Any, **_: Any) -> str:
        return "TIMESTAMPTZ" if type_.timezone else "TIMESTAMP"

    def visit_ARRAY(self, type_: Any, **options: Any) -> str:
        return self.process(type_.item_type, **options) + "[]" * (type_.dimensions or 1)

    def visit_JSON(self, type_: Any, **_: Any) -> str:
        return "JSON"

    visit_datetime = visit_TIMESTAMP


def type_of(field: pa.Field) -> types.TypeEngine[Any]:
    extension, kind = unwrap(field)
    if extension == JSON:
        return types.JSON()
    if extension == GEOMETRY:
        return Named("GEOMETRY")
    if is_list(kind):
        item = type_of(kind.value_field)
        if isinstance(item, types.ARRAY):
            return types.ARRAY(item.item_type, dimensions=(item.dimensions or 1) + 1)
        return types.ARRAY(item)
    if pa.types.is_timestamp(kind):
        return types.TIMESTAMP(timezone=kind.tz is not None)
    if pa.types.is_decimal(kind):
        return types.DECIMAL(kind.precision, kind.scale)
    plain: Any = next((made for test, made in _PLAIN if test(kind)), None)
    return plain() if plain else Named("STRUCT" if pa.types.is_struct(kind) else str(kind).upper())


_PLAIN = (
    (is_text, types.VARCHAR),
    (is_bytes, types.BLOB),
    (pa.types.is_boolean, types.BOOLEAN),
    ((pa.int8(), pa.uint8(), pa.int16()).__contains__, types.SMALLINT),
    ((pa.uint16(), pa.int32()).__contains__, types.INTEGER),
    (pa.types.is_uint64, partial(Named, "UBIGINT")),  # pandas would wrap an Integer, and round a Numeric
    (pa.types.is_integer, types.BIGINT),
    (pa.types.is_float64, types.Float),
    (pa.types.is_floating, types.REAL),
    (pa.types.is_date, types.DATE),
    (pa.types.is_time, types.TIME),
)
