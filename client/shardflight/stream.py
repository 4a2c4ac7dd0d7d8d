"""Reads a ticket's rows exactly once, through broken connections and dead servers."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing

import msgspec
import pyarrow as pa
from pyarrow import flight

from shardflight.connection import Connection
from shardflight.errors import (
    FLIGHT_ERRORS,
    Cancelled,
    DataError,
    ShardflightError,
    SnapshotLost,
    TimedOut,
    Unavailable,
    is_transport_failure,
)
from shardflight.local_socket import LocalSocket
from shardflight.protocol.local_socket import LOCALITY_HEADER, locality
from shardflight.protocol.messages import COMPRESSION_HEADER, RESUME_HEADER, BatchMetadata

# Before each round of the locations that brings no rows.
_PAUSES = (0.0, 0.2, 1.0)
_RESTARTS = 2

_Chunk = tuple[pa.RecordBatch | None, BatchMetadata]


class Stream:
    """A resumable stream of one ticket's batches. One thread reads it, and any other may `close` it."""

    def __init__(self, connection: Connection, ticket: bytes, locations: Sequence[str]) -> None:
        self._connection = connection
        self._ticket = flight.Ticket(ticket)
        self._locations = locations
        self._rows = 0
        self._version: str | None = None
        self._call: _Call | None = None
        self._closed = False

    def close(self) -> None:
        self._closed = True
        if (call := self._call) is not None:
            call.cancel()

    def read_all(self, count: Callable[[int], None] = lambda rows: None) -> list[pa.RecordBatch]:
        """Returns all batches, and tells `count` of their rows. It starts over where it cannot resume."""
        restarts = 0
        while True:
            batches = []
            try:
                for batch in self.batches():
                    batches.append(batch)
                    count(batch.num_rows)
            except SnapshotLost:
                if not self._rows or restarts == _RESTARTS:
                    raise
                restarts += 1
                count(-self._rows)
            else:
                return batches

    def batches(self) -> Generator[pa.RecordBatch, None, None]:
        self._rows, self._version = 0, None
        self._connection.running.add(self)
        try:
            fruitless = 0
            while True:
                rows = self._rows
                failure = yield from self._try_each_location()
                if failure is None:
                    return
                fruitless = 0 if self._rows > rows else fruitless + 1
                if fruitless == len(_PAUSES) or (fruitless and not _may_pass(failure)):
                    raise failure
                time.sleep(_PAUSES[fruitless])
        finally:
            self._connection.running.discard(self)

    def _try_each_location(self) -> Generator[pa.RecordBatch, None, ShardflightError | None]:
        """Yields batches until the end, or until a call that brought rows breaks.

        Returns the last failure.
        """
        failure = None
        for uri in self._connection.route(self._locations):
            rows = self._rows
            self._call = call = _Call(self._connection, uri, self._ticket, self._resume_header())
            try:
                with closing(call):
                    if not self._closed:
                        yield from self._receive(call)
                if not self._closed:
                    return None
            except (ShardflightError, *FLIGHT_ERRORS) as error:
                failure = self._classify(error, call)
            if self._closed:
                raise Cancelled("The read was cancelled before its end.")
            if self._rows and self._version is None:
                raise SnapshotLost(f"A stream broke and cannot be resumed; read again. {failure}")
            if self._rows > rows:
                break
        return failure

    def _resume_header(self) -> list[tuple[bytes, bytes]]:
        return [(RESUME_HEADER.encode(), f"{self._version}:{self._rows}".encode())] if self._rows else []

    def _receive(self, call: _Call) -> Iterator[pa.RecordBatch]:
        checked = False
        for batch, metadata in call.chunks():
            if batch is None or not batch.num_rows:
                continue
            if not checked:
                version = metadata.snapshot
                if self._rows and version != self._version:
                    raise SnapshotLost("The data that a broken stream was reading is gone; read again.")
                self._version, checked = version, True
            self._rows += batch.num_rows
            yield batch

    def _classify(self, error: Exception, call: _Call) -> ShardflightError:
        """Returns a failure that another location may not share, and raises any other."""
        failure = self._connection.translate(error, call.uri)
        if failure is not error:
            failure.__cause__ = error
        if self._closed:
            return failure
        if call.stalled or (not call.opened and is_transport_failure(error)):
            self._connection.avoid(call.uri)
        if failure.is_final or isinstance(failure, DataError | SnapshotLost):
            raise failure
        # A refusal of the ticket itself may come from a stranger that lives at an advertised address.
        if (
            call.opened
            and not isinstance(failure, Unavailable | Cancelled)
            and not is_transport_failure(error)
        ):
            raise failure
        return failure


