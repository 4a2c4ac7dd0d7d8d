"""8 columns through a Unix socket, gRPC and compressed gRPC, and what dictionary arrays could save."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Literal

import pyarrow as pa

import shardflight
from benchmarks import datasets, report
from benchmarks.ceiling import ceiling
from benchmarks.contenders import product
from benchmarks.harness import Bench, Contender, Result
from flight_server.demo.sample import EIGHT_COLUMNS
from flight_server.demo.server import Server, running_server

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
            client = stack.enter_context(shardflight.connect(server.uri, compression=compression))
            contenders.append(Contender(name, scan(client).to_table))
            sizes.append(_size(contenders[-1].read(), compression))
        _print(bench.measure_in_turn(contenders, expected), sizes)


def _dictionaries(bench: Bench, expected: pa.Table) -> None:
    """Sends only the indices, since pyarrow's Flight streams of a generator send no dictionaries."""
    columns = {name: expected[name] for name in EIGHT_COLUMNS}
    encoded = pa.table(
        columns | {name: columns[name].chunk(0).dictionary_encode().indices for name in _FEW_TERMS}
    )
    with ceiling(expected) as plain, ceiling(encoded) as coded:
        results = [
            bench.measure(replace(plain, name="The ceiling"), expected),
            bench.measure(replace(coded, name="The ceiling, with indices for three keywords"), encoded),
        ]
    _print(results, [expected.nbytes, encoded.nbytes])


def _size(table: pa.Table, compression: str | None) -> int:
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with pa.ipc.new_stream(sink := pa.MockOutputStream(), table.schema, options=options) as writer:
        writer.write_table(table)
    return int(sink.size())


def _print(results: list[Result], sizes: list[int]) -> None:
    rows = [
        [each.name, report.megabytes(size), f"{each.median.seconds:.3f}", f"{each.median.cpu_seconds:.2f}"]
        for each, size in zip(results, sizes, strict=True)
    ]
    report.table(["", "MB", "seconds", "CPU seconds"], rows)
