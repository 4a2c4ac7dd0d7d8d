"""64 clients beside runaway requests for ten minutes (BENCH_SOAK_SECONDS), and the node's search latency."""

import itertools
import os
import random
import statistics
import subprocess
import sys
import threading
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import httpx
import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc

import shardflight
from benchmarks import datasets, report
from benchmarks.datasets import Dataset
from benchmarks.harness import Bench, WrongResult, check_rows
from benchmarks.meter import anonymous_memory, sandbox_memory
from benchmarks.runaways import RUNAWAYS
from flight_server.demo import sample
from flight_server.demo.server import Server, running_server

CLIENTS = 64
RUNAWAY_CLIENTS = 2
SQL_MEMORY_MIB = 1024
FLAT_RATIO = 1.25
# Each client holds and checks whole results, so the index is a small one.
_MOST_ROWS = 50_000
_LEFT_OVER = ("leases", "streams", "open_readers", "search_contexts", "gather_threads")
_SEARCH = {"query": {"term": {"status": 404}}, "sort": [{"timestamp": "desc"}], "size": 10}

# Each runs in a process of its own, so that it does not delay the thread that times searches.
_EXPORT = """
import sys, shardflight
scan = shardflight.connect(sys.argv[1]).scan(sys.argv[2], read="local")
while True:
    for batch in scan.to_reader():
        print(batch.num_rows, flush=True)
"""
_SCROLL = """
import sys, httpx, orjson
node = httpx.Client(base_url=sys.argv[1], timeout=300, trust_env=False)
while True:
    reply = node.post(f"/{sys.argv[2]}/_search?scroll=1m", json={"size": 10000, "sort": ["_doc"]})
    while (page := orjson.loads(reply.content))["hits"]["hits"]:
        print(len(page["hits"]["hits"]), flush=True)
        reply = node.post("/_search/scroll", json={"scroll": "1m", "scroll_id": page["_scroll_id"]})
    node.request("DELETE", "/_search/scroll", json={"scroll_id": page["_scroll_id"]})
"""


def run(bench: Bench) -> None:
    seconds = float(os.environ.get("BENCH_SOAK_SECONDS", 600))
    _soak(bench, datasets.load(bench.node, datasets.LOGS, min(bench.rows, _MOST_ROWS)), seconds)
    _latencies(bench, datasets.load(bench.node, datasets.LOGS, bench.rows), seconds / 20)


def _reads(dataset: Dataset) -> dict[str, Callable[[shardflight.Client], None]]:
    """Each raises if its result is wrong."""
    index, expected = dataset.index, dataset.expected
    narrow = expected.select(["timestamp", "status", "bytes"])
    columns, missing = narrow.column_names, narrow.filter(pc.field("status") == 404)
    counts = narrow.group_by("status").aggregate([([], "count_all")]).sort_by("status")
    sql = f'SELECT status, count(*) AS count_all FROM "{index}" GROUP BY status'

    def checked(
        scan: Callable[[shardflight.Client], shardflight.Scan], right: pa.Table
    ) -> Callable[[shardflight.Client], None]:
        return lambda client: check_rows("A client", scan(client).to_table(), right)

    def abandon(client: shardflight.Client) -> None:
        with client.scan(index).partitions() as plan, closing(plan[0].to_reader()) as reader:
            reader.read_next_batch()

    return {
        "whole documents": checked(lambda client: client.scan(index), expected),
        "three columns, in 8 parts": checked(lambda c: c.scan(index, columns=columns, partitions=8), narrow),
        "filtered": checked(lambda c: c.scan(index, columns=columns, where="status = 404"), missing),
        "over REST": checked(
            lambda c: c.scan(index, columns=columns, where="status = 404", read="rest"), missing
        ),
        "first 100 by time": checked(lambda c: c.scan(index, sort="timestamp", limit=100), expected[:100]),
        "SQL": checked(lambda client: client.sql(sql), counts),
        "abandoned": abandon,
    }


