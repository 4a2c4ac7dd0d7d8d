"""Runs SQL where it cannot harm the server: in its process if the cost is bounded, else in a sandbox.

DuckDB's own limit on memory covers neither text nor results, and it cannot interrupt one long call.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import lru_cache
from typing import TypeVar

import msgspec
import pyarrow as pa

from flight_server.core.batches import Batches
from flight_server.core.cancellation import CancellationToken, cancellation_scope, current_cancellation
from flight_server.core.workers import Workers
from flight_server.operators.database import (
    VECTOR_ROWS,
    Database,
    MemoryExceeded,
    Session,
    SqlError,
    result_too_large,
)
from flight_server.operators.introspection import syntax_tree
from flight_server.operators.sandbox.pool import Crowded, SandboxPool
from flight_server.operators.sandbox.spill import SpillSpace
from flight_server.operators.slicing import batches_of, empty_table, first_bytes, resumed
from flight_server.operators.sql_cost import Cost, cost_of, is_quick_to_parse

_T = TypeVar("_T")

# What the server's own DuckDB may take for each worker: in hash tables, and in a result.
_THREAD_MIB = 128
_LOCAL_RESULT_BYTES = 64 << 20
# A statement with no more input than this may run in the server's process, once it has all of it.
_LOCAL_INPUT_BYTES = 32 << 20
# SQL that keeps a worker for this long is interrupted, and for a while goes straight to a sandbox.
_LOCAL_SECONDS = 1.0
_SLOW_FOR_SECONDS = 60


class SqlEngine:
    """The SQL of one server. `memory_mib` is --sql-memory."""

    def __init__(self, memory_mib: int, threads: int, spill: SpillSpace | None = None) -> None:
        self.sandboxes = SandboxPool(memory_mib, threads, spill)
        self._result_bytes = max(4 << 20, (memory_mib << 20) // 32)
        self._threads = threads
        self._lock = threading.Lock()
        self._database: Database | None = None
        self._watchdog = _Watchdog()
        self._slow_until: dict[str, float] = {}
        self._known_cost = lru_cache(maxsize=256)(self._new_cost)

    @property
    def database(self) -> Database:
        """The DuckDB in the server's process, which runs in the calling thread."""
        with self._lock:
            self._database = self._database or Database(1, _THREAD_MIB * self._threads)
            return self._database

    def ask(
        self,
        function: Callable[[Session, str], _T],
        text: str,
        schemas: Mapping[str, pa.Schema],
        is_bounded: bool,
    ) -> _T:
        """Returns what a function of `introspection` says of the text, over empty tables."""
        current_cancellation().check()
        if is_bounded:
            tables = {name: empty_table(schema) for name, schema in schemas.items()}
            with suppress(MemoryExceeded), self.database.session(tables) as session:
                return function(session, text)
        with self.sandboxes.for_call(text) as sandbox:
            return sandbox.call(function, text, schemas)

    def is_quick_to_bind(self, sql: str) -> bool:
        """Whether a statement's constants, which binding computes, are small."""
        cost = self._cost(sql)
        return cost is not None and cost.affordable_rows(pa.table({}), _LOCAL_RESULT_BYTES) is not None

    def query(self, sql: str, name: str, table: pa.Table) -> pa.Table:
        """Returns the whole result of a statement over one table."""
        if (result := self._locally(sql, {name: table})) is not None:
            if result.nbytes > self._result_bytes:
                raise result_too_large(self._result_bytes)
            return result
        with self.sandboxes.for_call(sql) as sandbox:
            batches, held = sandbox.query(sql, {name: table.schema}, table, self._result_bytes), []
            try:
                while True:
                    held.append(next(batches))
            except StopIteration as end:
                return pa.Table.from_batches(held, end.value)

    def statement(
        self,
        sql: str,
        schemas: Mapping[str, pa.Schema],
        scan: Callable[[str], Batches],
        workers: Workers,
        cancellation: CancellationToken,
    ) -> Batches:
        """Yields the rows of a statement over streams. `scan` reads the table of a name from its start."""
        cost = self._cost(sql)
        name = next(iter(schemas), None)
        begun: list[Batches] = []
        try:
            if cost is not None and (name is None or (len(schemas) == 1 and cost.is_blocking)):
                tables, is_whole = {}, True
                if name is not None:
                    begun.append(rest := scan(name))
                    held, is_whole = first_bytes(rest, _LOCAL_INPUT_BYTES)
                    begun.append(resumed(held, rest))
                    tables[name] = pa.Table.from_batches(held, schemas[name])
                with cancellation_scope(cancellation):
                    result = workers.run(self._locally, sql, tables) if is_whole else None
                tables.clear()
                if result is not None:
                    yield from batches_of(result)
                    return
            unread = begun[1:]
            yield from self._sandboxed(
                sql, schemas, lambda table: unread.pop() if unread else scan(table), cancellation
            )
        finally:
            for each in begun:
                each.close()

    def _sandboxed(
        self,
        sql: str,
        schemas: Mapping[str, pa.Schema],
        scan: Callable[[str], Batches],
        cancellation: CancellationToken,
    ) -> Batches:
        """Starts again with less memory if other statements crowd it out before its first row."""
        most_mib, has_begun = None, False
        while True:
            try:
                with (
                    self.sandboxes.for_statement(cancellation, most_mib) as sandbox,
                    closing(sandbox.query(sql, schemas, scan, self._result_bytes)) as batches,
                ):
                    for batch in batches:
                        has_begun = True
                        yield batch
                return
            except Crowded as error:
                if has_begun:
                    raise
                most_mib = error.most_mib

    def _locally(self, sql: str, tables: Mapping[str, pa.Table]) -> pa.Table | None:
        """Returns the result over one table or none, or None if it takes a sandbox."""
        cancellation = current_cancellation()
        cancellation.check()
        table = next(iter(tables.values()), pa.table({}))
        if (cost := self._cost(sql)) is None or time.monotonic() < self._slow_until.get(sql, 0):
            return None
        if not (most_rows := cost.affordable_rows(table, _LOCAL_RESULT_BYTES)):
            return None
        rows, began = max(1, table.num_rows) * cost.fanout, time.monotonic()
        try:
            with (
                self.database.prepared(sql, tables) as (session, relation),
                self._watchdog.watching(session, rows),
            ):
                # An aggregate mostly gives far fewer rows than it might.
                result = (relation if rows <= most_rows else relation.limit(most_rows + 1)).to_arrow_table()
        except MemoryExceeded:
            return None  # all workers share that memory, so this SQL need not be to blame
        except SqlError:
            cancellation.check()
            if (now := time.monotonic()) < began + _LOCAL_SECONDS or rows <= VECTOR_ROWS:
                raise
            still_slow = {text: end for text, end in self._slow_until.items() if end > now}
            self._slow_until = {**still_slow, sql: now + _SLOW_FOR_SECONDS}
            return None
        return result if result.num_rows <= most_rows else None

    def _cost(self, sql: str) -> Cost | None:
        return self._known_cost(sql) if is_quick_to_parse(sql) else None

    def _new_cost(self, sql: str) -> Cost | None:
        with suppress(SqlError, MemoryExceeded, RecursionError), self.database.session({}) as session:
            return cost_of(msgspec.json.decode(syntax_tree(session, sql)))
        return None


class _Watchdog:
    """Interrupts the sessions that have run for too long."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._deadlines: dict[int, tuple[Session, float]] = {}
        self._is_running = False

    @contextmanager
    def watching(self, session: Session, rows: int) -> Iterator[None]:
        with self._lock:
            if rows > VECTOR_ROWS:
                self._deadlines[id(session)] = session, time.monotonic() + _LOCAL_SECONDS
                if not self._is_running:
                    self._is_running = True
                    threading.Thread(target=self._run, name="sql-watch", daemon=True).start()
        try:
            yield
        finally:
            with self._lock:
                self._deadlines.pop(id(session), None)

    def _run(self) -> None:
        while True:
            time.sleep(_LOCAL_SECONDS / 5)
            with self._lock:
                for session, deadline in self._deadlines.values():
                    if time.monotonic() > deadline:
                        session.interrupt()
