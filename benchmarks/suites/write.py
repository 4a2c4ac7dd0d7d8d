"""A table into an index, against helpers.parallel_bulk with its best settings."""

import gc
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import orjson
import psutil
import pyarrow as pa
import pyarrow.compute as pc
from opensearchpy import JSONSerializer, OpenSearch, helpers

from benchmarks import report
from benchmarks.datasets import SHARDS
from benchmarks.harness import Bench, WrongResult, check_rows
from benchmarks.meter import metered
from flight_server.demo import sample

INDEX = "written"
# A run takes far longer than a read of as many rows.
MOST_ROWS = 500_000
TUNING_ROWS = 60_000
THREADS = (2, 4, 8)
CHUNKS = (1000, 5000, 15_000)
SPEED_TARGET, CPU_TARGET = 1.0, 1 / 3

Writer = Callable[[pa.Table], object]


@dataclass(frozen=True)
class Run:
    rows_per_second: float
    outside_cpu: float
    node_cpu: float


class _Orjson(JSONSerializer):
    def dumps(self, data: Any) -> Any:
        return data if isinstance(data, str) else orjson.dumps(data).decode()

    def loads(self, s: str) -> Any:
        return orjson.loads(s)


def run(bench: Bench) -> None:
    logs = sample.logs(np.arange(min(bench.rows, MOST_ROWS)))
    report.paragraph(
        f"## Writing\n\n{len(logs):,} rows of {logs.num_columns} columns, into {SHARDS} empty shards "
        "with no replicas and no refresh. The peer gets orjson, a reply cut by `filter_path`, no garbage "
        f"collector, and the fastest of {THREADS} threads and {CHUNKS} rows a request. "
        "*Outside* is the client and the server."
    )
    ours = partial(bench.client.write, INDEX)
    keyed = logs.append_column("_id", pa.array(np.arange(len(logs))).cast(pa.string()))
    for title, table in (("With an id column", keyed), ("Without ids", logs)):
        _measure(bench, ours, table.slice(0, 3 * TUNING_ROWS))  # warms the node for both
        threads, chunk = _best_settings(bench, table.slice(0, TUNING_ROWS))
        writers: dict[str, Writer] = {
            "Shardflight": ours,
            f"parallel_bulk, {threads} threads of {chunk:,}": partial(_parallel_bulk, bench, threads, chunk),
        }
        runs: dict[str, list[Run]] = {name: [] for name in writers}
        # In turns, so that neither meets the warmer node.
        for _, (name, write) in product(range(bench.repeat), writers.items()):
            report.progress(name)
            runs[name].append(_measure(bench, write, table))
            check_rows(name, bench.client.scan(INDEX, columns=table.column_names).to_table(), table)
        report.paragraph(f"### {title}")
        _print(
            {
                name: sorted(each, key=lambda it: it.rows_per_second)[len(each) // 2]
                for name, each in runs.items()
            }
        )
    bench.node.call("DELETE", f"/{INDEX}")


def _best_settings(bench: Bench, table: pa.Table) -> tuple[int, int]:
    report.progress("tuning parallel_bulk")
    return max(
        product(THREADS, CHUNKS),
        key=lambda it: _measure(bench, partial(_parallel_bulk, bench, *it), table).rows_per_second,
    )


def _parallel_bulk(bench: Bench, threads: int, chunk: int, table: pa.Table) -> None:
    def actions() -> Iterator[tuple[str | dict[str, Any], dict[str, Any]]]:
        for batch in table.to_batches(chunk):
            # Arrow spells times far faster than it makes datetime objects.
            times = pc.binary_replace_slice(
                batch["timestamp"].cast(pa.timestamp("ms")).cast(pa.string()), 10, 11, "T"
            )
            for row in batch.set_column(0, "timestamp", times).to_pylist():
                yield {"index": {"_id": row.pop("_id")} if "_id" in row else {}}, row

    gc.disable()
    try:
        with closing(
            OpenSearch(bench.node.url, serializer=_Orjson(), pool_maxsize=threads, timeout=120)
        ) as client:
            for _ in helpers.parallel_bulk(
                client,
                actions(),
                thread_count=threads,
                chunk_size=chunk,
                expand_action_callback=lambda pair: pair,
                index=INDEX,
                filter_path="items.*.status,items.*.error",
            ):
                pass
    finally:
        gc.enable()


def _measure(bench: Bench, write: Writer, table: pa.Table) -> Run:
    node = bench.node
    node.call("DELETE", f"/{INDEX}", ignore_unavailable=True)
    settings = {"number_of_shards": SHARDS, "number_of_replicas": 0, "refresh_interval": -1}
    node.call("PUT", f"/{INDEX}", {"settings": settings, "mappings": sample.MAPPING})
    outside = [psutil.Process(), psutil.Process(bench.server.pid)]

    def outside_cpu() -> float:
        return sum(times.user + times.system for times in map(psutil.Process.cpu_times, outside))

    with metered() as usage:
        before = outside_cpu()
        write(table)
        spent = outside_cpu() - before
    node.call("POST", f"/{INDEX}/_refresh")
    if (count := node.call("GET", f"/{INDEX}/_count")["count"]) != len(table):
        raise WrongResult(f"A write of {len(table):,} rows left {count:,} documents.")
    return Run(len(table) / usage.seconds, spent, usage.cpu_seconds - spent)


def _print(medians: dict[str, Run]) -> None:
    ours, peer = medians.values()
    report.table(
        ["", "rows/s", "CPU s outside OpenSearch", "CPU s in OpenSearch"],
        [
            [name, f"{it.rows_per_second:,.0f}", f"{it.outside_cpu:.2f}", f"{it.node_cpu:.2f}"]
            for name, it in medians.items()
        ],
    )
    speed, cpu = ours.rows_per_second / peer.rows_per_second, ours.outside_cpu / max(peer.outside_cpu, 0.01)
    report.paragraph(
        f"{speed:.2f} times the peer's rows/s ({report.verdict('at least 1', speed >= SPEED_TARGET)}), on "
        f"{cpu:.2f} of its CPU outside OpenSearch ({report.verdict('a third or less', cpu <= CPU_TARGET)})."
    )
