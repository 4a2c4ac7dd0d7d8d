"""Rows to the lines of a bulk request."""

from __future__ import annotations

import secrets
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flight_server.cluster.write_targets import WriteTarget
from flight_server.operators.write.arrow_types import UUID, is_bytes, is_text, unwrap
from flight_server.operators.write.dates import decimal_text
from flight_server.operators.write.json_values import JsonEncoder, Place, decoded
from flight_server.operators.write.mapping import check_names, define_index
from flight_server.operators.write.text import where
from shardflight.errors import InvalidRequest, suggest
from shardflight.files.text_columns import TEXT, concat, escape, keep, literal, to_uuid
from shardflight.write_protocol import METADATA_COLUMNS, WriteRequest, empty_batch, generated_ids

MAX_ID_BYTES = 512
MAX_ROUTING_BYTES = 4096


@dataclass(frozen=True)
class EncodedRows:
    """`rows` has the columns row, id, routing and lines, and leaves out the positions in `faults`."""

    rows: pa.RecordBatch
    faults: dict[int, str]


class BulkEncoder:
    """A request bound to the schema of its stream."""

    def __init__(self, request: WriteRequest, schema: pa.Schema) -> None:
        check_names(schema.names, "the table")
        self._request = request
        self._id = _key_column(schema, "id", request.id, default="_id")
        self._routing = _key_column(schema, "routing", request.routing, default="_routing")
        self._index = _key_column(schema, "index_column", request.index_column)
        self._version = _key_column(schema, "version", request.version)
        self._id_prefix = request.id_prefix or secrets.token_urlsafe(9)
        self.generates_ids = self._id is None
        if self.generates_ids and (request.op not in ("index", "create") or self._version):
            need = "An external version" if self._version else f"The operation {request.op}"
            raise InvalidRequest(f"{need} needs ids; name their column with 'id'.")
        if self._version is not None and not pa.types.is_integer(unwrap(self._version)[1]):
            raise InvalidRequest(f"The version column {request.version!r} must hold integers; cast it.")
        self._has_source = "_source" in schema.names
        if self._has_source and not is_text(unwrap(schema.field("_source"))[1]):
            raise InvalidRequest("The column '_source' must hold each document as JSON text.")
        self._fields = [field for field in schema if field.name not in METADATA_COLUMNS]
        if request.op != "delete":
            keys = (request.id, request.routing, request.version, request.index_column)
            if self._has_source and (beside := [it.name for it in self._fields if it.name not in keys]):
                raise InvalidRequest(
                    f"'_source' is the whole document, so {beside[0]!r} would be lost; drop one of them."
                )
            define_index(empty_batch(schema))

    def action(self, target: WriteTarget) -> str:
        """The bulk action. A data stream takes new rows only through create."""
        if self._request.op == "index" and target.kind == "data_stream":
            return "create"
        return "update" if self._request.op == "upsert" else self._request.op

    def ids(self, batch: pa.RecordBatch, first_row: int) -> pa.Array:
        if self._id is not None:
            return _key_text(self._id, batch)
        return generated_ids(self._id_prefix, np.arange(first_row, first_row + len(batch))).cast(TEXT)

    def index_names(self, batch: pa.RecordBatch) -> pa.Array | None:
        """Each row's target, if it comes from a column."""
        return (
            None
            if self._index is None
            else _key_text(self._index, batch).fill_null(self._request.index or "")
        )

    def encode(
        self, batch: pa.RecordBatch, numbers: NDArray[np.int64], ids: pa.Array, target: WriteTarget
    ) -> EncodedRows:
        faults = _faults(
            _has_bytes(ids, MAX_ID_BYTES), f"The id is null, empty or over {MAX_ID_BYTES} bytes."
        )
        parts = [f'{{"{self.action(target)}":{{"_id":"', ids if self.generates_ids else escape(ids), '"']
        routings = pa.nulls(len(batch), TEXT)
        if self._routing is not None:
            routings = _key_text(self._routing, batch)
            usable = _has_bytes(routings, MAX_ROUTING_BYTES)
            fits = pc.or_(usable, pc.equal(routings.fill_null(""), literal("")))
            faults |= _faults(fits, f"The routing is over {MAX_ROUTING_BYTES} bytes.")
            routings = keep(routings, usable)
            parts.append(concat(',"routing":"', escape(routings), '"'))
        columns = {"row": numbers, "id": ids, "routing": routings}
        if self._version is not None:
            versions = decoded(batch[self._version.name]).cast(pa.int64(), safe=False)
            valid = pc.greater_equal(versions, 0).fill_null(False)
            faults |= _faults(valid, "The version is null, negative or over 63 bits.")
            parts += [',"version_type":"external","version":', versions.cast(TEXT)]
            columns["version"] = versions
        encoder = JsonEncoder(write_nulls=self._request.op in ("update", "upsert"))
        parts += self._body(encoder, batch, target)
        rows = pa.record_batch(columns | {"lines": concat(*parts, skip_nulls=True)})
        if faults := encoder.faults | faults:
            rows = rows.take(np.setdiff1d(np.arange(len(rows)), list(faults)))
        return EncodedRows(rows, faults)

    def _body(self, encoder: JsonEncoder, batch: pa.RecordBatch, target: WriteTarget) -> list[pa.Array | str]:
        op = self._request.op
        if op == "delete":
            return ["}}\n"]
        partial = op in ("update", "upsert")
        root = Place("", target.mappings, np.arange(len(batch)))
        if self._has_source:
            documents = [encoder.whole_documents(batch["_source"], root.child("_source"), embedded=partial)]
        else:
            documents = encoder.object_parts(
                self._fields, [batch[field.name] for field in self._fields], root
            )
        if not partial:
            return ["}}\n", *documents, "\n"]
        closing = ',"doc_as_upsert":true}\n' if op == "upsert" else "}\n"
        return [',"retry_on_conflict":10}}\n{"doc":', *documents, closing]


def _key_column(schema: pa.Schema, key: str, name: str | None, default: str | None = None) -> pa.Field | None:
    if name is None:
        if default not in schema.names:
            return None
        name = default
    if name not in schema.names:
        raise InvalidRequest(f"{key!r} names no column: {name!r}.{suggest(name or '', schema.names)}")
    field = schema.field(name)
    extension, kind = unwrap(field)
    plain = (pa.types.is_integer, pa.types.is_decimal, pa.types.is_date, pa.types.is_null, is_text)
    if not (any(check(kind) for check in plain) or (extension == UUID and is_bytes(kind))):
        raise InvalidRequest(
            f"The column {name!r} is {kind}, which has no one spelling as {key!r}; cast it to string."
        )
    return field


def _key_text(field: pa.Field, batch: pa.RecordBatch) -> pa.Array:
    values = decoded(batch[field.name])
    if is_bytes(values.type):
        return to_uuid(values)
    return decimal_text(values) if pa.types.is_decimal(values.type) else values.cast(TEXT)


def _has_bytes(texts: pa.Array, most: int) -> pa.Array:
    lengths = pc.binary_length(texts).fill_null(0)
    return pc.and_(pc.greater(lengths, 0), pc.less_equal(lengths, most))


def _faults(valid: pa.Array, reason: str) -> dict[int, str]:
    return dict.fromkeys(where(pc.invert(valid)).tolist(), reason)
