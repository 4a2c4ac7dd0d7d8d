"""The ways that rows take from a server to a reader: a Unix socket beside it, and compression from afar."""

import json
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import flight

import shardflight
from flight_server.demo.server import Server, running_server
from flight_server.service.local_socket import _send
from shardflight.local_socket import LocalSocket
from shardflight.protocol.local_socket import LOCALITY_HEADER, locality, socket_address
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux has abstract sockets")

ROWS = 400_000


@pytest.fixture(scope="module")
def rows():
    random = np.random.default_rng(5)

    def sparse(values):
        return pa.array(values, mask=random.random(len(values)) < 0.2)

    words = pa.array(["", "a", "größe", "x" * 90]).take(sparse(random.integers(0, 4, ROWS)))
    ends = np.append(0, np.sort(random.integers(0, ROWS, ROWS))).astype(np.int32)
    return pa.table(
        {
            "n": np.arange(ROWS),
            "flag": sparse(random.random(ROWS) < 0.5),
            "word": words,
            "parts": pa.ListArray.from_arrays(ends, pa.StructArray.from_arrays([words], ["word"])),
        }
    )


@pytest.fixture(scope="module")
def source(rows, tmp_path_factory):
    root = tmp_path_factory.mktemp("root")
    pq.write_table(rows, root / "rows.parquet", row_group_size=20_000)
    flags = ["--external-root", root, "--external-partitions=1"]
    with running_server(Server(None, flags=flags, state_dir=tmp_path_factory.mktemp("state"))) as server:
        with shardflight.connect(server.uri) as client:
            client.define("external_collection", "rows", uri=f"file://{root}", format="parquet")
        yield server


@pytest.fixture
def reader(source):
    with shardflight.connect(source.uri) as client:
        yield client


def socket_rows(server):
    return server.metric("shardflight_socket_rows_total")


def plain_stream(server, **headers):
    client = flight.connect(server.uri)
    [endpoint] = client.get_flight_info(flight.FlightDescriptor.for_path("rows")).endpoints
    pairs = [(name.encode(), text.encode()) for name, text in headers.items()]
    return client.do_get(endpoint.ticket, flight.FlightCallOptions(headers=pairs))


def on_the_socket(server, scan):
    """Returns the batches so far and the rest, of a stream that is in the middle of its socket's rows."""
    before, batches, taken = socket_rows(server), scan.to_reader(), []
    while socket_rows(server) == before:
        taken.append(batches.read_next_batch())
    return taken, batches


def test_a_reader_on_the_host_gets_the_same_rows_through_a_socket(source, reader, rows):
    before = socket_rows(source)
    table = reader.scan("rows").to_table()
    table.validate(full=True)
    assert table.equals(rows.cast(table.schema))
    assert socket_rows(source) > before


@pytest.mark.parametrize("headers", [{}, {LOCALITY_HEADER: "0" * 64}], ids=["plain", "elsewhere"])
def test_other_clients_hear_of_no_socket(source, headers):
    chunks = list(plain_stream(source, **headers))
    assert sum(len(chunk.data) for chunk in chunks) == ROWS
    assert {key for chunk in chunks for key in json.loads(chunk.app_metadata.to_pybytes())} == {"snapshot"}


def test_a_server_may_offer_none(source, tmp_path):
    flags = [*source.flags, "--no-local-socket"]
    with running_server(Server(None, flags=flags, secret=source.secret, state_dir=source.state_dir)) as other:
        chunks = list(plain_stream(other, **{LOCALITY_HEADER: locality(other.uri)}))
    assert sum(len(chunk.data) for chunk in chunks) == ROWS
    assert "socket" not in json.loads(chunks[0].app_metadata.to_pybytes())


def test_a_wrong_key_gets_no_rows_and_the_caller_gets_all(source):
    stream = plain_stream(source, **{LOCALITY_HEADER: locality(source.uri)})
    first = stream.read_chunk()
    offer = json.loads(first.app_metadata.to_pybytes())["socket"]
    with socket.socket(socket.AF_UNIX) as stranger:
        stranger.connect(socket_address(offer["name"]))
        stranger.sendall(b"0" * len(offer["key"]))
        assert len(first.data) + len(stream.read_all()) == ROWS
        assert stranger.recv(1) == b""


@pytest.mark.parametrize("reads", [3, 10, 11, 12])
def test_a_broken_socket_loses_and_repeats_no_row(reader, rows, monkeypatch, reads):
    read_buffer, made = LocalSocket.read_buffer, []

    def breaking(self, size):
        made.append(size)
        if len(made) == reads:
            self.interrupt()
        return read_buffer(self, size)

    monkeypatch.setattr(LocalSocket, "read_buffer", breaking)
    table = reader.scan("rows").to_reader().read_all()
    assert len(made) >= reads
    assert table.equals(rows.cast(table.schema))


def test_batches_survive_a_socket_that_takes_them_in_parts(rows):
    wide = pa.table({str(n): rows[n % 4].slice(n, 2000) for n in range(600)})
    first, *rest = wide.to_batches(1500)
    ours, theirs = socket.socketpair()
    ours.settimeout(60)  # which makes a send return as soon as the buffer is full
    with ours, theirs, ThreadPoolExecutor(1) as pool:
        sent = pool.submit(_send, ours, [first], iter(rest))
        assert pa.Table.from_batches(LocalSocket(theirs).batches()).equals(wide)
        sent.result()


def test_a_failure_reaches_the_reader_as_itself(source, reader):
    _, rest = on_the_socket(source, reader.scan("rows"))
    for query in reader.queries():
        reader.kill(query.id)
    with pytest.raises(shardflight.Cancelled, match="killed"):
        rest.read_all()


def test_a_reader_that_leaves_ends_the_stream(source):
    with shardflight.connect(source.uri) as client:
        held = on_the_socket(source, client.scan("rows"))
    eventually(lambda: source.metric("shardflight_streams") == 0)
    del held


def test_a_silent_server_times_out(source):
    with shardflight.connect(source.uri, timeout=1) as client:
        [partition] = client.scan("rows").partitions()
        _, rest = on_the_socket(source, partition)
        source.signal(signal.SIGSTOP)
        try:
            with pytest.raises(shardflight.TimedOut):
                rest.read_all()
        finally:
            source.signal(signal.SIGCONT)


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
def test_rows_pass_a_proxy_and_are_compressed_on_request(source, rows, compression):
    before = socket_rows(source)
    with TcpProxy(source.port) as proxy:
        with shardflight.connect(f"grpc://127.0.0.1:{proxy.port}", compression=compression) as client:
            [partition] = plan = client.scan("rows").partitions()
            partition._locations = []  # or it would go to the advertised address
            table = partition.to_table()
            plan.close()
        assert (proxy.bytes_to_clients < table.nbytes / 3) == bool(compression)
    assert table.equals(rows.cast(table.schema))
    assert socket_rows(source) == before


def test_an_unknown_compression_is_refused(source):
    with pytest.raises(shardflight.InvalidRequest, match="'lz4' or 'zstd'"):
        shardflight.connect(source.uri, compression="gzip")
    with pytest.raises(pa.ArrowInvalid, match="lz4 or zstd"):
        plain_stream(source, **{"shardflight-compression": "gzip"})
