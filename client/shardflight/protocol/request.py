"""The read request, as the client writes it and the server checks it."""

from __future__ import annotations

import json
import re
from functools import cache
from itertools import accumulate
from numbers import Integral, Real
from typing import Annotated, Any, Literal, TypeVar

import msgspec
import msgspec.inspect

from shardflight.errors import InvalidRequest, suggest

MAX_REQUEST_BYTES = 4 << 20
MAX_NESTING = 100
MAX_PARTITIONS = 10_000
MAX_TABLE_BYTES = 64 << 20
START = "start"

Values = Literal["exact", "indexed", "source"]
EmptyFields = Literal["auto", "keep", "drop"]
Consistency = Literal["fresh", "committed"]
History = Literal["required", "optional"]
DroppedIndexes = Literal["fail", "report"]
ReadPath = Literal["auto", "local", "rest"]
Relation = Literal[
    "intersects", "disjoint", "covers", "covered_by", "equals", "within", "contains",
    "st_contains", "st_within", "st_touches", "st_overlaps", "st_crosses",
]  # fmt: skip

_Body = TypeVar("_Body", bound=msgspec.Struct)


class SortKey(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    field: str
    order: Literal["asc", "desc"] = "asc"


class Prefer(msgspec.Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    host: str | None = None
    attributes: dict[str, str] = {}


class Sample(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The documents for which the MD5 of `salt` and their id, in hexadecimal, sorts before `bound`."""

    fraction: Annotated[float, msgspec.Meta(ge=0, le=1)]
    seed: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] = 0

    @property
    def salt(self) -> str:
        return f"{self.seed}:"

    @property
    def bound(self) -> str:
        return f"{int(self.fraction * 2**64):016x}" if self.fraction < 1 else "g"


class Spatial(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    field: str
    relation: Relation = "intersects"
    geometry: str | dict[str, Any]


class Join(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    index: str | None = None
    table: bytes | None = None  # an Arrow stream, in place of `index`
    on: tuple[str, str]
    relation: Relation = "intersects"
    columns: list[str] | None = None
    query: dict[str, Any] | None = None
    where: str | None = None
    how: Literal["inner", "left"] = "inner"

    def __post_init__(self) -> None:
        _check_query(self.query)
        if self.index is not None and (self.table is not None or not self.index.strip()):
            raise InvalidRequest("'join' needs the name of an index, or else a table.")
        if self.index is None and (self.query or self.where):
            raise InvalidRequest(
                "The 'query' and 'where' of a join need its 'index'; filter a table yourself."
            )


def _check_query(query: dict[str, Any] | None) -> None:
    if query and "query" in query:
        raise InvalidRequest(
            "'query' takes what a search's body has under \"query\"; leave out the outer key, as in "
            '{"match": {"message": "timeout"}}.'
        )


def search_bar_hint(text: str) -> str:
    return f"For the syntax of a search bar, write {json.dumps({'query_string': {'query': text[:200]}})}."


def table_too_large() -> InvalidRequest:
    return InvalidRequest(
        f"The table is over the limit of {MAX_TABLE_BYTES >> 20} MiB; write it to an index and join that."
    )


class Request(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True, omit_defaults=True):
    """One read. `docs/protocol.md` gives the meaning of each key."""

    index: str | None = None
    columns: list[str] | None = None
    query: dict[str, Any] | None = None
    where: str | None = None
    sort: list[SortKey] = []
    limit: Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)] | None = None
    sample: Sample | None = None
    spatial: Spatial | None = None
    join: Join | None = None
    sql: str | None = None
    arrays: list[str] = []
    # Those of `arrays` that a client added by itself, after a stream had failed.
    found_arrays: list[str] = []
    empty_fields: EmptyFields = "auto"
    keep_fields: list[str] = []
    types: dict[str, str] = {}
    schema: str | None = None
    values: Values = "exact"
    consistency: Consistency = "fresh"
    read: ReadPath = "auto"
    partitions: Annotated[int, msgspec.Meta(ge=1, le=MAX_PARTITIONS)] | None = None
    prefer: Prefer | None = None
    now: int | None = None
    accelerate: bool = True
    since: str | None = None
    until: str | None = None
    history: History = "required"
    dropped_indexes: DroppedIndexes = "fail"
    timeout: Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None = None

    def __post_init__(self) -> None:
        _check_query(self.query)
        self._check_since()
        if self.sql is None:
            if not (self.index or "").strip():
                raise InvalidRequest("The request needs 'index' (an index, alias or pattern) or 'sql'.")
            return
        for key in ("index", "columns", "query", "where", "sort", "limit", "sample", "spatial", "join"):
            if getattr(self, key) not in (None, []):
                raise InvalidRequest(f"'sql' stands in place of {key!r}; say it in the SELECT instead.")

    def _check_since(self) -> None:
        if self.since is None:
            if (self.until, self.history, self.dropped_indexes) != (None, "required", "fail"):
                raise InvalidRequest("'until', 'history' and 'dropped_indexes' need 'since'.")
            return
        for key in ("sql", "join", "sort", "limit"):
            if getattr(self, key) not in (None, []):
                raise InvalidRequest(f"'since' gives every change of one table, so it takes no {key!r}.")
        if self.consistency != "fresh":
            raise InvalidRequest("'since' must know which writes it has seen; leave out 'consistency'.")

    @property
    def is_plain(self) -> bool:
        """Whether the result's columns are those that `columns` and `where` name."""
        return self.sql is None and self.join is None

    @property
    def declared_arrays(self) -> frozenset[str]:
        """The paths that the user knows to be lists, so that SQL may use them as any list."""
        return frozenset(self.arrays).difference(self.found_arrays)

    def encode(self) -> bytes:
        return msgspec.json.encode(self, enc_hook=_encodable)


def built_in(value: Any) -> Any:
    """Returns the built-in form of a library's own text or number, such as Ibis's SQL or NumPy's integers."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool) or not isinstance(value, Real):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


def _encodable(value: object) -> object:
    if isinstance(value, str | Real):
        return built_in(value)
    raise InvalidRequest(f"A request cannot hold a {type(value).__name__}; give it as text or a number.")


_STRINGS = re.compile(rb'"(?:[^"\\]++|\\.)*+"?', re.DOTALL)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"[]{}"))


def decode_body(raw: bytes, kind: type[_Body]) -> _Body:
    """Decodes a JSON command or action body, refusing it with the nearest valid name where it is wrong."""
    return convert_body(decode_json(raw), kind)


def decode_json(raw: bytes) -> object:
    if len(raw) > MAX_REQUEST_BYTES:
        raise InvalidRequest(
            f"The request has {len(raw):,} bytes, over the limit of {MAX_REQUEST_BYTES:,}; split it."
        )
    brackets = _STRINGS.sub(b"", raw).translate(None, _NOT_BRACKETS)
    if any(depth > MAX_NESTING for depth in accumulate(1 if mark in b"[{" else -1 for mark in brackets)):
        raise InvalidRequest(f"The request is nested deeper than the limit of {MAX_NESTING}; flatten it.")
    try:
        return msgspec.json.decode(raw)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise InvalidRequest(f"The request is not valid JSON: {error}.") from None


def convert_body(document: object, kind: type[_Body]) -> _Body:
    """Converts Python values to a body, with the same checks as `decode_body`."""
    _check_names(document, _type_info(kind), "the request")
    try:
        return msgspec.convert(document, kind)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, InvalidRequest):
            raise error.__cause__ from None
        raise InvalidRequest(f"The request is invalid: {error}.") from None


@cache
def _type_info(kind: type) -> msgspec.inspect.Type:
    return msgspec.inspect.type_info(kind)


def _check_names(value: object, kind: msgspec.inspect.Type, place: str) -> None:
    match kind:
        case msgspec.inspect.UnionType():
            for member in kind.types:
                _check_names(value, member, place)
        case msgspec.inspect.ListType() if isinstance(value, list):
            for item in value:
                _check_names(item, kind.item_type, place)
        case msgspec.inspect.DictType() if isinstance(value, dict):
            for key, item in value.items():
                _check_names(item, kind.value_type, repr(str(key)[:200]))
        case msgspec.inspect.LiteralType() if isinstance(value, str) and value not in kind.values:
            hint = suggest(value, map(str, kind.values))
            choices = ", ".join(map(repr, kind.values))
            raise InvalidRequest(f"Unknown value {value[:200]!r} for {place}, which takes {choices}.{hint}")
        case msgspec.inspect.StructType() if isinstance(value, dict):
            fields = {field.encode_name: field.type for field in kind.fields}
            for key, item in value.items():
                if key not in fields:
                    raise InvalidRequest(f"Unknown key {key[:200]!r} in {place}.{suggest(key, fields)}")
                if key == "query" and isinstance(item, str):
                    hint = "Parse the JSON first." if item.lstrip().startswith("{") else search_bar_hint(item)
                    raise InvalidRequest(f"'query' takes Query DSL as an object, not text. {hint}")
                _check_names(item, fields[key], repr(key))
