"""The embedded DuckDB, locked away from files, the network, extensions and its own settings."""

from __future__ import annotations

import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, lru_cache, wraps
from typing import TypeVar

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.operators.addresses import define_address_functions
from flight_server.operators.spatial.functions import MEMBERS, define_functions
from shardflight.errors import InvalidRequest

TABLE = "t"

_T = TypeVar("_T")
_REMEMBERED_BYTES = 32 << 10
_LOCKED: dict[str, str | bool | int | float | list[str]] = {
    "enable_external_access": False,
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
    "temp_directory": "",
}
_INTERNAL_NAME = re.compile(r'"?\bc(\d+)\b"?')
_OWN_ERROR = re.compile(r"^.*Python exception occurred while executing the UDF: \w+: ")
_SPATIAL_EXTENSION = re.compile(r"is not in the catalog, but it exists in the spatial extension\..*")
_OWN_NAME = b"shardflight:name"
_FAR_DATE = re.compile(r"Could not convert Timestamp\w* to Microsecond")
_NOT_HERE = "is not among the server's spatial functions; apply it to the result, as with GeoPandas."
_NO_GEOMETRY = re.compile(rf"Macro {MEMBERS}\(\) does not support the supplied arguments.*")
_MAKE_ONE = (
    "A spatial function takes a geo_point, a geo_shape or WKT. Map the field as one in a new index, or make "
    "a point of two numbers: ST_Point(lon, lat)."
)


class SqlError(InvalidRequest):
    """DuckDB refused a statement, or failed on a value."""


class Database:
    def __init__(self, threads: int, memory_mib: int) -> None:
        self._memory_mib = memory_mib
        self._lock = threading.Lock()
        self._database = duckdb.connect(
            config={**_LOCKED, "threads": threads, "memory_limit": f"{memory_mib}MiB"}
        )
        define_functions(self._database)
        define_address_functions(self._database)
        self._database.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")

    @contextmanager
    def session(self, tables: Mapping[str, object]) -> Iterator[duckdb.DuckDBPyConnection]:
        """A connection that sees these Arrow tables or streams, and nothing else."""
        with self._lock:
            cursor = self._database.cursor()
        try:
            with cursor:
                for name, table in tables.items():
                    cursor.register(name, Unfiltered(table) if isinstance(table, pa.Table) else table)
                yield cursor
        except (duckdb.Error, OSError) as error:  # a streamed result fails with pyarrow's OSError
            if "Out of Memory" in str(error):
                raise SqlError(
                    f"The SQL needs more than its {self._memory_mib:,} MiB of memory; narrow it, or raise "
                    "the server's --sql-memory."
                ) from None
            message = _OWN_ERROR.sub("", str(error)).partition("\nLINE ")[0].partition("\n\nAt:\n")[0]
            message = _SPATIAL_EXTENSION.sub(_NOT_HERE, " ".join(message.split()))
            raise SqlError(_NO_GEOMETRY.sub(_MAKE_ONE, message)) from None

    def query(self, sql: str, table: pa.Table) -> pa.Table:
        """`sql` calls the table TABLE."""
        with self.session({TABLE: table}) as session:
            return session.sql(sql).to_arrow_table()


class Unfiltered:
    """Given a pyarrow table, DuckDB would leave its filters to pyarrow, whose comparisons differ."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def __arrow_c_schema__(self) -> object:
        return self._table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._table.__arrow_c_stream__(requested_schema)


@cache
def shared_database() -> Database:
    """For work on one batch at a time, which runs in the calling thread."""
    return Database(threads=1, memory_mib=1024)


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
    """DuckDB ignores the case of names, and fields may differ by case alone."""
    return f"c{position}"


def with_internal_names(schema: pa.Schema) -> pa.Schema:
    """Returns a schema whose columns have their internal names, and keep their own for `naming_far_date`."""
    return pa.schema(
        each.with_name(internal_name(position)).with_metadata({**(each.metadata or {}), _OWN_NAME: each.name})
        for position, each in enumerate(schema)
    )


def evaluate(sql: str, table: pa.Table) -> pa.Table:
    """`sql` calls each column by `internal_name`; an error calls it by its own."""
    names = table.column_names
    try:
        return shared_database().query(sql, table.rename_columns([*map(internal_name, range(len(names)))]))
    except SqlError as error:
        raise naming_far_date(with_own_names(error, names), table) from None


def naming_far_date(error: SqlError, rows: pa.Table) -> SqlError:
    """Returns an error that names the field, if DuckDB failed on a date of these rows that it cannot hold."""
    if _FAR_DATE.search(str(error)):
        for field, values in zip(rows.schema, rows.columns, strict=True):
            name = (field.metadata or {}).get(_OWN_NAME, b"").decode() or field.name
            if (path := _far_date_in(name, values)) is not None:
                return SqlError(
                    f"{path!r} holds a date beyond the 290,000 years from 1970 that DuckDB can compute with. "
                    "Select it as it is, in a plain SELECT, or leave its rows out by a range of dates."
                )
    return error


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
