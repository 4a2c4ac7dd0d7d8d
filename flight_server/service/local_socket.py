"""Sends a stream's rows through a Unix socket, to a reader on this host that has asked for one."""

from __future__ import annotations

import hmac
import secrets
import socket
from collections.abc import Generator
from contextlib import closing, suppress

import pyarrow as pa
from msgspec import UNSET, UnsetType
from msgspec.structs import replace

from flight_server.core.batches import Batches
from flight_server.telemetry import metrics
from shardflight.errors import Unavailable, to_flight
from shardflight.protocol.local_socket import socket_address
from shardflight.protocol.messages import BatchMetadata, SocketOffer

Chunks = Generator[tuple[pa.RecordBatch, BatchMetadata], None, None]

# The reader is waited for once, since gRPC would take several batches before it has seen the offer.
_ACCEPT_SECONDS = 0.02
_KEY_SECONDS = 0.5
_SEND_BUFFER_BYTES = 512 << 10
_MOST_PIECES = 1024  # that one call of sendmsg takes


def through_flight(batches: Batches, metadata: BatchMetadata) -> Chunks:
    with closing(batches):
        for batch in batches:
            yield batch, metadata


def through_socket(batches: Batches, metadata: BatchMetadata) -> Chunks:
    """Yields what Flight must send: an offer of a socket, and the batches until the reader has taken it."""
    with closing(batches), closing(_Listener()) as listener:
        for number, batch in enumerate(batches):
            if not number:
                yield batch, replace(metadata, socket=listener.open())
            elif (reader := listener.accept(_ACCEPT_SECONDS if number == 1 else 0)) is None:
                yield batch, metadata
            else:
                with reader:
                    yield batch.slice(0, 0), replace(metadata, moved=True)
                    held = [batch]
                    del batch
                    _send(reader, held, batches)
                return


class _Listener:
    """A socket for one reader. Any user of the host can connect, so the reader proves itself by a key."""

    def __init__(self) -> None:
        self._offer = SocketOffer(secrets.token_hex(16), secrets.token_hex(32))
        self._socket: socket.socket | None = None

    def open(self) -> SocketOffer | UnsetType:
        """Returns no offer where the system allows no such socket."""
        try:
            self._socket = socket.socket(socket.AF_UNIX)
            self._socket.bind(socket_address(self._offer.name))
            self._socket.listen(1)
        except OSError:
            self.close()
            return UNSET
        return self._offer

    def accept(self, seconds: float) -> socket.socket | None:
        """Returns the reader's connection. The first to connect ends the offer, whoever that is."""
        if self._socket is None:
            return None
        try:
            self._socket.settimeout(seconds)
            connection, _ = self._socket.accept()
        except OSError:
            return None
        # The name is held until the key is judged. Whoever took it over could otherwise relay the key.
        with closing(self), suppress(OSError):
            connection.settimeout(_KEY_SECONDS)
            if hmac.compare_digest(connection.recv(1024), self._offer.key.encode()):
                connection.settimeout(None)
                return connection
        connection.close()
        return None

    def close(self) -> None:
        if self._socket is not None:
            self._socket.close()
            self._socket = None


class _Gatherer:
    """A file that sends what was written, uncopied, in one system call. Each call gives up the GIL."""

    closed = False

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._pieces: list[bytes | memoryview] = []
        self.write = self._pieces.append

    def flush(self) -> None:
        pieces = self._pieces
        while pieces:
            sent, whole = self._connection.sendmsg(pieces[:_MOST_PIECES], (), socket.MSG_NOSIGNAL), 0
            while whole < len(pieces) and sent >= (size := len(pieces[whole])):
                sent, whole = sent - size, whole + 1
            del pieces[:whole]
            if sent:
                pieces[0] = memoryview(pieces[0])[sent:]

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._pieces.clear()


def _send(reader: socket.socket, first: list[pa.RecordBatch], rest: Batches) -> None:
    """Writes an Arrow IPC stream. It ends properly after a failure too, which Flight then reports."""
    try:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SEND_BUFFER_BYTES)
        with (
            closing(_Gatherer(reader)) as file,
            pa.ipc.new_stream(pa.PythonFile(file, "w"), first[0].schema) as writer,
        ):
            batch = first.pop()
            while batch is not None:
                writer.write_batch(batch)
                file.flush()
                metrics.SOCKET_ROWS.inc(batch.num_rows)
                batch = next(rest, None)
    except OSError as error:
        raise to_flight(Unavailable(f"The reader's socket has failed ({error}); read again.")) from None
