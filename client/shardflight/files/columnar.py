"""Parquet and Arrow files."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from shardflight.files.source import File, FileTable

_LONGITUDE_LATITUDE = ("4326", "CRS84")


def open_parquet(file: File) -> FileTable:
    with file.reading(), file.open_seekable() as source:
        parquet = pq.ParquetFile(source)
        schema, rows = with_geometry(file, parquet.schema_arrow), parquet.metadata.num_rows

    def batches() -> Iterator[pa.RecordBatch]:
        with file.reading(), file.open_seekable() as source:
            yield from pq.ParquetFile(source, pre_buffer=False).iter_batches(batch_size=16_384)

    return _with_labels(FileTable(schema, batches), lambda: rows)


def open_arrow(file: File) -> FileTable:
    with file.reading(), file.open_seekable() as source:
        is_stream = source.read_at(6, 0) != b"ARROW1"
        source.seek(0)
        schema = (pa.ipc.open_stream if is_stream else pa.ipc.open_file)(source).schema

    def batches() -> Iterator[pa.RecordBatch]:
        with file.reading(), file.open_seekable() as source:
            if is_stream:
                yield from pa.ipc.open_stream(source)
            else:
                reader = pa.ipc.open_file(source)
                yield from map(reader.get_batch, range(reader.num_record_batches))

    return _with_labels(FileTable(schema, batches), lambda: sum(map(len, batches())))


def _with_labels(table: FileTable, count_rows: Callable[[], int]) -> FileTable:
    """Pandas saves evenly spaced row labels as metadata alone, even if they were a column of ids."""
    [level, *_] = (table.schema.pandas_metadata or {}).get("index_columns") or [None]
    if not isinstance(level, dict) or level.get("name") is None or str(level["name"]) in table.schema.names:
        return table
    labels = range(level["start"], level["stop"], level["step"])
    if len(labels) != count_rows():  # the metadata has outlived a filter, and pandas ignores it too
        return table
    field = pa.field(str(level["name"]), pa.int64())

    def batches() -> Iterator[pa.RecordBatch]:
        left = labels
        for batch in table.batches():
            yield batch.append_column(field, left.start + left.step * np.arange(len(batch)))
            left = left[len(batch) :]

    return FileTable(table.schema.append(field), batches)


def with_geometry(file: File, schema: pa.Schema) -> pa.Schema:
    """GeoParquet names its columns of shapes in the file's metadata."""
    columns = json.loads((schema.metadata or {}).get(b"geo", "{}")).get("columns", {})
    for name, column in columns.items():
        crs = column.get("crs")
        if isinstance(crs, dict) and str(crs.get("id", {}).get("code")) not in _LONGITUDE_LATITUDE:
            raise file.refusal(f"{name!r} is in {crs.get('name')}; transform it to EPSG:4326 first.")
        if column.get("encoding") == "WKB" and (at := schema.get_field_index(name)) >= 0:
            field = schema.field(at)
            if not isinstance(field.type, pa.BaseExtensionType):
                schema = schema.set(at, field.with_metadata({"ARROW:extension:name": "geoarrow.wkb"}))
    return schema
