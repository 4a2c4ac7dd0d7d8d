"""Files into an index, as one write."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow as pa

from shardflight.client import Client
from shardflight.errors import InvalidRequest, NotFound, PermissionDenied
from shardflight.files.columnar import open_arrow, open_parquet
from shardflight.files.delimited import open_csv
from shardflight.files.documents import open_json
from shardflight.files.features import GEOMETRY, open_geojson, refuse_lone_collection
from shardflight.files.source import ColumnType, File, FileFormat, FileTable, TextOptions
from shardflight.files.structure import document_schema
from shardflight.write_protocol import METADATA_COLUMNS, IndexDefinition, WriteRequest, index_mark
from shardflight.writing.account import WriteResult
from shardflight.writing.copying import describe_index
from shardflight.writing.json_rows import json_rows
from shardflight.writing.write import WriteOptions, build_write_request

# A cell bound for one of these is never taken for a number or a date, which would respell it.
_TEXT_FIELDS = {
    "keyword",
    "constant_keyword",
    "wildcard",
    "text",
    "match_only_text",
    "ip",
    "binary",
    "version",
}
_JSON_FIELDS = {"object", "nested", "flat_object", "knn_vector"}
_DOCUMENT_FORMATS = {"ndjson", "geojson"}


class Load:
    """Every file is checked before any row is written."""

    def __init__(self, files: Sequence[File], file_format: FileFormat | None, text: TextOptions) -> None:
        self._files = files
        self._formats = [file_format or file.format() for file in files]
        self._text = text
        self._first_rows: list[int] = []
        self._has_documents = not _DOCUMENT_FORMATS.isdisjoint(self._formats)
        if self._has_documents and not _DOCUMENT_FORMATS.issuperset(self._formats):
            raise InvalidRequest("JSON files and tables cannot share a load; load them one after the other.")

    def place(self, row: int) -> str:
        """Where a row of the write came from."""
        at = bisect_right(self._first_rows, row) - 1
        return f"{self._files[at].name}, row {row - self._first_rows[at] + 1:,}"

    def run(self, client: Client, index: str, options: WriteOptions) -> WriteResult:
        keys = ("id", "routing", "version", "index_column", "op", "create")
        request = build_write_request(index, {key: options.get(key) for key in keys})
        fields = _existing_fields(client, index)
        given = request.create
        if given is not None and fields and request.index_column is None:
            self._text.note(f"{index!r} exists, so its mapping stands and --create is not used.")
        tables = self._open(request, fields or _field_types(given.mappings if given else {}, ""))
        schema = self._common_schema(tables)
        if fields is None and request.index_column is None and request.op not in ("update", "delete"):
            # Dynamic mapping would go by the first document, and cut a later 1.5 to 1.
            found = self._document_schema(tables) if self._has_documents else None
            if given is not None:
                _create(client, index, given)
            if found:
                client.write(index, pa.RecordBatchReader.from_batches(found, []))
        return client.write(
            index, pa.RecordBatchReader.from_batches(schema, self._rows(tables, schema)), **options
        )

    def _open(self, request: WriteRequest, fields: Mapping[str, ColumnType | None]) -> list[FileTable]:
        keys = [key for key in (request.id, request.routing, request.index_column) if key]
        known = {**dict.fromkeys([request.version] if request.version else []), **fields}
        known |= {"_id": "text", "_routing": "text"}

        def open_documents(file: File, text: TextOptions) -> FileTable:
            refuse_lone_collection(file, table := open_json(file, text))
            return table

        def open_all(text: TextOptions) -> list[FileTable]:
            openers: dict[str, Callable[[File], FileTable]] = {
                "parquet": open_parquet,
                "arrow": open_arrow,
                "csv": lambda file: open_csv(file, text),
                "ndjson": lambda file: json_rows(file, open_documents(file, text), request),
                "geojson": lambda file: json_rows(file, open_geojson(file, text), request),
            }
            return [openers[name](file) for file, name in zip(self._files, self._formats, strict=True)]

        text = replace(self._text, known=dict.fromkeys(keys) | known, keys=keys)
        tables = open_all(text)
        if set(self._formats) == {"csv"} and (mixed := _text_in_some(tables)):
            text.note(f"The files differ in the type of {', '.join(map(repr, mixed))}, which stays text.")
            tables = open_all(
                replace(text, known={**text.known} | dict.fromkeys(mixed, "text"), note=lambda _: None)
            )
        return tables

    def _document_schema(self, tables: list[FileTable]) -> pa.Schema:
        try:
            documents = (batch["_source"] for table in tables for batch in table.batches())
            schema = document_schema(documents, self._text.note)
        except pa.ArrowInvalid as error:
            raise self._files[0].refusal(f"{error}.") from None
        if "geojson" in self._formats:  # even if no feature has a place yet
            return pa.schema([*(field for field in schema if field.name != GEOMETRY.name), GEOMETRY])
        return schema

    def _common_schema(self, tables: list[FileTable]) -> pa.Schema:
        first = set(tables[0].schema.names) - METADATA_COLUMNS
        for file, table in zip(self._files, tables, strict=True):
            if odd := sorted(first ^ set(table.schema.names) - METADATA_COLUMNS):
                raise file.refusal(
                    f"only one of it and {self._files[0].name} has {odd[0]!r}; load them apart."
                )
        try:
            return pa.unify_schemas([table.schema for table in tables], promote_options="permissive")
        except pa.ArrowException as error:
            raise InvalidRequest(f"The files' columns differ ({error}); load them apart.") from None

    def _rows(self, tables: list[FileTable], schema: pa.Schema) -> Iterator[pa.RecordBatch]:
        row = 0
        for file, table in zip(self._files, tables, strict=True):
            self._first_rows.append(row)
            for batch in table.batches():
                with file.reading():
                    columns = [_fitted(batch, field) for field in schema]
                row += len(batch)
                yield pa.record_batch(columns, schema=schema)


def _create(client: Client, index: str, given: IndexDefinition) -> None:
    """The fields that `given` leaves out are then mapped from the files, and not dynamically."""
    meta = given.mappings.get("_meta", {})
    mappings = given.mappings | {"_meta": index_mark() | meta if isinstance(meta, dict) else meta}
    nothing = pa.RecordBatchReader.from_batches(pa.schema({"_source": pa.string()}), [])
    client.write(index, nothing, create={"mappings": mappings, "settings": given.settings})


def _fitted(batch: pa.RecordBatch, field: pa.Field) -> pa.Array:
    if field.name not in batch.schema.names:
        return pa.nulls(len(batch), field.type)
    values = batch[field.name]
    return values if values.type == field.type else values.cast(field.type)


def _text_in_some(tables: list[FileTable]) -> list[str]:
    """The columns whose types differ between files by more than a number's or a time's width."""
    mixed = []
    for name in tables[0].schema.names:
        schemas = [pa.schema([it.schema.field(name)]) for it in tables if name in it.schema.names]
        try:
            pa.unify_schemas(schemas, promote_options="permissive")
        except pa.ArrowException:
            mixed.append(name)
    return mixed


def _existing_fields(client: Client, index: str) -> dict[str, ColumnType | None] | None:
    """None if there is no such index."""
    try:
        return _field_types(describe_index(client, index).mappings, "")
    except NotFound:
        return None
    except PermissionDenied:
        return {}


def _field_types(mapping: Mapping[str, Any], prefix: str) -> dict[str, ColumnType | None]:
    types: dict[str, ColumnType | None] = {}
    properties = mapping.get("properties")
    for name, field in properties.items() if isinstance(properties, dict) else ():
        if not isinstance(field, dict):
            raise InvalidRequest(
                f'The mapping of {prefix + name!r} must be an object, as in {{"type": "long"}}.'
            )
        kind = str(field.get("type", "object"))
        types[prefix + name] = "text" if kind in _TEXT_FIELDS else "json" if kind in _JSON_FIELDS else None
        types |= _field_types(field, f"{prefix}{name}.")
    return types
