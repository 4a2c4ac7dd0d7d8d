"""One sandbox, as the server sees it."""

from __future__ import annotations

import mmap
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing, suppress
from typing import TypeVar

import pyarrow as pa

from flight_server.core.batches import Batches
from flight_server.core.cancellation import CancellationToken
from flight_server.operators.database import Allowance, Session
from flight_server.operators.sandbox.channel import Channel, Kind, Message
from flight_server.operators.sandbox.spill import SpillFolder
from shardflight.errors import ShardflightError

_T = TypeVar("_T")

# The rest of the environment holds the server's secrets.
_INHERITED = re.compile(r"PATH|HOME|LANG|TZ|TZDIR|PYTHON[A-Z0-9]+|(?:LD|DYLD|LC|PROJ)_\w+")
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1", "ARROW_DEFAULT_MEMORY_POOL": "system", "MALLOC_ARENA_MAX": "1"}


class Sandbox:
    """A child process with a DuckDB of its own. Its methods raise `Closed` once it has ended."""

    def __init__(self, memory_mib: int, folder: SpillFolder | None) -> None:
        inherited = {name: value for name, value in os.environ.items() if _INHERITED.fullmatch(name)}
        ours, theirs = socket.socketpair()
        arguments = [str(theirs.fileno()), str(memory_mib), str(folder.path) if folder else ""]
        with theirs:
            # Popen does not copy the server's memory, as a fork would, so the JVM is no hindrance.
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __package__, *arguments],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env={**inherited, **_ENVIRONMENT, "PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # a terminal's Ctrl-C is for the server
            )
        self._channel = Channel(ours)
        self.folder = folder
        # With one thread, the rows that the SQL of a batch picks are the same at every read.
        self.allowance = Allowance(1, memory_mib)
        self.is_ready = False  # for the next exchange
        self.failure: ShardflightError | None = None  # why it was killed
        self.cancellation = CancellationToken()
        self.wanted_at = time.monotonic()

    def await_start(self) -> None:
        self._receive()

    def call(self, function: Callable[[Session, str], _T], text: str, schemas: Mapping[str, pa.Schema]) -> _T:
        """Returns what a function of `introspection` says of the text, over empty tables."""
        self.is_ready = False
        self._channel.send(Kind.CALL, (function, text, dict(schemas)))
        result: _T = self._receive().value
        return result

    def query(
        self,
        sql: str,
        schemas: Mapping[str, pa.Schema],
        source: pa.Table | Callable[[str], Batches],
        most_bytes: int,
    ) -> Generator[pa.RecordBatch, None, pa.Schema]:
        """Yields a statement's rows, and returns its schema. `source` is the one table, or scans any."""
        self.is_ready = False
        query = sql, dict(schemas), most_bytes, self.allowance
        self._channel.send(Kind.QUERY, query, None if callable(source) else source)
        scans: dict[int, Batches] = {}
        with ExitStack() as stack:
            while (message := self._receive()).kind is not Kind.DONE:
                if message.rows is not None:
                    yield from message.rows.to_batches()
                    continue
                table, number = message.value
                if number not in scans:
                    scans[number] = stack.enter_context(closing(source(table)))
                self._feed(scans[number])
        return message.value

    def memory(self) -> int:
        """Returns its resident bytes without mapped files, or 0 where the system does not tell."""
        with suppress(OSError), open(f"/proc/{self._process.pid}/statm", "rb", buffering=0) as file:
            _, resident, shared, *_ = map(int, file.read(256).split())
            return (resident - shared) * mmap.PAGESIZE
        return 0

    def spilled(self) -> int:
        return self.folder.size() if self.folder and self.allowance.spill_mib else 0

    def is_alive(self) -> bool:
        return self.failure is None and self._process.poll() is None

    def kill(self, failure: ShardflightError) -> None:
        self.failure = self.failure or failure
        self._process.kill()

    def close(self) -> int:
        """Ends the process, and returns its status."""
        self._process.kill()
        self._channel.close()
        with self._process:
            return self._process.wait()

    def _feed(self, scan: Batches) -> None:
        try:
            batch = next(scan, None)
        except ShardflightError:
            # Letting the statement fail keeps the process for the next one.
            self._channel.send(Kind.FAILED)
            with suppress(ShardflightError):
                while (message := self._receive()).kind is not Kind.DONE:
                    if message.kind is Kind.NEXT:
                        self._channel.send(Kind.FAILED)
            raise
        if batch is None:
            self._channel.send(Kind.DONE)
        else:
            self._channel.send(Kind.ROWS, rows=pa.Table.from_batches([batch]))

    def _receive(self) -> Message:
        message = self._channel.receive()
        self.is_ready = message.kind in (Kind.DONE, Kind.FAILED)
        if message.kind is Kind.FAILED:
            raise message.value
        return message
