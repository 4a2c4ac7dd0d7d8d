"""The embedded DuckDB, locked away from files, the network, extensions and its own settings."""

from __future__ import annotations

import re
import threading
from collections.abc import Hashable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import duckdb
import pyarrow as pa

from flight_server.operators.addresses import define_address_functions
from flight_server.operators.spatial.functions import MEMBERS, define_functions
from shardflight.errors import InvalidRequest, Unavailable

Session = duckdb.DuckDBPyConnection
Relation = duckdb.DuckDBPyRelation

# DuckDB evaluates expressions on this many rows at a time, and can be interrupted only between them.
VECTOR_ROWS = 2048

_LOCKED: dict[str, str | bool | int | float | list[str]] = {
    "autoinstall_known_extensions": False,
    "autoload_known_extensions": False,
    "python_enable_replacements": False,
}
# What a sandbox sets for each statement. The server enforces the real limits from outside.
_ADJUSTABLE = ["threads", "memory_limit", "max_temp_directory_size"]
# What follows a quote may be a value, such as a line of a log. A failed input quotes only its traceback.
_NO_MEMORY = re.compile(
    r"""[^'"]*(?:reading the stream .*)?"""
    r"(?:Out of Memory|bad_alloc|MemoryError|(?:m|re)alloc of size \d+ failed)",
    re.DOTALL,
)
_NO_SPILL = re.compile(r"""[^'"]*failed to offload data block""")
_NO_DISK = re.compile(r"""[^'"]*IO Error: """)
_OWN_ERROR = re.compile(r"^.*Python exception occurred while executing the UDF: \w+: ")
_SPATIAL_EXTENSION = re.compile(r"is not in the catalog, but it exists in the spatial extension\..*")
_NOT_HERE = "is not among the server's spatial functions; apply it to the result, as with GeoPandas."
_NO_GEOMETRY = re.compile(rf"Macro {MEMBERS}\(\) does not support the supplied arguments.*")
_MAKE_ONE = (
    "A spatial function takes a geo_point, a geo_shape or WKT. Map the field as one in a new index, or make "
    "a point of two numbers: ST_Point(lon, lat)."
)
# An error may quote a value, which may be as large as the memory allows.
_MESSAGE_LETTERS = 10_000
_MOST_PREPARED = 32


class SqlError(InvalidRequest):
    """DuckDB's refusal of a statement, or its failure on a value."""


class MemoryExceeded(InvalidRequest):
    """The refusal of SQL that needs too much memory. It is no SqlError, after which planning tries on."""


class ResultTooLarge(MemoryExceeded):
    """The refusal of a result that may fit if the same SQL is given fewer rows."""


class Allowance(NamedTuple):
    """What DuckDB may use for a statement. It spills the state that does not fit in `memory_mib`."""

    threads: int
    memory_mib: int
    spill_mib: int = 0


class _Prepared(NamedTuple):
    session: Session
    relation: Relation
    tables: dict[str, Unfiltered]


def spill_exceeded(spill_mib: int) -> MemoryExceeded:
    return MemoryExceeded(
        f"The SQL needs more disk than the server's --sql-spill of {spill_mib:,} MiB gives it; narrow it, or "
        "raise that or --sql-memory."
    )


def memory_exceeded(memory_mib: int) -> MemoryExceeded:
    return MemoryExceeded(
        f"The SQL needs more memory than the server's --sql-memory of {memory_mib:,} MiB gives it; narrow "
        "it, or raise that."
    )


def result_too_large(most_bytes: int) -> ResultTooLarge:
    return ResultTooLarge(
        f"The SQL makes a row or a value of more than {most_bytes >> 20:,} MiB; narrow it, or raise the "
        "server's --sql-memory, of which one may take a 32nd."
    )


