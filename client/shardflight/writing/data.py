"""Whatever a caller gives to a write, as batches of a size that is good to send."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from shardflight.errors import InvalidRequest
from shardflight.scan import Scan

_MESSAGE_BYTES = 2 << 20
# What pandas calls the row labels that are left over from a filter or a sort.
_UNNAMED_LABELS = re.compile(r"__index_level_\d+__")


def open_data(data: Any) -> pa.RecordBatchReader:
    if isinstance(data, pa.RecordBatchReader):
        return data
    if isinstance(data, Scan):
        return data.to_reader()  # through the C interface, its errors would lose their types
    if not hasattr(data, "__arrow_c_stream__"):
        raise InvalidRequest(
            f"A {type(data).__name__} is not Arrow data. Give a pyarrow table or reader, a Polars or pandas "
            "DataFrame, a DuckDB relation or a scan; pyarrow.Table.from_pylist converts a list of dicts."
        )
    try:
        is_geopandas = type(data).__module__.startswith("geopandas.")
        return pa.RecordBatchReader.from_stream(data.to_arrow() if is_geopandas else data)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InvalidRequest(f"The data is not an Arrow table: {'; '.join(map(str, error.args))}.") from error


def sent_schema(schema: pa.Schema) -> pa.Schema:
    return pa.schema([_without_views(field) for field in schema if not _UNNAMED_LABELS.fullmatch(field.name)])


def messages(reader: pa.RecordBatchReader, skip: int) -> Iterator[pa.RecordBatch]:
    """The rows after the first `skip`, in the `sent_schema`."""
    schema = sent_schema(reader.schema)
    kept = [at for at, name in enumerate(reader.schema.names) if not _UNNAMED_LABELS.fullmatch(name)]
    for batch in reader:
        first, skip = min(skip, len(batch)), max(0, skip - len(batch))
        step = max(1, len(batch) * _MESSAGE_BYTES // max(1, batch.nbytes))
        for start in range(first, len(batch), step):
            part = batch.select(kept).slice(start, step)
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
    if pa.types.is_string_view(kind):
        return field.with_type(pa.large_string())
    return field.with_type(pa.large_binary()) if pa.types.is_binary_view(kind) else field
