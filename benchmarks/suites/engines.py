"""Polars and DuckDB against to_table(), and `shardflight export` against elasticdump."""

import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from benchmarks import datasets, report
from benchmarks.datasets import Dataset
from benchmarks.harness import Bench, Contender, check_rows
from benchmarks.meter import run_watched
from benchmarks.tuned_rest import as_sent
from flight_server.demo.engine import cache_directory
from flight_server.demo.process import LaunchError
from flight_server.demo.sample import EIGHT_COLUMNS

ELASTICDUMP = "elasticdump@6.125.1"
ENGINE_TARGET = 0.8
EXPORT_TARGET = 10.0
# The most that memory may grow for ten times the rows, and still be called flat.
FLAT = 1.5


@dataclass(frozen=True)
class Export:
    rows: int
    seconds: float
    memory: int
    size: int


def run(bench: Bench) -> None:
    dataset = datasets.load(bench.node, datasets.LOGS, bench.rows)
    report.paragraph(f"## Engines\n\n{dataset.describe(bench.node)}")
    _engines(bench, dataset, "8 doc-value columns", EIGHT_COLUMNS)
    _engines(bench, dataset, "Whole documents", dataset.expected.column_names)
    _exports(bench, dataset)


def _engines(bench: Bench, dataset: Dataset, title: str, columns: Sequence[str]) -> None:
    """The engines get a scan of every column, and must push the projection down by themselves."""
    client, index, expected = bench.client, dataset.index, dataset.expected.select(columns)
    listed = ", ".join(f'"{name}"' for name in columns)

    def in_duckdb(rows: object) -> pa.Table:
        return duckdb.from_arrow(rows).select(listed).to_arrow_table()

    def through_duckdb() -> pa.Table:
        return in_duckdb(client.scan(index).to_dataset())

    # Its result stays a Polars frame until it is checked.
    class Collected:
        def __init__(self) -> None:
            self._frame = client.scan(index).to_polars().select(columns).collect()
            self.num_rows, self.column_names = self._frame.height, self._frame.columns

        def __getitem__(self, name: str) -> pa.ChunkedArray:
            return pa.chunked_array([self._frame[name].to_arrow()])

    plain = Contender("`to_table()`", lambda: client.scan(index, columns=columns).to_table())
    contenders = [
        plain,
        Contender("Polars, to a frame", Collected),
        Contender("DuckDB, to an Arrow table", through_duckdb),
        Contender("DuckDB's own part: from a table in memory", partial(in_duckdb, plain.read())),
    ]
    peer, *others, _ = results = bench.measure_in_turn(contenders, expected)
    rows = []
    for result in results:
        ratio = result.rows_per_second / peer.rows_per_second
        verdict = report.verdict(f"{ENGINE_TARGET:g}×", ratio >= ENGINE_TARGET) if result in others else ""
        times = [f"{result.median.seconds:.2f}", f"{result.median.cpu_seconds:.2f}"]
        rows.append([result.name, f"{result.rows_per_second:,.0f}", f"{ratio:.2f}", verdict, *times])
    report.paragraph(f"### {title}")
    report.table(["", "rows/s", "× `to_table()`", "target", "seconds", "CPU seconds"], rows)


def _exports(bench: Bench, dataset: Dataset) -> None:
    tenth = datasets.load(bench.node, datasets.LOGS, bench.rows // 10)
    with tempfile.TemporaryDirectory() as folder:
        small, ours = (_shardflight(bench, each, Path(folder, "out.parquet")) for each in (tenth, dataset))
        _elasticdump(bench, tenth, Path(folder, "warm.ndjson"))
        peer = _elasticdump(bench, dataset, Path(folder, "out.ndjson"))

    def row(name: str, export: Export, target: str = "") -> list[str]:
        ratio = export.rows / export.seconds / (peer.rows / peer.seconds)
        speed = [f"{export.rows / export.seconds:,.0f}", f"{ratio:.2f}", target, f"{export.seconds:.2f}"]
        return [name, *speed, report.megabytes(export.memory), report.megabytes(export.size)]

    fast = report.verdict(f"{EXPORT_TARGET:g}×", peer.seconds / ours.seconds >= EXPORT_TARGET)
    report.paragraph("### Whole documents to a file\n\nEach command is timed from its start to its exit.")
    report.table(
        ["", "rows/s", "× elasticdump", "target", "seconds", "client MB", "file MB"],
        [
            row("`shardflight export`, Parquet", ours, fast),
            row("The same, a tenth of the rows", small),
            row("`elasticdump --limit=10000`, NDJSON", peer),
        ],
    )
    growth = ours.memory / small.memory
    flat = report.verdict(f"{FLAT:g}× or less", growth <= FLAT)
    report.paragraph(f"Ten times the rows take {growth:.2f}× the client's memory; {flat}.")


def _shardflight(bench: Bench, dataset: Dataset, path: Path) -> Export:
    def read() -> pa.Table:
        return pq.read_table(path, arrow_extensions_enabled=False).drop_columns("_id")

    command = [sys.executable, "-m", "shardflight", "export", dataset.index, str(path)]
    command += ["--uri", bench.server.uri]
    _warm_up, *runs = (_timed("shardflight", command, dataset, path, read) for _ in range(bench.repeat + 1))
    median = sorted(runs, key=lambda each: each.seconds)[(len(runs) - 1) // 2]
    return Export(median.rows, median.seconds, max(each.memory for each in runs), median.size)


def _elasticdump(bench: Bench, dataset: Dataset, path: Path) -> Export:
    def read() -> pa.Table:
        schema = pa.schema({"_source": pa.struct(as_sent(dataset.expected.schema))})
        options = pyarrow.json.ParseOptions(explicit_schema=schema, unexpected_field_behavior="ignore")
        return pa.Table.from_struct_array(pyarrow.json.read_json(path, parse_options=options)["_source"])

    command = [str(_elasticdump_program()), f"--input={bench.node.url}/{dataset.index}", f"--output={path}"]
    return _timed("elasticdump", [*command, "--type=data", "--limit=10000"], dataset, path, read)


def _timed(
    name: str, command: Sequence[str], dataset: Dataset, path: Path, read: Callable[[], pa.Table]
) -> Export:
    report.progress(f"{name}, {dataset.live_rows:,} rows")
    seconds, memory = run_watched(name, command)
    check_rows(name, read(), dataset.expected)
    return Export(dataset.live_rows, seconds, memory, path.stat().st_size)


def _elasticdump_program() -> Path:
    """Fetched with npm on first use, and kept beside the engines."""
    prefix = cache_directory() / ELASTICDUMP
    program = prefix / "node_modules" / ".bin" / "elasticdump"
    if not program.exists():
        if shutil.which("npm") is None:
            raise LaunchError("Fetching elasticdump needs Node.js: put npm on the PATH.")
        command = ["npm", "install", "--prefix", str(prefix), "--ignore-scripts", "--no-audit", ELASTICDUMP]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            raise LaunchError(f"Could not fetch {ELASTICDUMP}: {done.stderr[-1000:]}")
    return program
