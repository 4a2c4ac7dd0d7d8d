"""The ceiling: the same columns, already in a server's memory, sent through Flight in a stream a shard."""

import sys
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyarrow import flight

from benchmarks.datasets import SHARDS
from benchmarks.harness import Contender
from flight_server.demo.process import LOOPBACK, Child, free_port

_BATCH_ROWS = 65_536


class _MemoryServer(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, uri: str, table: pa.Table) -> None:
        self._table = table
        super().__init__(uri)

    def do_get(self, context: Any, ticket: flight.Ticket) -> flight.RecordBatchStream:
        share = -(-self._table.num_rows // SHARDS)
        return flight.RecordBatchStream(self._table.slice(int(ticket.ticket) * share, share))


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
        # A connection a stream, so that they share no socket.
        own_connection = [("grpc.use_local_subchannel_pool", 1)]
        clients = [
            stack.enter_context(flight.connect(uri, generic_options=own_connection)) for _ in range(SHARDS)
        ]
        pool = stack.enter_context(ThreadPoolExecutor(SHARDS))

        def read_share(number: int) -> pa.Table:
            return clients[number].do_get(flight.Ticket(str(number))).read_all()

        def read() -> pa.Table:
            return pa.concat_tables(pool.map(read_share, range(SHARDS)))

        yield Contender("the ceiling: from memory through Flight", read, [server.pid])


if __name__ == "__main__":
    memory_server = _MemoryServer(sys.argv[1], pa.ipc.open_file(pa.OSFile(sys.argv[2])).read_all())
    print(f"Listening on {sys.argv[1]}", flush=True)
    memory_server.serve()
