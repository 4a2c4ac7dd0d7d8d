"""8 columns through a Unix socket, gRPC and compressed gRPC, and what dictionary arrays could save."""

from contextlib import ExitStack
from importlib import import_module
from typing import Literal

import pyarrow as pa

import shardflight
from benchmarks import datasets, report
from benchmarks.ceiling import ceiling
from benchmarks.contenders import product
from benchmarks.harness import Bench, Contender, Result
from flight_server.demo.process import LOOPBACK
from flight_server.demo.sample import EIGHT_COLUMNS
from flight_server.demo.server import Server, running_server

# The tests' helpers have no types for mypy to follow.
tcp_proxy = import_module("tests.support.tcp_proxy")

_COMPRESSIONS: dict[str, Literal["lz4", "zstd"] | None] = {
    "gRPC": None,
    "gRPC with lz4": "lz4",
    "gRPC with zstd": "zstd",
}
_FEW_TERMS = ("level", "service", "host")


def run(bench: Bench) -> None:
    dataset = datasets.load(bench.node, datasets.LOGS, bench.rows)
    expected = dataset.expected.select(EIGHT_COLUMNS).combine_chunks()
    report.paragraph("## The wire")
    _transports(bench, dataset, expected)
    _dictionaries(bench, expected)


def _transports(bench: Bench, dataset: datasets.Dataset, expected: pa.Table) -> None:
    def scan(client: shardflight.Client) -> shardflight.Scan:
        return client.scan(dataset.index, columns=EIGHT_COLUMNS, read="local", accelerate=False)

    local = product(bench, dataset, "local", columns=EIGHT_COLUMNS, accelerate=False)
    contenders, sizes = [Contender("A Unix socket", local.read)], [expected.nbytes]
    with ExitStack() as stack:
        flags = ["--warm-up", "--no-local-socket"]
        server = stack.enter_context(running_server(Server(bench.node.url, beside=bench.node, flags=flags)))
        for name, compression in _COMPRESSIONS.items():
            with (
                tcp_proxy.TcpProxy(server.port) as wire,
                shardflight.connect(f"grpc://{LOOPBACK}:{wire.port}", compression=compression) as counted,
            ):
                scan(counted).to_table()
                sizes.append(wire.bytes_to_clients)
            client = stack.enter_context(shardflight.connect(server.uri, compression=compression))
            contenders.append(Contender(name, scan(client).to_table))
        _print(bench.measure_in_turn(contenders, expected), sizes)


def _dictionaries(bench: Bench, expected: pa.Table) -> None:
    """No read sends dictionary arrays. From memory, this shows how much less they would cost to send."""
    columns = {name: expected[name] for name in EIGHT_COLUMNS}
    encoded = pa.table(columns | {name: columns[name].dictionary_encode() for name in _FEW_TERMS})
    with ceiling(expected) as plain, ceiling(encoded) as coded:
        contenders = [
            Contender("The ceiling", plain.read),
            Contender("The ceiling, with three keywords as dictionary arrays", coded.read),
        ]
        _print(bench.measure_in_turn(contenders, expected), [expected.nbytes, encoded.nbytes])


def _print(results: list[Result], sizes: list[int]) -> None:
    rows = [
        [each.name, report.megabytes(size), f"{each.median.seconds:.3f}", f"{each.median.cpu_seconds:.2f}"]
        for each, size in zip(results, sizes, strict=True)
    ]
    report.table(["", "MB", "seconds", "CPU seconds"], rows)
