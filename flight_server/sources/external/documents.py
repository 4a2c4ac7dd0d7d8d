"""JSON: a document a line, an array of them, or documents spread over lines."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json
from pyarrow import types

from flight_server.sources.external.cells import EXACT_DOUBLES, misfit
from flight_server.sources.external.contents import CHUNK_BYTES, Bytes, Text
from flight_server.sources.external.json_values import exact_columns, fields_of, parse_exactly, parsed_type
from flight_server.sources.external.rows import Lines, shown
from flight_server.sources.external.shape import Piece, Shape
from shardflight.collection import ExternalCollection
from shardflight.errors import InvalidRequest
from shardflight.files.documents import MAX_WHOLE_CHARACTERS, is_by_lines, object_texts

_HEAD_BYTES = 4 << 10
# Files that were joined end to end have byte-order marks inside.
_DEBRIS = re.compile("^[\ufeff\x1a]+", re.MULTILINE)
_FIRST_LINE = re.compile(rb"\s*(\[|[^\r\n]*)")
_ELEMENTS = msgspec.json.Decoder(list[msgspec.Raw])


def _is_by_lines(text: Text) -> bool:
    size = _HEAD_BYTES
    while True:
        head = text.head(size)
        found = _FIRST_LINE.match(head, len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8))
        assert found is not None
        if found.end() < len(head) or len(head) < size or size > Lines.longest:
            first = found[1].decode(errors="replace").strip()
            return is_by_lines(text.contents.excerpt(), first, text.encoding)
        size *= 8


def _documents(text: Text, chunk: Bytes, is_whole: bool = True) -> Iterator[str]:
    try:
        whole = _DEBRIS.sub("", codecs.getincrementaldecoder("utf-8")().decode(chunk, is_whole)).strip()
        yield from object_texts(whole + "]" * (whole.startswith("[") and not is_whole))
    except UnicodeError:
        raise text.contents.excerpt().not_text(text.encoding) from None
    except json.JSONDecodeError as error:
        if is_whole:
            near = error.doc[max(error.doc.rfind("\n", 0, error.pos) + 1, error.pos - 60) :][:120]
            raise InvalidRequest(f"it is not valid JSON ({error.msg}) near {shown(near.encode())}.") from None
    except (RecursionError, ValueError):
        raise InvalidRequest("a document is nested too deeply, or has a number too long to read.") from None


class DocumentReader:
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        # Arrow's reader either refuses what it does not know, at any depth, or drops it.
        has_members = any(map(_has_members, shape.wanted.types)) and shape.definition.schema is None
        strict = shape.refuses_others or has_members
        fields = shape.stored if strict else shape.wanted
        parsed = pa.schema([(field.name, parsed_type(field.type)) for field in fields])
        self._options = pyarrow.json.ParseOptions(
            explicit_schema=parsed, unexpected_field_behavior="error" if strict else "ignore"
        )
        self._keeps_json = any("arrow.json" in str(kind) for kind in shape.wanted.types)

    def chunks(self, text: Text, piece: Piece) -> Generator[Callable[[], pa.RecordBatch], None, None]:
        """Each is fetched, and leaves the parsing to its caller."""
        if _is_by_lines(text):
            with closing(Lines(text).chunks(0, piece.start, piece.end)) as chunks:
                yield from (partial(self._batch, text, chunk) for chunk in chunks)
        elif not piece.start:
            yield from (partial(self._batch, text, chunk) for chunk in _of_whole(text))

    def _batch(self, text: Text, chunk: Bytes) -> pa.RecordBatch:
        shape, rows = self._shape, self._quickly(chunk)
        if rows is None:
            documents = [*map(parse_exactly, _documents(text, chunk))]
            found, count = exact_columns(documents, shape), len(documents)
        else:
            found, count = {name: rows.column(name) for name in shape.wanted.names}, len(rows)
        return shape.batch(
            {field.name: self._typed(field, found[field.name]) for field in shape.wanted}, count
        )

    def _quickly(self, chunk: Bytes) -> pa.RecordBatch | None:
        """Arrow refuses whatever does not fit, except that it rounds a large integer."""
        if self._keeps_json:
            return None
        reading = pyarrow.json.ReadOptions(use_threads=False, block_size=len(chunk) + 1)
        try:
            table = pyarrow.json.read_json(pa.BufferReader(chunk), reading, self._options)
        except pa.ArrowException:
            return None
        batches = table.select(self._shape.wanted.names).combine_chunks().to_batches()
        if (
            len(batches) != 1
            or len(batches[0]) != len(table)
            or any(map(_may_be_rounded, batches[0].columns))
        ):
            return None
        return batches[0]

    def _typed(self, field: pa.Field, values: pa.Array) -> pa.Array:
        if values.type == field.type:
            return values
        declared = self._shape.is_declared(field.name)
        if not types.is_nested(field.type):
            typed = self._shape.cells(field, ",").converted(values)
            if not declared and typed.null_count > values.null_count:
                raise misfit(field.name, values.filter(typed.is_null()).drop_null()[0], field.type, declared)
            return typed
        try:
            return values.cast(field.type)
        except pa.ArrowException as error:
            raise misfit(field.name, error, field.type, declared) from None


def _has_members(kind: pa.DataType) -> bool:
    return _has_members(kind.value_type) if types.is_list(kind) else bool(types.is_struct(kind))


def _may_be_rounded(values: pa.Array) -> bool:
    if types.is_struct(values.type):
        return any(map(_may_be_rounded, values.flatten()))
    if types.is_list(values.type):
        return _may_be_rounded(values.values)
    is_double = types.is_float64(values.type)
    return is_double and any(abs(each.as_py() or 0) >= EXACT_DOUBLES for each in pc.min_max(values).values())


def _of_whole(text: Text) -> Iterator[bytes]:
    whole = bytearray()
    with closing(text.blocks(0, text.contents.size)) as blocks:
        for block in blocks:
            whole += block
            if len(whole) > MAX_WHOLE_CHARACTERS:
                raise InvalidRequest(
                    f"past {MAX_WHOLE_CHARACTERS >> 20} MiB, JSON needs a document a line; `jq -c '.[]'` "
                    "converts it."
                )
    documents: list[Any] | None = None
    with suppress(msgspec.DecodeError, RecursionError):
        documents = _ELEMENTS.decode(whole)
    if documents is None:
        documents = [each.encode() for each in _documents(text, memoryview(whole))]
    step = max(1, len(documents) * CHUNK_BYTES // max(1, len(whole)))
    for at in range(0, len(documents), step):
        chunk = b"\n".join(documents[at : at + step])
        if not chunk.startswith(b"{"):
            raise InvalidRequest(f"its array holds {shown(chunk)}, which is not an object.")
        yield chunk


class DocumentSurvey:
    def __init__(self, definition: ExternalCollection) -> None:
        self._definition = definition
        self._documents: list[dict[str, Any]] = []
        self.by_lines = True

    def observe(self, text: Text, size: int) -> None:
        self.by_lines &= _is_by_lines(text) or not text.head(_HEAD_BYTES).strip()
        while True:
            head = text.head(size)
            found = [*map(json.loads, _documents(text, head, len(head) < size))]
            if found or len(head) < size or size > Lines.longest:
                break
            size *= 8
        self._documents += found

    def fields(self) -> list[pa.Field]:
        return fields_of(self._documents, self._definition.timezone)