def _soak(bench: Bench, dataset: Dataset, seconds: float) -> None:
    report.progress(f"{CLIENTS} clients for {seconds:g} s")
    reads, done = _reads(dataset), threading.Event()
    untouched = dataset.fates[0]

    def read_on(seed: int) -> list[tuple[str, float]]:
        chance, timed = random.Random(seed), []
        with shardflight.connect(server.uri) as client:
            while not done.is_set():
                began = time.perf_counter()
                reads[name := chance.choice(list(reads))](client)
                timed.append((name, time.perf_counter() - began))
        return timed

    def run_away(seed: int) -> Counter[str]:
        # Every kind in turn, so that each fifth of a long run has them all.
        turns = itertools.cycle(random.Random(seed).sample([*RUNAWAYS.values()], len(RUNAWAYS)))
        outcomes = Counter[str]()
        with shardflight.connect(server.uri) as client:
            while not done.is_set():
                outcomes[next(turns).run(client, dataset.index, dataset.expected)] += 1
        return outcomes

    def rewrite() -> None:
        # The same values anew: commits, deletes and merges come and go, and the right answer stays.
        for numbers in itertools.cycle(np.array_split(untouched, len(untouched) // 100 + 1)):
            if done.wait(0.5):
                return
            sample.index_documents(bench.node, dataset.index, numbers, dataset.shape.documents(numbers, 0))

    flags = ["--sql-memory", str(SQL_MEMORY_MIB), "--sql-spill", str(SQL_MEMORY_MIB)]
    with running_server(Server(bench.node.url, beside=bench.node, flags=flags)) as server:
        process, samples = psutil.Process(server.pid), []
        with shardflight.connect(server.uri) as client:
            for read in reads.values():  # or the first reads' latency would be that of the JVM's start
                read(client)
        with ThreadPoolExecutor(CLIENTS + RUNAWAY_CLIENTS + 1) as pool:
            clients, writer = [pool.submit(read_on, seed) for seed in range(CLIENTS)], pool.submit(rewrite)
            runaways = [pool.submit(run_away, seed) for seed in range(RUNAWAY_CLIENTS)]
            everyone: list[Future[Any]] = [writer, *clients, *runaways]
            end = time.monotonic() + seconds
            try:
                while time.monotonic() < end and not any(each.done() for each in everyone):
                    own, sandboxes = anonymous_memory(process), sandbox_memory(process)
                    samples.append((own, sandboxes, own + sandboxes, process.num_threads()))
                    time.sleep(min(0.25, seconds / 50))
            finally:
                done.set()
        writer.result()
        timed = [read for each in clients for read in each.result()]
        outcomes = sum((each.result() for each in runaways), Counter[str]())
        left = _left_over(server)
    # Other suites read this index, and expect its segments as they were loaded.
    bench.node.call("DELETE", f"/{dataset.index}")
    report.paragraph(
        f"## Soak\n\n{CLIENTS} clients for {seconds:g} s on {dataset.live_rows:,} documents that are being "
        f"rewritten. {len(timed):,} plain reads, with no error and no wrong result. Beside them, "
        f"{RUNAWAY_CLIENTS} clients sent greedy, slow and endless statements under `{' '.join(flags)}`: "
        f"{', '.join(f'{count:,} {outcome}' for outcome, count in sorted(outcomes.items()))}."
    )
    _report_latencies(timed)
    _report_memory(np.array(samples), left)


def _report_latencies(timed: list[tuple[str, float]]) -> None:
    rows = []
    for name in sorted({name for name, _ in timed}):
        times = [seconds for each, seconds in timed if each == name]
        rows.append([name, f"{len(times):,}", *(f"{1000 * t:,.0f}" for t in np.percentile(times, [50, 99]))])
    report.table(["plain read", "reads", "median ms", "99th percentile ms"], rows)


def _report_memory(samples: np.ndarray, left: dict[str, float]) -> None:
    fifths = [each.max(axis=0) for each in np.array_split(samples, 5)]
    report.table(
        ["fifth of the run", "server's peak MB", "its sandboxes'", "together", "threads"],
        [[str(n), *map(report.megabytes, peaks[:3]), str(peaks[3])] for n, peaks in enumerate(fifths, 1)],
    )
    own, _, together, _ = fifths[-1] / np.maximum(1, fifths[1])
    is_flat = max(own, together) <= FLAT_RATIO
    is_capped = samples[:, 1].max() <= FLAT_RATIO * ((SQL_MEMORY_MIB + 128) << 20)
    report.paragraph(
        f"The last fifth took {own:.2f}× the memory of the second, and {together:.2f}× with the sandboxes. "
        f"{report.verdict(f'Flat, within {FLAT_RATIO}×', is_flat)}. "
        f"{report.verdict(f'Sandboxes within {FLAT_RATIO}× of their bound', is_capped)}. "
        f"{report.verdict(f'Nothing left afterwards{left or str()}', not left)}."
    )


def _left_over(server: Server) -> dict[str, float]:
    deadline = time.monotonic() + 10
    while True:
        left = {name: value for name in _LEFT_OVER if (value := server.metric(f"shardflight_{name}"))}
        if not left or time.monotonic() > deadline:
            return left
        time.sleep(0.2)


def _latencies(bench: Bench, dataset: Dataset, seconds: float) -> None:
    report.progress("search latency")
    _time_searches(bench.node.http, dataset.index, seconds / 2)
    idle = _time_searches(bench.node.http, dataset.index, seconds)
    cases = {"idle": (idle, "")}
    with running_server(Server(bench.node.url, beside=bench.node, flags=["--threads", "1"])) as one_thread:
        for name, script, address in (
            ("during an export from disk", _EXPORT, bench.server.uri),
            ("the same, with `--threads 1`", _EXPORT, one_thread.uri),
            ("during a scroll", _SCROLL, bench.node.url),
        ):
            cases[name] = _during(bench, dataset.index, [sys.executable, "-c", script, address], seconds)
    bench.node.call("DELETE", "/_search/scroll/_all")
    report.paragraph(
        f"## Search latency on the node\n\nA top-10 search of {dataset.live_rows:,} documents, 50 times a "
        "second at most, while whole documents are exported without pause."
    )
    report.table(
        ["", "median ms", "99th percentile ms", "median, times idle", "rows exported a second"],
        [
            [
                name,
                *(f"{1000 * each:.1f}" for each in np.percentile(times, [50, 99])),
                f"{statistics.median(times) / statistics.median(idle):.2f}",
                rate,
            ]
            for name, (times, rate) in cases.items()
        ],
    )


def _during(bench: Bench, index: str, command: list[str], seconds: float) -> tuple[list[float], str]:
    with subprocess.Popen([*command, index], stdout=subprocess.PIPE) as export, ThreadPoolExecutor(1) as pool:
        lines = export.stdout
        assert lines is not None
        try:
            lines.readline()
            rows = pool.submit(lambda: sum(map(int, lines)))
            times = _time_searches(bench.node.http, index, seconds)
            if export.poll() is not None:
                raise WrongResult("The export failed while searches were timed.")
        finally:
            export.kill()
        return times, f"{rows.result() / seconds:,.0f}"


def _time_searches(node: httpx.Client, index: str, seconds: float) -> list[float]:
    times, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        began = time.perf_counter()
        node.post(f"/{index}/_search", json=_SEARCH, params={"request_cache": "false"}).raise_for_status()
        times.append(time.perf_counter() - began)
        time.sleep(0.02)
    return times
