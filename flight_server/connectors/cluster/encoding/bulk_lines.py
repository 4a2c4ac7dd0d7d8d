"""Rows to the lines of a bulk request."""

from __future__ import annotations

import secrets
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flight_server.connectors.cluster.api.write_targets import WriteTarget
from flight_server.connectors.cluster.encoding.aliases import repeated_aliases
from flight_server.connectors.cluster.encoding.field_names import check_names, named_as_fields
from flight_server.connectors.cluster.encoding.index_names import IndexPattern
from flight_server.connectors.cluster.encoding.json_values import DocumentEncoder
from flight_server.connectors.cluster.encoding.keys import field_columns, key_column, key_text
from flight_server.connectors.cluster.encoding.long_numbers import own_losses
from flight_server.connectors.cluster.encoding.mapping import define_index
from shardflight.errors import InvalidRequest
from shardflight.formats.text_columns import TEXT, concat, escape, keep, literal, where
from shardflight.protocol.arrow_types import decoded, is_text, unwrap
from shardflight.protocol.writes import UNMAPPED, WriteRequest, empty_batch, generated_ids

MAX_ID_BYTES = 512
MAX_ROUTING_BYTES = 4096
_CONDITIONS = ("_seq_no", "_primary_term")


@dataclass(frozen=True)
class EncodedRows:
    """A batch as bulk lines. `rows` has row, id, routing and lines, except for the rows that fail.

    `faults` are rows that cannot be written, and `changes` those that would not read back the same.
    """

    rows: pa.RecordBatch
    faults: dict[int, str]
    changes: dict[int, str]


