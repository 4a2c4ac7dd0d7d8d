"""SQL as the planner and the steps use it: under internal names, and with errors in the user's terms."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from functools import lru_cache, wraps
from typing import TypeVar

import pyarrow as pa
import pyarrow.compute as pc

from flight_server.operators.database import Database, Session, SqlError
from flight_server.operators.sandbox.spill import SpillSpace
from flight_server.operators.sql_cost import is_quick_to_parse
from flight_server.operators.sql_engine import SqlEngine

TABLE = "t"

_T = TypeVar("_T")
_REMEMBERED_BYTES = 32 << 10
_INTERNAL_NAME = re.compile(r'"?\bc(\d+)\b"?')
_OWN_NAME = b"shardflight:name"
_FAR_DATE = re.compile(r"Could not convert Timestamp\w* to Microsecond")

_engine = SqlEngine(memory_mib=2048, threads=2)


def configure_sql(memory_mib: int, threads: int, spill: SpillSpace) -> None:
    """Sets the limits of all SQL in this process. A server calls it once, before it serves."""
    global _engine
    spill.remove_abandoned()
    _engine = SqlEngine(memory_mib, threads, spill)


def sql_engine() -> SqlEngine:
    return _engine


def shared_database() -> Database:
    """The DuckDB in the server's process. Nothing bounds its sessions, so they must run no caller's SQL."""
    return _engine.database


def ask_parser(function: Callable[[Session, str], _T], sql: str) -> _T:
    """Returns what a function of `introspection` that only parses says of the text."""
    return _engine.ask(function, sql, {}, is_quick_to_parse(sql))


def ask_binder(function: Callable[[Session, str], _T], sql: str, tables: Mapping[str, pa.Schema]) -> _T:
    """Returns what a function of `introspection` says of a statement over tables of these schemas."""
    return _engine.ask(function, sql, tables, _engine.is_quick_to_bind(sql))


def remembered(
    bind: Callable[[str, Mapping[str, pa.Schema]], _T],
) -> Callable[[str, Mapping[str, pa.Schema]], _T]:
    """Caches what DuckDB says of a statement over tables of these schemas, which takes it milliseconds."""

    @lru_cache(maxsize=256)
    def known(sql: str, tables: tuple[tuple[str, bytes], ...]) -> _T:
        return bind(sql, {name: pa.ipc.read_schema(pa.py_buffer(schema)) for name, schema in tables})

    @wraps(bind)
    def bound(sql: str, tables: Mapping[str, pa.Schema]) -> _T:
        key = tuple((name, schema.serialize().to_pybytes()) for name, schema in tables.items())
        is_small = len(sql) + sum(len(schema) for _, schema in key) <= _REMEMBERED_BYTES
        return known(sql, key) if is_small else bind(sql, tables)

    return bound


def internal_name(position: int) -> str:
    """Returns the name that SQL has for a column, since DuckDB cannot tell names apart by case."""
    return f"c{position}"


def with_internal_names(schema: pa.Schema) -> pa.Schema:
    """Returns a schema whose columns have their internal names, and keep their own for `naming_far_date`."""
    return pa.schema(
        each.with_name(internal_name(position)).with_metadata({**(each.metadata or {}), _OWN_NAME: each.name})
        for position, each in enumerate(schema)
    )


def without_enums(field: pa.Field) -> pa.Field:
    """Returns a result's field with each ENUM as text, since the streams to clients carry no dictionaries."""
    kind = field.type
    if pa.types.is_dictionary(kind):
        return field.with_type(kind.value_type)
    if pa.types.is_struct(kind):
        return field.with_type(pa.struct([*map(without_enums, kind)]))
    if pa.types.is_map(kind):
        return field.with_type(pa.map_(without_enums(kind.key_field), without_enums(kind.item_field)))
    if pa.types.is_fixed_size_list(kind):
        return field.with_type(pa.list_(without_enums(kind.value_field), kind.list_size))
    return field.with_type(pa.list_(without_enums(kind.value_field))) if pa.types.is_list(kind) else field


def evaluate(sql: str, table: pa.Table, *, trusted: bool = False) -> pa.Table:
    """Returns the result of SQL that calls the table TABLE, and each column by `internal_name`.

    It keeps to the server's limits and heeds the current cancellation, unless it is `trusted`: the server's
    own text, with nothing of a caller's in it. An error calls each column by its own name.
    """
    names = table.column_names
    renamed = table.rename_columns([*map(internal_name, range(len(names)))])
    try:
        if not trusted:
            return _engine.query(sql, TABLE, renamed)
        with shared_database().session({TABLE: renamed}) as session:
            return session.sql(sql).to_arrow_table()
    except SqlError as error:
        raise naming_far_date(with_own_names(error, names), table) from None


def naming_far_date(error: SqlError, rows: pa.Table) -> SqlError:
    """Returns an error that names the field, if DuckDB failed on a date of these rows that it cannot hold."""
    if _FAR_DATE.search(str(error)) and (path := far_date_field(rows)) is not None:
        return far_date_error(path)
    return error


def far_date_error(path: str) -> SqlError:
    return SqlError(
        f"{path!r} holds a date beyond the 290,000 years from 1970 that DuckDB can compute with. "
        "Select it as it is, in a plain SELECT, or leave its rows out by a range of dates."
    )


def far_date_field(rows: pa.Table) -> str | None:
    """Returns the path of a field in which these rows have a date that DuckDB cannot hold."""
    for field, values in zip(rows.schema, rows.columns, strict=True):
        if "timestamp" in str(field.type):
            name = (field.metadata or {}).get(_OWN_NAME, b"").decode() or field.name
            if (path := _far_date_in(name, values)) is not None:
                return path
    return None


def _far_date_in(path: str, values: pa.ChunkedArray) -> str | None:
    if pa.types.is_list(values.type):
        return _far_date_in(path, pc.list_flatten(values))
    if pa.types.is_struct(values.type):
        members = zip(values.type, values.flatten(), strict=True)
        return next(filter(None, (_far_date_in(f"{path}.{m.name}", each) for m, each in members)), None)
    try:
        if pa.types.is_timestamp(values.type) and values.type.unit != "ns":
            values.cast(pa.timestamp("us", values.type.tz))
    except pa.ArrowInvalid:
        return path
    return None


def with_own_names(error: SqlError, names: list[str]) -> SqlError:
    def own(match: re.Match[str]) -> str:
        return f'"{names[int(match[1])]}"' if int(match[1]) < len(names) else match[0]

    return SqlError(_INTERNAL_NAME.sub(own, str(error)))
