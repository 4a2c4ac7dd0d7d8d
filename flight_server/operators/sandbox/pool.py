"""The sandboxes of a server: started when they are needed, and bounded in number and in total memory."""

from __future__ import annotations

import logging
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from flight_server.core.cancellation import CancellationToken, current_cancellation
from flight_server.core.workers import off_duty
from flight_server.operators.database import (
    Allowance,
    MemoryExceeded,
    ResultTooLarge,
    memory_exceeded,
    spill_exceeded,
)
from flight_server.operators.sandbox.channel import Closed
from flight_server.operators.sandbox.process import Sandbox
from flight_server.operators.sandbox.spill import SpillSpace
from shardflight.errors import Cancelled, Unavailable

STATEMENT_WAIT_SECONDS = 30.0

# Each sandbox can count on this much. An idle one takes about 50 MiB.
_SHARE_MIB = 128
# DuckDB spills at this share of the memory. It does not count all: a sort takes 1.6 times its limit.
_COUNTED_SHARE = 0.5
# With less for each thread, DuckDB's partitions of a large state do not fit.
_THREAD_MIB = 256
_WATCH_SECONDS = 0.01
_IDLE_SECONDS = 300
# Most cancelled calls are short, as under a limit, and it is cheaper to await them than to start anew.
_GRACE_SECONDS = 0.25

_log = logging.getLogger(__name__)


class Crowded(MemoryExceeded):
    """The end of a statement that may fit beside the other large ones, if it starts again with `most_mib`."""

    most_mib: int


