"""Whatever a caller gives to a write, as batches of a size that is good to send."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardflight.errors import InvalidRequest
from shardflight.scan import Scan

_MESSAGE_BYTES = 2 << 20
# What pandas calls row labels that have no name.
_UNNAMED_LABELS = re.compile(r"__index_level_\d+__")


def open_data(data: Any) -> pa.RecordBatchReader:
    if isinstance(data, pa.RecordBatchReader):
        return data
    if isinstance(data, Scan):
        return data.to_reader()  # through the C interface, its errors would lose their types
    if not hasattr(data, "__arrow_c_stream__"):
        raise InvalidRequest(
            f"A {type(data).__name__} is not Arrow data. Give a pyarrow table or reader, a Polars or pandas "
            "DataFrame, a DuckDB relation or a scan; pyarrow.Table.from_pylist converts a list of dicts, and "
            "collect() a LazyFrame."
        )
    try:
        return pa.RecordBatchReader.from_stream(_exportable(data))
    except (ValueError, TypeError, OverflowError, pa.ArrowNotImplementedError) as error:
        raise InvalidRequest(f"The data is not an Arrow table: {'; '.join(map(str, error.args))}.") from error


def _exportable(data: Any) -> Any:
    """Mends or refuses what a frame's own export would lose without a word."""
    if _is_frame(data, "polars") and (
        objects := [name for name, it in data.schema.items() if it.is_object()]
    ):
        raise InvalidRequest(
            f"The column {objects[0]!r} holds Python objects; convert them to text or numbers."
        )
    if not _is_frame(data, "pandas"):
        return data
    # Evenly spaced labels, as set_index("id") often makes, are otherwise exported as metadata alone.
    labels = True if data.index.name is not None and data.index.name not in data.columns else None
    if _is_frame(data, "geopandas", "GeoDataFrame"):
        return data.to_arrow(index=labels)
    return pa.Table.from_pandas(data, preserve_index=labels)


def _is_frame(data: Any, module: str, name: str = "DataFrame") -> bool:
    return isinstance(data, getattr(sys.modules.get(module), name, ()))


def sent_schema(schema: pa.Schema) -> pa.Schema:
    fields = [_without_views(field) for field in schema if not _is_row_number(field)]
    if "index" not in schema.names:  # the name that reset_index gives
        fields = [it.with_name("index") if it.name == "__index_level_0__" else it for it in fields]
    return pa.schema(fields)


def _is_row_number(field: pa.Field) -> bool:
    """As a filter or a sort leaves behind. Other labels, such as times, are data."""
    return bool(_UNNAMED_LABELS.fullmatch(field.name)) and pa.types.is_integer(field.type)


def messages(reader: pa.RecordBatchReader, skip: int) -> Iterator[pa.RecordBatch]:
    """The rows after the first `skip`, in the `sent_schema`."""
    schema = sent_schema(reader.schema)
    kept = [at for at, field in enumerate(reader.schema) if not _is_row_number(field)]
    for batch in reader:
        first, skip = min(skip, len(batch)), max(0, skip - len(batch))
        step = max(1, len(batch) * _MESSAGE_BYTES // max(1, batch.nbytes))
        for start in range(first, len(batch), step):
            part = batch.select(kept).slice(start, step).rename_columns(schema.names)
            yield part if part.schema.equals(schema) else part.cast(schema)
    if skip:
        raise InvalidRequest(
            f"The data ends {skip:,} rows before the resume token's row; give the same data."
        )


def _without_views(field: pa.Field) -> pa.Field:
    """A slice of a view column would take all of the column's text along."""
    kind = field.type
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct([_without_views(member) for member in kind]))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        make = pa.list_ if pa.types.is_list(kind) else pa.large_list
        return field.with_type(make(_without_views(kind.value_field)))
    if pa.types.is_dictionary(kind) and pa.types.is_string_view(kind.value_type):
        return field.with_type(pa.dictionary(kind.index_type, pa.large_string(), kind.ordered))
    if pa.types.is_string_view(kind):
        return field.with_type(pa.large_string())
    return field.with_type(pa.large_binary()) if pa.types.is_binary_view(kind) else field
