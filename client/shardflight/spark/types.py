"""Arrow types as the ones that Spark takes."""

from __future__ import annotations

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import types
from pyspark.sql.pandas.types import from_arrow_type

from shardflight.arrow_types import is_list
from shardflight.errors import InvalidRequest

_REPLACED = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.large_string(): pa.string(),
    pa.large_binary(): pa.binary(),
}


def accepted_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([(field.name, _accepted(field.type)) for field in schema])


def spark_schema(accepted: pa.Schema) -> types.StructType:
    fields = []
    for field in accepted:
        try:
            fields.append(types.StructField(field.name, _spark_type(field.type)))
        except TypeError as error:
            raise InvalidRequest(
                f"Spark has no type for {field.name!r}, a {field.type}; cast it in SQL."
            ) from error
    return types.StructType(fields)


def cast_batch(batch: pa.RecordBatch, accepted: pa.Schema) -> pa.RecordBatch:
    if not batch.num_columns:
        return batch
    columns = [
        values
        if values.type == kind
        else pc.cast(values, options=pc.CastOptions(kind, allow_time_truncate=True))
        for values, kind in zip(batch.columns, accepted.types, strict=True)
    ]
    return pa.RecordBatch.from_arrays(columns, schema=accepted)


def _accepted(kind: pa.DataType) -> pa.DataType:
    if isinstance(kind, pa.BaseExtensionType):
        return _accepted(kind.storage_type)
    if pa.types.is_struct(kind):
        return pa.struct([(member.name, _accepted(member.type)) for member in kind])
    if pa.types.is_map(kind):
        return pa.map_(_accepted(kind.key_type), _accepted(kind.item_type))
    if is_list(kind):
        return pa.list_(_accepted(kind.value_type))
    if pa.types.is_dictionary(kind):
        return _accepted(kind.value_type)
    if pa.types.is_timestamp(kind):
        return pa.timestamp("us", kind.tz and "UTC")
    if pa.types.is_fixed_size_binary(kind):
        return pa.binary()
    return _REPLACED.get(kind, kind)


def _spark_type(kind: pa.DataType) -> Any:
    # Spark 3.4 reads nested types well, but its own translation refuses them.
    if pa.types.is_struct(kind):
        return types.StructType([types.StructField(member.name, _spark_type(member.type)) for member in kind])
    if pa.types.is_map(kind):
        return types.MapType(_spark_type(kind.key_type), _spark_type(kind.item_type))
    if pa.types.is_timestamp(kind) and kind.tz is None:  # left to itself, Spark would take it for UTC
        return types.TimestampNTZType()
    return types.ArrayType(_spark_type(kind.value_type)) if pa.types.is_list(kind) else from_arrow_type(kind)
