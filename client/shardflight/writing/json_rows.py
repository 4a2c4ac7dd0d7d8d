"""JSON documents as the rows of a write: `_source`, beside the columns that address it."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from shardflight.errors import InvalidRequest, suggest
from shardflight.files.documents import query
from shardflight.files.source import File, FileTable
from shardflight.write_protocol import METADATA_COLUMNS, WriteRequest

_TEXT = pa.large_string()
_MEMBERS = msgspec.json.Decoder(dict[str, msgspec.Raw])


def json_rows(file: File, table: FileTable, request: WriteRequest) -> FileTable:
    """Keys such as `_id`, which exports and search hits have, are taken out of the documents."""
    top_level = "SELECT DISTINCT unnest(json_keys(document)) FROM documents"
    present = {key for batch in table.batches() for key in query(top_level, batch[0]).column(0).to_pylist()}
    named = [key for key in (request.id, request.routing, request.index_column, request.version) if key]
    for key in named if present and "_source" not in present else ():
        if key not in present and key.partition(".")[0] not in present:
            raise file.refusal(f"no document has the key {key!r}.{suggest(key, present)}")
    keys = list(dict.fromkeys([*named, *sorted(present & {"_id", "_routing"})]))
    types = {key: pa.int64() if key == request.version else _TEXT for key in keys}
    schema = pa.schema({**types, "_source": _TEXT})

    def batches() -> Iterator[pa.RecordBatch]:
        for batch in table.batches():
            columns = [_key(batch[0], key, kind) for key, kind in types.items()]
            try:
                sources = _without_metadata(batch[0]) if present & METADATA_COLUMNS else batch[0]
            except (msgspec.DecodeError, RecursionError) as error:
                raise InvalidRequest(f"{file.name}: a document is not valid: {error}.") from None
            yield pa.record_batch([*columns, sources], schema=schema)

    return FileTable(schema, batches)


def _key(documents: pa.Array, key: str, kind: pa.DataType) -> pa.Array:
    """Null where a document has no such scalar, which fails its row."""
    step = key.replace("~", "~0").replace("/", "~1")
    pointers = [
        f"{root}/{path}"
        for root in ("", "/_source")
        for path in dict.fromkeys([step, step.replace(".", "/")])
    ]
    scalars = ", ".join(
        f"CASE WHEN json_type(document, ${at}) NOT IN ('OBJECT', 'ARRAY') THEN document ->> ${at} END"
        for at in range(1, len(pointers) + 1)
    )
    texts = query(f"SELECT coalesce({scalars}) FROM documents", documents, pointers).column(0).chunk(0)
    if kind == pa.int64():
        texts = pc.if_else(pc.match_substring_regex(texts, r"^(\d{1,18}|[1-8]\d{18})$"), texts, None)
    return texts.cast(kind)


def _without_metadata(documents: pa.Array) -> pa.Array:
    """Values stay raw text, as every vectorised writer of JSON respells numbers."""

    def source(members: dict[str, msgspec.Raw]) -> object:
        kept = members.get("_source")
        return (
            {key: it for key, it in members.items() if key not in METADATA_COLUMNS} if kept is None else kept
        )

    return pa.array(map(msgspec.json.encode, map(source, map(_MEMBERS.decode, documents.to_pylist()))), _TEXT)
