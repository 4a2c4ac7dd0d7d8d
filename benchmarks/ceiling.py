"""The ceiling: the same columns, already in a server's memory, sent as the product sends its batches."""

import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import flight

from benchmarks.datasets import SHARDS
from benchmarks.harness import Contender
from flight_server.demo.process import LOOPBACK, Child, free_port
from flight_server.service.local_socket import through_flight, through_socket
from flight_server.service.reads import encoded
from shardflight.connection import Connection, ConnectionSettings
from shardflight.protocol.messages import BatchMetadata
from shardflight.stream import Stream

_BATCH_ROWS = 65_536


class _MemoryServer(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, uri: str, table: pa.Table) -> None:
        self._table = table
        super().__init__(uri)

    def do_get(self, context: Any, ticket: flight.Ticket) -> flight.GeneratorStream:
        share = -(-self._table.num_rows // SHARDS)
        batches = (batch for batch in self._table.slice(int(ticket.ticket) * share, share).to_batches())
        send = through_socket if sys.platform == "linux" else through_flight
        return flight.GeneratorStream(self._table.schema, encoded(send(batches, BatchMetadata())))


@contextmanager
def ceiling(table: pa.Table) -> Iterator[Contender]:
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with pa.ipc.new_file(directory / "table", table.schema) as writer:
            writer.write_table(table, max_chunksize=_BATCH_ROWS)
        uri = f"grpc://{LOOPBACK}:{free_port()}"
        log = directory / "log"
        command = [sys.executable, "-m", __name__, uri, str(directory / "table")]
        server = Child(command, log=log, cwd=Path(__file__).parent.parent)
        stack.callback(server.kill)
        server.wait_until(lambda: uri in log.read_text(), what="The in-memory server", timeout=120)
        connection = stack.enter_context(closing(Connection(ConnectionSettings(uri, None, SHARDS))))
        pool = stack.enter_context(ThreadPoolExecutor(SHARDS))

        def read_share(number: int) -> pa.Table:
            return pa.Table.from_batches(Stream(connection, b"%d" % number, []).read_all(), table.schema)

        def read() -> pa.Table:
            return pa.concat_tables(pool.map(read_share, range(SHARDS)))

        yield Contender("the ceiling: from memory", read, [server.pid])


if __name__ == "__main__":
    memory_server = _MemoryServer(sys.argv[1], pa.ipc.open_file(pa.OSFile(sys.argv[2])).read_all())
    print(f"Listening on {sys.argv[1]}", flush=True)
    memory_server.serve()
