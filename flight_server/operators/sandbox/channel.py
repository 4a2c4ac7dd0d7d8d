"""The messages between the server and a sandbox, and the socket that carries them."""

from __future__ import annotations

import pickle
import socket
import struct
from enum import Enum, auto
from typing import Any, NamedTuple

import pyarrow as pa

_SIZES = struct.Struct("<QQ")


class Kind(Enum):
    """What a message says. The server begins with CALL or QUERY, and DONE or FAILED ends the exchange."""

    CALL = auto()  # (function, text, schemas): run a function of `introspection` over empty tables
    QUERY = auto()  # (sql, schemas, most bytes of a result, allowance): run a statement
    NEXT = auto()  # (table, scan): the sandbox asks for input, and gets ROWS, DONE or FAILED
    ROWS = auto()
    DONE = auto()
    FAILED = auto()


class Message(NamedTuple):
    kind: Kind
    value: Any = None
    rows: pa.Table | None = None


class Closed(Exception):
    """The process at the other end has ended."""


class Channel:
    """One end of a socket pair. Rows travel as Arrow IPC, and are used in the buffer that received them."""

    def __init__(self, connection: socket.socket) -> None:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        self._socket = connection

    def send(self, kind: Kind, value: object = None, rows: pa.Table | None = None) -> None:
        head, body = pickle.dumps((kind, value)), pa.BufferOutputStream()
        if rows is not None:
            with pa.ipc.new_stream(body, rows.schema) as writer:
                writer.write_table(rows)
        data = body.getvalue()
        try:
            self._socket.sendall(_SIZES.pack(len(head), data.size) + head)
            if data.size:
                self._socket.sendall(data)
        except OSError:
            raise Closed from None

    def receive(self) -> Message:
        head_size, body_size = _SIZES.unpack(self._read(_SIZES.size))
        kind, value = pickle.loads(self._read(head_size))
        rows = pa.ipc.open_stream(self._read(body_size)).read_all() if body_size else None
        return Message(kind, value, rows)

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int) -> pa.Buffer:
        buffer = pa.allocate_buffer(size)
        rest = memoryview(buffer)
        while rest:
            try:
                count = self._socket.recv_into(rest, len(rest), socket.MSG_WAITALL)
            except OSError:
                raise Closed from None
            if not count:
                raise Closed
            rest = rest[count:]
        return buffer