class SandboxPool:
    """Lends sandboxes, and kills the largest whenever together they take more than `memory_mib` and 128.

    A statement keeps its sandbox while it waits for peers and for its client. A call, which is the SQL of a
    batch or of planning, waits for nobody. Statements leave some sandboxes to calls, so they cannot deadlock.
    A statement's state that does not fit in memory goes to `spill`.
    """

    def __init__(self, memory_mib: int, threads: int, spill: SpillSpace | None) -> None:
        self._memory_mib = memory_mib
        self._spill = spill if spill is not None and spill.most_mib else None
        self._threads = threads
        self._most = max(2, 1 + memory_mib // _SHARE_MIB)
        self._unreserved = self._most - max(1, self._most // 4)
        self._most_alike = min(threads, self._most // 2)
        self._changed = threading.Condition()
        self._idle: list[Sandbox] = []
        self._busy: set[Sandbox] = set()
        self._users = Counter[str | None]()
        self._is_starting = False
        self._failed_starts = 0
        self._is_watching = False
        self._in_use = threading.Event()

    @contextmanager
    def for_call(self, sql: str) -> Iterator[Sandbox]:
        """A sandbox for one call. The streams of a request have the same `sql`, and take only its share."""
        with off_duty(), self._lent(sql, current_cancellation()) as sandbox:
            yield sandbox

    @contextmanager
    def for_statement(
        self, cancellation: CancellationToken, most_mib: int | None = None
    ) -> Iterator[Sandbox]:
        """A sandbox for one statement, which spills what passes `most_mib` or its share of what is free."""
        with self._lent(None, cancellation) as sandbox:
            sandbox.allowance = self._allowance(sandbox, most_mib or self._memory_mib)
            if sandbox.folder is not None:
                sandbox.folder.claim()
            yield sandbox

    def memory(self) -> int:
        """Returns the bytes that all sandboxes take now."""
        with self._changed:
            sandboxes = [*self._idle, *self._busy]
        return sum(each.memory() for each in sandboxes)

    def _allowance(self, sandbox: Sandbox, most_mib: int) -> Allowance:
        with self._changed:
            others = self._busy - {sandbox}
        free_mib = self._memory_mib - (sum(each.memory() for each in others) >> 20)
        free_mib = max(min(free_mib, most_mib), min(self._memory_mib, _SHARE_MIB))
        threads = max(1, min(self._threads, free_mib // _THREAD_MIB))
        if self._spill is None:
            return Allowance(threads, self._memory_mib)
        return Allowance(threads, int(free_mib * _COUNTED_SHARE), self._spill.most_mib)

    @contextmanager
    def _lent(self, user: str | None, cancellation: CancellationToken) -> Iterator[Sandbox]:
        sandbox = self._take(user, cancellation)
        try:
            yield sandbox
        except Closed:
            cancellation.check()
            # Not every library survives a refused allocation.
            raise sandbox.failure or MemoryExceeded(
                f"The process that ran the SQL ended with status {sandbox.close()}, most likely for lack of "
                "memory; narrow the SQL, or raise the server's --sql-memory."
            ) from None
        except MemoryExceeded as error:
            # A refused allocation may have come in the middle of a message.
            sandbox.is_ready &= isinstance(error, ResultTooLarge)
            raise
        finally:
            self._give_back(sandbox, user)

    def _take(self, user: str | None, cancellation: CancellationToken) -> Sandbox:
        deadline = time.monotonic() + STATEMENT_WAIT_SECONDS
        with self._changed:
            failed_starts = self._failed_starts
            while True:
                cancellation.check()
                while self._idle and not self._idle[-1].is_alive():
                    self._idle.pop().close()
                is_admitted = self._admits(user)
                if is_admitted and self._idle:
                    break
                if is_admitted and failed_starts != self._failed_starts:
                    raise Unavailable("The server could not start a process for SQL; its log has the cause.")
                if user is None and time.monotonic() > deadline:
                    raise Unavailable(
                        f"This server is running as much SQL as its --sql-memory of {self._memory_mib:,} MiB "
                        "allows. Try again later, and read or close the results that are open."
                    )
                # One at a time: a start takes as long as hundreds of calls, so one may come free first.
                if is_admitted and not self._is_starting and len(self._busy) < self._most:
                    self._is_starting = True
                    threading.Thread(target=self._start, name="sandbox-start", daemon=True).start()
                self._changed.wait(0.1)
            sandbox = self._idle.pop()
            sandbox.cancellation, sandbox.wanted_at = cancellation, time.monotonic()
            self._busy.add(sandbox)
            self._users[user] += 1
            self._in_use.set()
            return sandbox

    def _admits(self, user: str | None) -> bool:
        held = self._users[user]
        if user is None:
            return held < self._unreserved
        return not held or (held < self._most_alike and len(self._busy) < self._unreserved)

    def _give_back(self, sandbox: Sandbox, user: str | None) -> None:
        # Allocators keep what a large statement has freed, and only a new process is sure to be small.
        is_kept = sandbox.is_ready and sandbox.memory() <= _SHARE_MIB << 20 and not sandbox.spilled()
        sandbox.allowance = Allowance(1, self._memory_mib)
        if not is_kept:
            sandbox.close()
        if user is None and sandbox.folder is not None:
            sandbox.folder.remove()
        with self._changed:
            self._busy.remove(sandbox)
            self._users -= Counter([user])
            if is_kept:
                sandbox.wanted_at = time.monotonic()
                self._idle.append(sandbox)
            self._changed.notify_all()

    def _start(self) -> None:
        sandbox = None
        try:
            sandbox = Sandbox(self._memory_mib, self._spill.new_folder() if self._spill else None)
            sandbox.await_start()
        except Exception:
            _log.exception("A sandbox did not start (status %s)", sandbox and sandbox.close())
            sandbox = None
        with self._changed:
            self._is_starting = False
            self._failed_starts += sandbox is None
            self._idle += filter(None, [sandbox])
            self._changed.notify_all()
            if not self._is_watching:
                self._is_watching = True
                threading.Thread(target=self._watch, name="sandbox-watch", daemon=True).start()

    def _watch(self) -> None:
        while True:
            self._in_use.wait(1)
            time.sleep(_WATCH_SECONDS)
            with self._changed:
                if not self._busy:
                    self._in_use.clear()
                sandboxes = [*self._idle, *self._busy]
            sizes = {each: each.memory() for each in sandboxes if each.failure is None}
            spilled = {each: each.spilled() for each in sizes}
            with self._changed:
                self._enforce(sizes)
                self._enforce_disk(spilled)

    def _enforce_disk(self, spilled: dict[Sandbox, int]) -> None:
        busy = self._busy & spilled.keys()
        if self._spill is not None and sum(spilled[each] for each in busy) > self._spill.most_mib << 20:
            max(busy, key=spilled.__getitem__).kill(spill_exceeded(self._spill.most_mib))

    def _excess(self, sandbox: Sandbox, sizes: dict[Sandbox, int]) -> MemoryExceeded:
        """Returns why a sandbox is killed. DuckDB cannot give up the memory that a statement already has."""
        error, half = (
            memory_exceeded(self._memory_mib),
            int(sandbox.allowance.memory_mib / _COUNTED_SHARE / 2),
        )
        others = sum(size for each, size in sizes.items() if each is not sandbox)
        if sandbox.allowance.spill_mib and half > _SHARE_MIB // 2 and others > _SHARE_MIB << 20:
            error = Crowded(*error.args)
            error.most_mib = half
        return error

    def _enforce(self, sizes: dict[Sandbox, int]) -> None:
        now = time.monotonic()
        excess = sum(sizes.values()) - ((self._memory_mib + _SHARE_MIB) << 20)
        while self._idle and (excess > 0 or now > self._idle[0].wanted_at + _IDLE_SECONDS):
            excess -= sizes.get(self._idle[0], 0)
            self._idle.pop(0).close()
        for sandbox in sorted(self._busy & sizes.keys(), key=sizes.__getitem__, reverse=True):
            if excess > 0:
                sandbox.kill(self._excess(sandbox, sizes))
                excess -= sizes[sandbox]
            elif not sandbox.cancellation.is_cancelled:
                sandbox.wanted_at = now
            elif now > sandbox.wanted_at + _GRACE_SECONDS:
                sandbox.kill(Cancelled("The SQL was cancelled."))
