"""The inside of a sandbox, which runs the server's SQL one statement at a time."""

from __future__ import annotations

import itertools
import re
import resource
import socket
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import pyarrow as pa

from flight_server.core.batches import BATCH_BYTES
from flight_server.operators.database import (
    VECTOR_ROWS,
    Allowance,
    Database,
    memory_exceeded,
    result_too_large,
)
from flight_server.operators.sandbox.channel import Channel, Closed, Kind, Message
from flight_server.operators.slicing import batches_of, empty_table, in_tables
from shardflight.errors import ShardflightError

# Allocators reserve more than they touch, and libraries that load late take some too.
_SLACK_BYTES = 128 << 20
_THREAD_SLACK_BYTES = 32 << 20


def serve(descriptor: int, memory_mib: int, spill_folder: str) -> None:
    """Returns when the server has gone."""
    database = Database(1, memory_mib, spill_folder)
    child = _Child(Channel(socket.socket(fileno=descriptor)), database, memory_mib)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(Closed):
        child.run()


def _cap_memory(size: int) -> None:
    """Has the kernel refuse any allocation that takes this process `size` beyond what it has now."""
    # Only Linux has the file, and a lower limit that the server was started under stays.
    with suppress(OSError, ValueError):
        [held] = re.findall(r"VmData:\s*(\d+)", Path("/proc/self/status").read_text())
        most = 1024 * int(held) + size + _SLACK_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (most, resource.getrlimit(resource.RLIMIT_DATA)[1]))


class _Child:
    def __init__(self, channel: Channel, database: Database, memory_mib: int) -> None:
        self._channel = channel
        self._database = database
        self._memory_mib = memory_mib
        self._lock = threading.Lock()  # DuckDB may ask for input from any thread
        self._scans = itertools.count()

    def run(self) -> None:
        self._channel.send(Kind.DONE)
        while True:
            try:
                self._channel.send(Kind.DONE, self._answer(self._channel.receive()))
            except ShardflightError as error:
                self._channel.send(Kind.FAILED, error)
            except MemoryError:
                self._channel.send(Kind.FAILED, memory_exceeded(self._memory_mib))

    def _answer(self, message: Message) -> object:
        # Planning and batches get less than a statement, so that a huge constant is refused at once.
        memory = self._memory_mib << 20
        if message.kind is Kind.CALL or message.rows is not None:
            memory = min(memory, memory // 8 + (0 if message.rows is None else 16 * message.rows.nbytes))
        allowance = Allowance(1, self._memory_mib) if message.kind is Kind.CALL else message.value[-1]
        _cap_memory(memory + (allowance.threads - 1) * _THREAD_SLACK_BYTES)
        self._database.allow(allowance)
        if message.kind is Kind.CALL:
            function, text, schemas = message.value
            with self._database.session(
                {name: empty_table(each) for name, each in schemas.items()}
            ) as session:
                return function(session, text)
        sql, schemas, most_bytes, _ = message.value
        tables = {
            name: _Input(self, name, each) if message.rows is None else message.rows
            for name, each in schemas.items()
        }
        with self._database.session(tables) as session:
            reader, held = session.sql(sql).to_arrow_reader(VECTOR_ROWS), 0
            for table in in_tables((batch for batch in reader), BATCH_BYTES // 2):
                whole = table.combine_chunks() if table.nbytes <= BATCH_BYTES else table
                for batch in batches_of(whole):
                    # The server holds all of the result over one table, but one batch of a stream's.
                    held = batch.nbytes + (0 if message.rows is None else held)
                    if held > most_bytes:
                        raise result_too_large(most_bytes)
                    with self._lock:
                        self._channel.send(Kind.ROWS, rows=pa.Table.from_batches([batch]))
            return reader.schema

    def scan(self, table: str) -> Iterator[pa.RecordBatch]:
        number = next(self._scans)
        while True:
            with self._lock:
                self._channel.send(Kind.NEXT, (table, number))
                reply = self._channel.receive()
            if reply.kind is Kind.FAILED:
                raise OSError("The input has failed.")  # the server knows why
            if reply.rows is None:
                return
            yield from reply.rows.to_batches()


class _Input:
    """A table whose batches come from the server, which DuckDB may scan any number of times."""

    def __init__(self, child: _Child, name: str, schema: pa.Schema) -> None:
        self._child = child
        self._name = name
        self._schema = schema

    def __arrow_c_schema__(self) -> object:
        return self._schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        reader = pa.RecordBatchReader.from_batches(self._schema, self._child.scan(self._name))
        return reader.__arrow_c_stream__(requested_schema)
