"""External collections: speed against pyarrow.dataset, bytes at the store, balance, and planning."""

import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import fs

import shardflight
from benchmarks import report
from benchmarks.harness import Bench, Contender, WrongResult
from flight_server.demo import sample
from flight_server.demo.server import Server, running_server

# The tests' helpers have no types for mypy to follow.
s3, tcp_proxy = map(import_module, ("tests.support.s3", "tests.support.tcp_proxy"))
BUCKET = s3.BUCKET

TARGET = 0.7
FILES = 8
TINY_FILES = 100_000
MONTHS = ["Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"]


def run(bench: Bench) -> None:
    report.paragraph("## External collections")
    with (
        tempfile.TemporaryDirectory() as name,
        s3.running_s3() as store,
        tcp_proxy.TcpProxy(store.port) as wire,
    ):
        folder, counted = Path(name), s3.Store(wire.port).uri("reviews")
        flags = [part for root in (name, store.uri("logs"), counted) for part in ("--external-root", root)]
        server = Server(bench.node.url, flags=flags, env=store.environment)
        with running_server(server), shardflight.connect(server.uri) as client:
            speed(bench, client, server, folder, store)
            transfer(client, store, wire)
            balance(client, folder)
            planning(client, folder)


def speed(bench: Bench, client: shardflight.Client, server: Server, folder: Path, store: Any) -> None:
    logs = sample.logs(np.arange(bench.rows)).drop_columns("location")
    rows = []
    for file_format in ("parquet", "csv", "json"):
        (own := folder / file_format).mkdir()
        for number, part in enumerate(np.array_split(np.arange(len(logs)), FILES)):
            _write(logs.slice(part[0], len(part)), own / f"{number}.{file_format}")
        path = f"{BUCKET}/logs/{file_format}"
        store.system.create_dir(path)
        fs.copy_files(str(own), path, fs.LocalFileSystem(), store.system)
        places = [("folder", str(own), str(own), None), ("S3", f"s3://{path}", path, store.system)]
        for place, uri, path, system in places:
            direct = partial(_direct, path, system, file_format, logs.schema)
            with _defined(client, uri=uri, format=file_format) as name:
                contenders = [
                    Contender(f"pyarrow.dataset, {file_format}, {place}", direct),
                    Contender(
                        f"Shardflight, {file_format}, {place}", client.scan(name).to_table, [server.pid]
                    ),
                ]
                peer, ours = bench.measure_in_turn(contenders, logs)
            ratio = ours.rows_per_second / peer.rows_per_second
            rows.append(
                [
                    f"{file_format}, {place}",
                    *(f"{each.rows_per_second:,.0f}" for each in (ours, peer)),
                    *(f"{each.median.cpu_seconds:.2f}" for each in (ours, peer)),
                    report.megabytes(ours.median.server_bytes),
                    f"{ratio:.0%}",
                    report.verdict(f"{TARGET:.0%}", ratio >= TARGET),
                ]
            )
    report.paragraph(f"{len(logs):,} rows of {logs.num_columns} columns in {FILES} files, to a table.")
    header = ["files", "rows/s", "pyarrow.dataset", "CPU s", "its CPU s", "server MB", "ratio", "target"]
    report.table(header, rows)


def transfer(client: shardflight.Client, store: Any, wire: Any) -> None:
    month = _lines(sample.logs(np.arange(5000)))
    system = store.system
    for year in (2018, 2019, 2020):
        for at, name in enumerate(MONTHS):
            with system.open_output_stream(
                f"{BUCKET}/reviews/{year}/Q{at // 3 + 1}/{name}/part.json"
            ) as file:
                file.write(month)
    template = {"template": "{year:int}/{quarter}/{month}"}
    cases: list[tuple[str, dict[str, Any], str | None, int]] = [
        ("prefix `2019`", {"prefix": "2019"}, None, 12),
        ("prefix `2020`, `*/Jan/*.json`", {"prefix": "2020", "include": ["*/Jan/*.json"]}, None, 1),
        ("template, `year = 2019`", template, "year = 2019", 12),
        ("template, `year = 2020 AND month = 'Jan'`", template, "year = 2020 AND month = 'Jan'", 1),
    ]
    rows = []
    for title, keys, where, months in cases:
        with _defined(client, uri=f"s3://{BUCKET}/reviews", format="json", **keys) as name:
            before = wire.bytes_to_clients
            if len(client.scan(name, where=where).to_table()) != months * 5000:
                raise WrongResult(f"{title} returned other rows than those of {months} months.")
            share = (wire.bytes_to_clients - before) / (36 * len(month))
        rows.append([title, f"{share:.2%}", f"{months / 36:.2%}"])
    report.paragraph(f"36 months of {len(month):,} bytes each in SeaweedFS. All that it sends is counted.")
    report.table(["read", "transferred", "the months' share"], rows)


