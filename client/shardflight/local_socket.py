"""Receives a stream's rows through the Unix socket that a server on this host has offered."""

from __future__ import annotations

import socket
from collections.abc import Iterator
from contextlib import suppress

import pyarrow as pa
from pyarrow import flight

from shardflight.protocol.local_socket import socket_address
from shardflight.protocol.messages import ALIGNED_READS, SocketOffer


class LocalSocket:
    """The reader's end. To pyarrow it is a file, whose bytes arrive in the buffers that the batches keep."""

    closed = False

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection

    @classmethod
    def connect(cls, offer: SocketOffer) -> LocalSocket | None:
        """Returns None if the offer has ended or cannot be taken. The rows then go on through Flight."""
        connection = None
        try:
            connection = socket.socket(socket.AF_UNIX)
            connection.settimeout(0)
            connection.connect(socket_address(offer.name))
            connection.sendall(offer.key.encode(), socket.MSG_NOSIGNAL)
            connection.settimeout(None)
        except OSError:
            if connection is not None:
                connection.close()
            return None
        return cls(connection)

    def batches(self) -> Iterator[pa.RecordBatch]:
        yield from pa.ipc.open_stream(pa.PythonFile(self, "r"), options=ALIGNED_READS)

    def read_buffer(self, size: int) -> pa.Buffer:
        buffer = pa.allocate_buffer(size)
        left = memoryview(buffer)
        while left:
            try:
                received = self._connection.recv_into(left, 0, socket.MSG_WAITALL)
            except OSError as error:
                raise flight.FlightUnavailableError(f"its socket has failed: {error}") from None
            if not received:
                # pyarrow would take this for the stream's end.
                raise flight.FlightUnavailableError("its socket closed before the stream's end")
            left = left[received:]
        return buffer

    def read(self, size: int) -> bytes:
        return bytes(self.read_buffer(size))

    def interrupt(self) -> None:
        """Ends a read that waits in another thread."""
        with suppress(OSError):
            self._connection.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._connection.close()
