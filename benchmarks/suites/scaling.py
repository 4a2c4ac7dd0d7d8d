"""One shard on two cores, a small index's first batch, ten times the rows, and a cold cache."""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from typing import Any

import psutil

import shardflight
from benchmarks import datasets, report
from benchmarks.contenders import product
from benchmarks.harness import Bench, Contender, check_rows
from benchmarks.meter import metered
from flight_server.connectors.cluster.api.connection import Connection, Transport
from flight_server.connectors.cluster.api.discovery import AccountDiscovery
from flight_server.demo.sample import EIGHT_COLUMNS
from flight_server.demo.server import Server, running_server

READS: dict[str, dict[str, Any]] = {"8 columns": {"columns": list(EIGHT_COLUMNS)}, "whole documents": {}}
TWO_CORES_TARGET = 1.6
FIRST_BATCH_MS = 30
FLAT = 1.25
_FIRST_BATCHES = 100


def run(bench: Bench) -> None:
    dataset = datasets.load(bench.node, datasets.LOGS, bench.rows)
    _two_cores(bench, dataset)
    _first_batch(bench)
    _ten_times(bench, dataset)
    _cold(bench, dataset)


def _two_cores(bench: Bench, dataset: datasets.Dataset) -> None:
    with datasets.copies(bench.node, dataset, shards=1) as [index]:
        for name, request in READS.items():
            contender = product(bench, replace(dataset, copied_to=index), "local", **request)
            expected = dataset.expected.select(request.get("columns", dataset.expected.column_names))
            bench.measure(contender, expected, repeat=0)
            warm = replace(contender, warm_up=lambda: None)
            times: dict[int, list[float]] = {1: [], 2: []}
            for cores in [*times] * bench.repeat:
                with _confined(cores):
                    times[cores].append(bench.measure(warm, expected, repeat=1).median.seconds)
            seconds = [*map(statistics.median, times.values())]
            gain = seconds[0] / seconds[1]
            result = f"{gain:.2f}× ({seconds[1]:.2f} s against {seconds[0]:.2f} s)"
            work = f"One shard on two cores, against one: {name}"
            bench.note_target(work, result, f"{TWO_CORES_TARGET}×", gain >= TWO_CORES_TARGET)


@contextmanager
def _confined(cores: int) -> Iterator[None]:
    """Every thread of the client, the server and the node."""

    def allow(allowed: set[int]) -> None:
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            for thread in process.threads():
                with suppress(ProcessLookupError):
                    os.sched_setaffinity(thread.id, allowed)

    every = os.sched_getaffinity(0)
    allow(set(sorted(every)[:cores]))
    try:
        yield
    finally:
        allow(every)


def _first_batch(bench: Bench) -> None:
    small = datasets.load(bench.node, datasets.LOGS, 10_000)
    rounds = []
    with closing(Connection(Transport([bench.node.url]))) as connection:
        discovery = AccountDiscovery(connection)
        for _ in range(2 * _FIRST_BATCHES):  # the first half warms the node
            began = time.perf_counter()
            discovery.resolve(small.index)
            answered = time.perf_counter()
            with bench.client.scan(small.index, read="local").to_reader() as reader:
                reader.read_next_batch()
                rounds.append((time.perf_counter() - answered, answered - began))
    whole, replies = (1000 * statistics.median(each) for each in zip(*rounds[_FIRST_BATCHES:], strict=True))
    result = f"{whole - replies:.0f} ms beyond the cluster's {replies:.0f} ms"
    work = f"Planning and the first batch of {small.documents:,} whole documents"
    bench.note_target(work, result, f"{FIRST_BATCH_MS} ms", whole - replies <= FIRST_BATCH_MS)


def _ten_times(bench: Bench, dataset: datasets.Dataset) -> None:
    """Each on a new server."""
    results = []
    for each in (datasets.load(bench.node, datasets.LOGS, bench.rows // 10), dataset):
        with (
            running_server(Server(bench.node.url, beside=bench.node)) as server,
            shardflight.connect(server.uri) as client,
        ):
            read = client.scan(each.index, read="local").to_table
            results.append(bench.measure(Contender("whole documents", read, [server.pid]), each.expected))
    time_ratio = results[1].median.seconds / results[0].median.seconds
    few, many = (max(usage.server_bytes for usage in each.runs) for each in results)
    bench.note_target("Ten times the rows", f"{time_ratio:.1f}× the time", "11×", time_ratio <= 11)
    memory = f"{many / few:.2f}× the server's memory ({report.megabytes(many)} MB)"
    bench.note_target("Ten times the rows", memory, f"flat, within {FLAT}×", many <= FLAT * few)


def _cold(bench: Bench, dataset: datasets.Dataset) -> None:
    rows = []
    for name, request in READS.items():
        contender = product(bench, dataset, "local", **request)
        expected = dataset.expected.select(request.get("columns", dataset.expected.column_names))
        warm = bench.measure(contender, expected).median.seconds
        _evict(bench, dataset.index)
        server = psutil.Process(bench.server.pid)
        before = server.io_counters().read_bytes
        with metered() as cold:
            table = contender.read()
        check_rows(name, table, expected)
        fetched = report.megabytes(server.io_counters().read_bytes - before)
        rows.append([name, f"{warm:.2f}", f"{cold.seconds:.2f}", fetched])
    report.paragraph("## A cold page cache")
    report.table(["", "warm, seconds", "cold, seconds", "MB from the disk"], rows)


def _evict(bench: Bench, index: str) -> None:
    """Pages stay in memory while any process maps them, so the index is closed meanwhile."""
    node = bench.node
    uuid = node.call("GET", f"/{index}/_settings")[index]["settings"]["index"]["uuid"]
    node.call("POST", f"/{index}/_close")
    time.sleep(2)  # for the server to close its idle readers
    for path in node.data_path.glob(f"nodes/0/indices/{uuid}/*/index/_*"):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    node.call("POST", f"/{index}/_open", wait_for_active_shards="all")
    datasets.settle(node, index)