def balance(client: shardflight.Client, folder: Path) -> None:
    logs, rows = sample.logs(np.arange(200_000)).drop_columns("location"), []
    counts = [200_000, 60_000, 20_000, *(3000 // rank for rank in range(1, 101))]
    for file_format in ("parquet", "csv", "json"):
        (own := folder / f"skewed-{file_format}").mkdir()
        for number, count in enumerate(counts):
            _write(logs.slice(0, count), own / f"{number}.{file_format}", row_group_size=2000)
        with _defined(client, uri=str(own)) as name, client.scan(name, partitions=12).partitions() as plan:
            sizes, found = [each.bytes or 0 for each in plan], [len(each.to_table()) for each in plan]
        if sum(found) != sum(counts):
            raise WrongResult(f"The skewed {file_format} files gave {sum(found):,} rows.")
        by_bytes, by_rows = (max(each) * 12 / sum(each) - 1 for each in (sizes, found))
        rows.append(
            [file_format, f"{by_bytes:.1%}", f"{by_rows:.1%}", report.verdict("10%", by_bytes <= 0.1)]
        )
    report.paragraph(f"{len(counts)} files of {min(counts)} to {max(counts):,} rows, in 12 partitions.")
    report.table(["files", "largest over the mean, by bytes", "by rows", "target"], rows)


def planning(client: shardflight.Client, folder: Path) -> None:
    own, rows, made = folder / "tiny", [], 0
    for count in (TINY_FILES // 4, TINY_FILES):
        for number in range(made, made := count):
            if not number % 1000:
                (day := own / f"day={number // 1000}").mkdir(parents=True)
            (day / f"part-{number * 2654435761:016x}.json").write_bytes(b'{"n": %d}\n' % number)
        with _defined(client, uri=str(own)) as name:
            listing = _seconds(
                partial(fs.LocalFileSystem().get_file_info, fs.FileSelector(str(own), recursive=True))
            )
            whole = _seconds(lambda: client.scan(name, partitions=12).partitions().close())
        added = whole - listing
        rows.append(
            [f"{count:,}", f"{listing:.2f}", f"{whole:.2f}", f"{added:.2f}", report.verdict("2 s", added < 2)]
        )
    report.table(["files", "pyarrow's listing, s", "planning, s", "added", "target"], rows)


@contextmanager
def _defined(client: shardflight.Client, **keys: Any) -> Iterator[str]:
    client.define("external_collection", name := f"bench_{time.time_ns()}", **keys)
    try:
        yield name
    finally:
        client.drop(name)


def _direct(path: str, system: fs.FileSystem | None, file_format: str, schema: pa.Schema) -> pa.Table:
    dataset = ds.dataset(path, schema, format=file_format, filesystem=system)
    # With several JSON files open at once, it has been seen to hang on two cores.
    return dataset.to_table(fragment_readahead=1) if file_format == "json" else dataset.to_table()


def _write(rows: pa.Table, path: Path, row_group_size: int | None = None) -> None:
    if path.suffix == ".parquet":
        pq.write_table(rows, path, row_group_size=row_group_size)
    elif path.suffix == ".csv":
        pyarrow.csv.write_csv(rows, path)
    else:
        path.write_bytes(_lines(rows))


def _lines(rows: pa.Table) -> bytes:
    return "\n".join([*sample.json_objects(sample.json_values(rows)).to_pylist(), ""]).encode()


def _seconds(work: Callable[[], object]) -> float:
    """The best of three."""
    times = []
    for _ in range(3):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)