def _may_pass(failure: ShardflightError) -> bool:
    return isinstance(failure, Unavailable | Cancelled) and not isinstance(failure, TimedOut)


class _Call:
    """One DoGet that fails once the server has been silent too long.

    gRPC's deadline would cap the whole stream, and pyarrow cannot cancel a call that is still opening.
    So a second thread opens the call, and then watches it.
    """

    def __init__(
        self, connection: Connection, uri: str, ticket: flight.Ticket, headers: list[tuple[bytes, bytes]]
    ) -> None:
        self.uri = uri
        self.stalled = False
        self._connection = connection
        self._ticket = ticket
        self._locality = locality(uri)
        wishes = {LOCALITY_HEADER: self._locality, COMPRESSION_HEADER: connection.settings.compression}
        self._headers = headers + [(name.encode(), text.encode()) for name, text in wishes.items() if text]
        self._timeout = connection.settings.timeout
        self._reader: flight.FlightStreamReader | None = None
        self._socket: LocalSocket | None = None
        self._refusal: Exception | None = None
        self._waiting_since: float | None = None
        self._answered = threading.Event()
        self._ended = threading.Event()
        self._watcher = threading.Thread(target=self._open_and_watch, name="shardflight-watch", daemon=True)

    @property
    def opened(self) -> bool:
        return self._reader is not None

    def chunks(self) -> Iterator[_Chunk]:
        self._watcher.start()
        self.stalled = not self._answered.wait(self._timeout)
        if (reader := self._reader) is None or self.stalled:
            raise self._stall() if self.stalled else self._refusal or Cancelled("The read was cancelled.")
        arriving = self._arriving(reader)
        while True:
            self._waiting_since = time.monotonic()
            try:
                chunk = next(arriving)
            except StopIteration:
                return
            except FLIGHT_ERRORS:
                if self.stalled:
                    raise self._stall() from None
                raise
            self._waiting_since = None
            yield chunk

    def _arriving(self, reader: flight.FlightStreamReader) -> Iterator[_Chunk]:
        """Yields Flight's batches and those of a local socket. Only Flight tells how the stream has ended."""
        for batch, text in reader:
            metadata = msgspec.json.decode(text, type=BatchMetadata) if text else BatchMetadata()
            if metadata.socket and self._locality:
                self._socket = LocalSocket.connect(metadata.socket)
            yield batch, metadata
            if metadata.moved:
                if self._socket is None or self._ended.is_set():  # the watcher may have missed it
                    raise flight.FlightUnavailableError("its socket is not open")
                yield from ((batch, metadata) for batch in self._socket.batches())

    def cancel(self) -> None:
        self._ended.set()
        self._answered.set()

    def close(self) -> None:
        self.cancel()
        if self.opened and threading.current_thread() is not self._watcher:
            self._watcher.join()
        if self._socket is not None:
            self._socket.close()

    def _stall(self) -> TimedOut:
        return TimedOut(
            f"{self.uri} was silent for {self._timeout:g} s; if it is only slow, raise the timeout."
        )

    def _open_and_watch(self) -> None:
        try:
            options = self._connection.options(headers=self._headers)
            self._reader = reader = self._connection.channel(self.uri).do_get(self._ticket, options)
        except Exception as error:
            self._refusal = error
            return
        finally:
            self._answered.set()
        seconds = self._timeout
        while not self._ended.wait(seconds) and self._timeout is not None:
            since = self._waiting_since
            seconds = self._timeout if since is None else since + self._timeout - time.monotonic()
            if seconds <= 0:
                self.stalled = True
                break
        self._ended.set()
        reader.cancel()
        if self._socket is not None:
            self._socket.interrupt()
