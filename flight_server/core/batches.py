"""The stream of record batches that every source gives, and its schema as a request saves it."""

from __future__ import annotations

import base64
from collections.abc import Callable, Generator

import pyarrow as pa

from shardflight.errors import InvalidRequest

Batches = Generator[pa.RecordBatch, None, None]
# Is told of rows and bytes that have been read, and waits until --max-read-rate allows them.
Pace = Callable[[int, int], None]
# With its framing, a batch stays under the 4 MiB that plain gRPC clients accept.
BATCH_BYTES = 3 << 20


def saved_schema(encoded: str) -> pa.Schema:
    try:
        return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))
    except (ValueError, OSError) as error:
        raise InvalidRequest(f"'schema' is not an Arrow IPC schema in base64: {error}.") from None
