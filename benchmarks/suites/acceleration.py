"""Covering indexes, skipping indexes, views and proofs against `accelerate: false`, and what upkeep costs."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import shardflight
from benchmarks import datasets, report
from benchmarks.ceiling import ceiling
from benchmarks.harness import Bench, Contender, WrongResult
from benchmarks.tuned_rest import tuned_rest
from flight_server.demo import sample
from flight_server.demo.server import Server, running_server

VIEW = """
    SELECT service || ' ' || level || ' ' || status AS key, count(*) AS requests, sum(bytes)::BIGINT AS total,
           max(duration_ms) AS slowest
    FROM {} GROUP BY 1
"""
# The view's index is this many hard-linked copies of the logs, so that planning does not decide its time.
COPIES = 8
TEXTS_AND_NUMBERS = list(sample.EIGHT_COLUMNS)


@dataclass
class Run:
    bench: Bench
    server: Server
    client: shardflight.Client

    def __post_init__(self) -> None:
        self.rows: list[list[str]] = []

    def compare(
        self, work: str, scan: shardflight.Scan, expected: pa.Table, *peers: tuple[Contender, float]
    ) -> None:
        """Each peer comes with the least ratio to it."""
        contenders = [Contender(work, scan.to_table), *(peer for peer, _ in peers)]
        ours, *theirs = self.bench.measure_in_turn(contenders, expected)
        for peer, (_, target) in zip(theirs, peers, strict=True):
            ratio = peer.median.seconds / ours.median.seconds
            times = [f"{each.median.seconds * 1000:,.0f}" for each in (ours, peer)]
            verdict = report.verdict(f"{target:g}×", ratio >= target)
            self.rows.append([work, times[0], peer.name, times[1], f"{ratio:.2f}×", verdict])

    @contextmanager
    def defined(self, kind: str, **keys: Any) -> Iterator[shardflight.DefinitionState]:
        with suppress(shardflight.NotFound):
            self.client.drop("benchmark")  # of a run that was broken off
        try:
            yield self.client.define(kind, "benchmark", **keys)
        finally:
            self.client.drop("benchmark")

    def upkeep_seconds(self) -> float:
        return self.server.metric("shardflight_upkeep_seconds_total")


def run(bench: Bench) -> None:
    logs = datasets.load(bench.node, datasets.LOGS, bench.rows)
    dynamic = datasets.load(bench.node, datasets.DYNAMIC, bench.rows // 4)
    with (
        TemporaryDirectory() as state,
        running_server(Server(bench.node.url, beside=bench.node, state_dir=Path(state))) as server,
        shardflight.connect(server.uri) as client,
    ):
        own = Run(bench, server, client)
        _second_read(own, dynamic)
        _covering(own, logs)
        _needle(own, logs)
        _view(own, logs)
        upkeep = _upkeep(own, logs)
    report.paragraph(f"## Acceleration\n\n{logs.describe(bench.node)}")
    report.table(["", "ms", "peer", "its ms", "result", "target"], own.rows)
    report.table(["", "MB", "first build, seconds", "after 1% more, seconds", "share", "target"], upkeep)


def _plain(scan: Callable[..., shardflight.Scan]) -> Contender:
    return Contender("`accelerate: false`", scan(accelerate=False).to_table)


def _second_read(run: Run, dataset: datasets.Dataset) -> None:
    expected = dataset.expected.select(TEXTS_AND_NUMBERS)
    work = f"A second read of 8 columns, {dataset.documents:,} dynamically mapped documents"
    with tuned_rest(run.bench, dataset, expected.schema) as peer:
        run.compare(work, run.client.scan(dataset.index, columns=TEXTS_AND_NUMBERS), expected, (peer, 15))


def _covering(run: Run, dataset: datasets.Dataset) -> None:
    scan = partial(run.client.scan, dataset.index)
    with (
        run.defined("covering_index", index=dataset.index),
        ceiling(scan().to_table().combine_chunks()) as from_memory,
    ):
        peers = (_plain(scan), 5), (from_memory, 0.6)
        run.compare("Whole documents, covered", scan(), dataset.expected, *peers)


def _needle(run: Run, dataset: datasets.Dataset) -> None:
    needle = dataset.expected["message"][dataset.live_rows // 3].as_py()
    expected = dataset.expected.filter(pc.field("message") == needle)
    with run.defined("skipping_index", index=dataset.index, columns={"message": "bloom"}):
        scan = partial(run.client.scan, dataset.index, where=f"message = '{needle}'")
        run.compare("One exact value of a text field, by `bloom`", scan(), expected, (_plain(scan), 20))


def _view(run: Run, dataset: datasets.Dataset) -> None:
    oracle = duckdb.connect()
    oracle.register("logs", dataset.expected)
    sql = VIEW.format('"copy-*"')
    expected = pa.table(oracle.sql(VIEW.format(f"logs, range({COPIES})") + " ORDER BY 1"))
    with datasets.copies(run.bench.node, dataset, COPIES), run.defined("materialized_view", sql=sql):
        work, scan = f"A view's query, {COPIES * dataset.live_rows:,} rows", partial(run.client.sql, sql)
        run.compare(work, scan(), expected, (_plain(scan), 20))


def _upkeep(run: Run, dataset: datasets.Dataset) -> list[list[str]]:
    kinds: dict[str, dict[str, Any]] = {
        "covering_index": {"index": "copy-0"},
        "skipping_index": {"index": "copy-0", "columns": {"message": "bloom"}},
        "materialized_view": {"sql": VIEW.format('"copy-0"')},
    }
    node, rows = run.bench.node, []
    for kind, keys in kinds.items():
        report.progress(f"upkeep of a {kind}")
        with datasets.copies(run.bench.node, dataset, 1):
            node.call("PUT", "/copy-0/_settings", {"refresh_interval": -1})
            began = run.upkeep_seconds()
            with run.defined(kind, **keys) as state:
                first = run.upkeep_seconds() - began
                more = np.arange(dataset.documents, dataset.documents * 101 // 100)
                sample.index_documents(node, "copy-0", more, dataset.shape.documents(more, 0))
                node.call("POST", "/copy-0/_flush")
                _await_rows(run, state.rows + len(more))
                later = run.upkeep_seconds() - began - first
        verdict = report.verdict("5%", later < 0.05 * first)
        size = f"{state.bytes / 1e6:,.2f}"
        rows.append([f"`{kind}`", size, f"{first:.2f}", f"{later:.2f}", f"{later / first:.1%}", verdict])
    return rows


def _await_rows(run: Run, rows: int) -> None:
    """Asks seldom, so as not to slow the round that it waits for."""
    for _ in range(100):
        time.sleep(3)
        if any(each.covered_rows == rows for each in run.client.list_definitions()):
            return
    raise WrongResult("The structure did not take in the new documents.")