class BulkEncoder:
    """A request bound to the schema of its stream."""

    def __init__(self, request: WriteRequest, schema: pa.Schema) -> None:
        check_names(schema.names, "the table")
        self._request = request
        self._id = key_column(schema, "id", request.id, default="_id")
        self._routing = key_column(schema, "routing", request.routing, default="_routing")
        self._index = key_column(schema, "index_column", request.index_column)
        self._version = key_column(schema, "version", request.version)
        self._pattern = IndexPattern(request.index or "", schema) if request.has_pattern else None
        self._id_prefix = request.id_prefix or secrets.token_urlsafe(9)
        self.generates_ids = self._id is None
        if self.generates_ids and (request.op not in ("index", "create") or self._version):
            need = "An external version" if self._version else f"The operation {request.op}"
            raise InvalidRequest(f"{need} needs ids; name their column with 'id'.")
        if self._version is not None and not pa.types.is_integer(unwrap(self._version)[1]):
            raise InvalidRequest(f"The version column {request.version!r} must hold integers; cast it.")
        self._conditions = _CONDITIONS if request.if_unchanged else ()
        if self._conditions and (
            self.generates_ids or not all(_has(schema, it, pa.types.is_integer) for it in _CONDITIONS)
        ):
            raise InvalidRequest(
                "'if_unchanged' needs ids, and integers in the columns _seq_no and _primary_term; read them "
                "with the rows."
            )
        self._has_source = "_source" in schema.names
        if self._has_source and not _has(schema, "_source", is_text):
            raise InvalidRequest("The column '_source' must hold each document as JSON text.")
        self._has_origins = _has(schema, "_index", is_text) and request.index_column != "_index"
        keys = [it.name for it in (self._id, self._routing, self._index, self._version) if it is not None]
        keys += [*self._conditions, *(self._pattern.columns if self._pattern else ())]
        self._fields = field_columns(schema, request, keys)
        beside = [name for name in self._fields if name not in keys]
        if self._has_source and beside and request.op != "delete":
            raise InvalidRequest(
                f"'_source' is the whole document, so {beside[0]!r} would be lost; drop one of them."
            )
        self._has_unmapped = _has(schema, UNMAPPED, lambda it: is_text(it) or pa.types.is_null(it))
        if self._has_unmapped:
            del self._fields[UNMAPPED]
        if (fields := self.fields(empty_batch(schema), {})) is not None:
            define_index(fields)

    def fields(self, batch: pa.RecordBatch, mappings: dict[str, Any]) -> pa.RecordBatch | None:
        """The columns that become fields, under the index's names. None if the write has none."""
        if self._has_source or self._request.op == "delete":
            return None
        fields = batch.select(list(self._fields)).rename_columns(list(self._fields.values()))
        return named_as_fields(fields, mappings, ignore_case=self._request.ignore_case)

    def action(self, target: WriteTarget) -> str:
        """The bulk action. A data stream takes new rows only through create."""
        if self._request.op == "index" and target.kind == "data_stream":
            return "create"
        return "update" if self._request.op == "upsert" else self._request.op

    def ids(self, batch: pa.RecordBatch, first_row: int) -> pa.Array:
        if self._id is not None:
            return key_text(self._id, batch)
        return generated_ids(self._id_prefix, np.arange(first_row, first_row + len(batch))).cast(TEXT)

    def routings(self, batch: pa.RecordBatch) -> pa.Array | None:
        return None if self._routing is None else key_text(self._routing, batch)

    def origins(self, batch: pa.RecordBatch) -> pa.Array | None:
        """The index that each row was read from."""
        return key_text(batch.schema.field("_index"), batch) if self._has_origins else None

    def index_names(self, batch: pa.RecordBatch) -> pa.Array | None:
        """Returns each row's index, if the columns name it. A row that has none gets the empty name."""
        names = [] if self._index is None else [key_text(self._index, batch)]
        if self._pattern is not None:
            return pc.coalesce(*names, self._pattern.names(batch), literal(""))
        return names[0].fill_null(self._request.index or "") if names else None

    def encode(
        self,
        batch: pa.RecordBatch,
        numbers: NDArray[np.int64],
        ids: pa.Array,
        routings: pa.Array | None,
        target: WriteTarget,
    ) -> EncodedRows:
        request = self._request
        faults = _faults(
            _has_bytes(ids, MAX_ID_BYTES), f"The id is null, empty or over {MAX_ID_BYTES} bytes."
        )
        parts = [f'{{"{self.action(target)}":{{"_id":"', ids if self.generates_ids else escape(ids), '"']
        if self.generates_ids and target.makes_ids:
            # Under "index", a row would replace another of the same dimensions and time without a word.
            parts = ['{"create":{"_id":', pa.repeat(literal("null"), len(batch))]
        if routings is None:
            routings = pa.nulls(len(batch), TEXT)
        else:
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
        for least, name in enumerate(self._conditions):
            counts = decoded(batch[name]).cast(pa.int64(), safe=False)
            valid = pc.greater_equal(counts, least).fill_null(False)
            faults |= _faults(valid, f"The row's {name} is null or below {least}.")
            parts += [f',"if{name}":', counts.cast(TEXT)]
        partial = request.op in ("update", "upsert")
        write_nulls = partial and not request.skip_nulls
        encoder = DocumentEncoder(
            target.mappings,
            np.arange(len(batch)),
            partial,
            request.coerce,
            write_nulls,
            target.takes_geojson_points,
        )
        if request.op == "delete":
            parts.append("}}\n")
        elif partial:
            # The cluster refuses to retry a conditional update.
            parts.append('}}\n{"doc":' if self._conditions else ',"retry_on_conflict":10}}\n{"doc":')
            parts += self._documents(encoder, batch)
            parts.append(',"doc_as_upsert":true}\n' if request.op == "upsert" else "}\n")
        else:
            parts += ["}}\n", *self._documents(encoder, batch), "\n"]
        rows = pa.record_batch(columns | {"lines": concat(*parts, skip_nulls=True)})
        faults = encoder.faults | faults
        rounded = own_losses(rows["lines"]) if partial and not request.coerce else {}
        changes = {at: reason for at, reason in (rounded | encoder.changes).items() if at not in faults}
        if faults or changes:
            rows = rows.take(np.setdiff1d(np.arange(len(rows)), [*faults, *changes]))
        return EncodedRows(rows, faults, changes)

    def _documents(self, encoder: DocumentEncoder, batch: pa.RecordBatch) -> list[pa.Array | str]:
        if (fields := self.fields(batch, encoder.mapping)) is None:
            documents = replace(encoder, path="_source").whole_documents(batch["_source"])
            encoder.check_documents(documents, encoder.mapping)
            return [documents]
        encoder = replace(encoder, skipped=repeated_aliases(fields, encoder.mapping))
        parts = encoder.object_parts(fields.schema, fields.columns, len(batch))
        if not self._has_unmapped or batch[UNMAPPED].null_count == len(batch):
            return parts
        documents = concat(*parts, skip_nulls=True)
        return [
            replace(encoder, path=UNMAPPED).with_unmapped(documents, batch[UNMAPPED], fields.schema.names)
        ]


def _has(schema: pa.Schema, name: str, is_wanted: Callable[[pa.DataType], bool]) -> bool:
    return name in schema.names and is_wanted(unwrap(schema.field(name))[1])


def _has_bytes(texts: pa.Array, most: int) -> pa.Array:
    lengths = pc.binary_length(texts).fill_null(0)
    return pc.and_(pc.greater(lengths, 0), pc.less_equal(lengths, most))


def _faults(valid: pa.Array, reason: str) -> dict[int, str]:
    return dict.fromkeys(where(pc.invert(valid)).tolist(), reason)