class Database:
    """A DuckDB instance with the server's functions. `memory_mib` bounds its hash tables and sorts only.

    DuckDB exempts `spill_folder` from its lock on files, so that must hold nothing of another statement's.
    """

    def __init__(self, threads: int, memory_mib: int, spill_folder: str | None = None) -> None:
        self._memory_mib = memory_mib
        self._allowance = Allowance(threads, memory_mib)
        self._lock = threading.Lock()
        self._idle: dict[Hashable, _Prepared] = {}
        self._database = duckdb.connect(
            config={"temp_directory": spill_folder or "", **_LOCKED, **_settings(self._allowance)}
        )
        if spill_folder is not None:
            self._database.execute(f"SET allowed_configs = {_ADJUSTABLE}")
            # So that what it has spilled goes back to the system, and to other statements.
            self._database.execute("SET allocator_bulk_deallocation_flush_threshold = '32MiB'")
        # Only now, since DuckDB takes no temp_directory after it.
        self._database.execute("SET enable_external_access = false")
        define_functions(self._database)
        define_address_functions(self._database)
        self._database.execute("SET GLOBAL TimeZone = 'UTC'; SET lock_configuration = true")

    def allow(self, allowance: Allowance) -> None:
        """Changes what a database with a `spill_folder` may use."""
        with self._lock, self._database.cursor() as cursor:
            changes = _settings(allowance).items() - _settings(self._allowance).items()
            for name, value in sorted(changes):
                cursor.execute(f"SET {name} = '{value}'")
            self._allowance = allowance

    @contextmanager
    def session(self, tables: Mapping[str, object]) -> Iterator[Session]:
        """A connection that sees these Arrow tables or streams, and nothing else."""
        with self._translating(), self._cursor() as cursor:
            for name, table in tables.items():
                cursor.register(name, Unfiltered(table) if isinstance(table, pa.Table) else table)
            yield cursor

    @contextmanager
    def prepared(self, sql: str, tables: Mapping[str, pa.Table]) -> Iterator[tuple[Session, Relation]]:
        """A statement over these tables. Preparing takes as long as running a small one, so it is kept."""
        key = sql, *((name, table.schema.serialize().to_pybytes()) for name, table in tables.items())
        with self._lock:
            kept = self._idle.pop(key, None)
        with self._translating(), ExitStack() as unless_kept:
            cursor = unless_kept.enter_context(kept.session if kept else self._cursor())
            holders = kept.tables if kept else {name: Unfiltered(table) for name, table in tables.items()}
            for name, holder in holders.items():
                holder.table = tables[name]
                if kept is None:
                    cursor.register(name, holder)
            kept = kept or _Prepared(cursor, cursor.sql(sql), holders)
            yield cursor, kept.relation
            for holder in holders.values():
                holder.table = pa.Table.from_batches([], holder.table.schema)
            with self._lock:
                if self._idle.setdefault(key, kept) is kept:
                    unless_kept.pop_all()
                if len(self._idle) > _MOST_PREPARED:
                    unless_kept.enter_context(self._idle.pop(next(iter(self._idle))).session)

    def _cursor(self) -> Session:
        with self._lock:
            return self._database.cursor()

    @contextmanager
    def _translating(self) -> Iterator[None]:
        try:
            yield
        except MemoryError:
            raise memory_exceeded(self._memory_mib) from None
        except UnicodeDecodeError as error:  # DuckDB's message quotes half a character
            raise SqlError(error.object[:_MESSAGE_LETTERS].decode(errors="replace")) from None
        except (duckdb.Error, OSError) as error:  # a streamed result fails with pyarrow's OSError
            message = str(error)[:_MESSAGE_LETTERS]
            if self._allowance.spill_mib and _NO_SPILL.match(message):
                raise spill_exceeded(self._allowance.spill_mib) from None
            if self._allowance.spill_mib and _NO_DISK.match(message):
                raise Unavailable(
                    f"The SQL could not spill to the server's --state-dir ({message.rpartition(': ')[2]}); "
                    "make room there, or raise --sql-memory."
                ) from None
            if _NO_MEMORY.match(message):
                raise memory_exceeded(self._memory_mib) from None
            message = _OWN_ERROR.sub("", message).partition("\nLINE ")[0].partition("\n\nAt:\n")[0]
            message = _SPATIAL_EXTENSION.sub(_NOT_HERE, " ".join(message.split()))
            raise SqlError(_NO_GEOMETRY.sub(_MAKE_ONE, message)) from None


def _settings(allowance: Allowance) -> dict[str, str]:
    values = str(allowance.threads), f"{allowance.memory_mib}MiB", f"{allowance.spill_mib}MiB"
    return dict(zip(_ADJUSTABLE, values, strict=True))


class Unfiltered:
    """A table that DuckDB filters itself. It would leave a pyarrow table to pyarrow's other comparisons."""

    def __init__(self, table: pa.Table) -> None:
        self.table = table

    def __arrow_c_schema__(self) -> object:
        return self.table.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.table.__arrow_c_stream__(requested_schema)
