"""Web logs under an ECS-wide template, logs like big5, and dynamically mapped orders."""

import shutil
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

import shardflight
from benchmarks import datasets, lookalikes, report, web_logs
from benchmarks.contenders import print_comparison
from benchmarks.datasets import Dataset
from benchmarks.harness import Bench, Contender, Result
from benchmarks.searching import Search, searching
from benchmarks.tuned_rest import tuned_rest
from flight_server.demo import sample
from flight_server.demo.server import Server, running_server

DOCUMENTS_A_SECOND = 1000
KEPT_UNDER_INDEXING = 0.7
MOST_TABLE_BYTES = 600e6
# An index is flushed at most once a second, so a fresh read that follows another at once would wait.
_SECONDS_BETWEEN_READS = 1.1


@dataclass
class Run:
    """A server under default settings, with acceleration files of its own."""

    bench: Bench
    server: Server
    client: shardflight.Client

    def contender(self, name: str, read: Callable[[], pa.Table]) -> Contender:
        return Contender(f"Shardflight, {name}", read, [self.server.pid])

    def first(self, scan: shardflight.Scan) -> Contender:
        def forget() -> None:
            self.wait_for_profiles()
            shutil.rmtree(self.server.state_dir / "acceleration", ignore_errors=True)

        def warm_up() -> None:
            for _ in range(3):
                forget()
                scan.to_table()

        return replace(self.contender("nothing derived yet", scan.to_table), prepare=forget, warm_up=warm_up)

    def later(self, scan: shardflight.Scan) -> Contender:
        scan.to_table()
        self.wait_for_profiles()
        return replace(self.contender("later reads", scan.to_table), prepare=self.wait_for_profiles)

    def wait_for_profiles(self) -> None:
        while self.server.metric("shardflight_unprofiled_shards"):
            time.sleep(0.1)

    def note(
        self, work: str, ours: Result, peer: Result, target: float, peer_name: str = "tuned REST"
    ) -> float:
        ratio = ours.rows_per_second / peer.rows_per_second
        self.bench.note_target(work, f"{ratio:.1f}× {peer_name}", f"{target:g}×", ratio >= target)
        return ratio


def run(bench: Bench) -> None:
    logs = datasets.load(bench.node, web_logs.ecs_shape(bench.ecs_template), bench.rows // 5)
    report.paragraph(f"## ECS web logs\n\n{logs.describe(bench.node)}")
    with (
        TemporaryDirectory() as state,
        running_server(Server(bench.node.url, beside=bench.node, state_dir=Path(state))) as server,
        shardflight.connect(server.uri) as client,
    ):
        own = Run(bench, server, client)
        works = {"whole documents": None, "8 columns": web_logs.EIGHT_COLUMNS}
        ratios = [
            _scans(own, "ECS, whole documents", logs, None, (8, 15, 1)),
            _scans(own, "ECS, 8 columns", logs, web_logs.EIGHT_COLUMNS, (5, 30, None)),
        ]
        size = client.scan(logs.index).to_table().get_total_buffer_size()
        bench.note_target(
            "ECS, whole documents", f"{report.megabytes(size)} MB", "600 MB", size < MOST_TABLE_BYTES
        )
        _group_by(own, logs)
        for (work, columns), ratio in zip(works.items(), ratios, strict=True):
            _under_indexing(own, f"ECS, {work}, under indexing", logs, columns, ratio)
        for title, shape, target in (
            ("Like `big5`", lookalikes.EVENTS, 12),
            ("Dynamically mapped, with lists of objects", web_logs.ORDERS, 10),
        ):
            dataset = datasets.load(bench.node, shape, bench.rows // 8)
            _scans(own, title, dataset, None, (None, target, None))


def _expected(dataset: Dataset, columns: Sequence[str] | None) -> pa.Table:
    table = dataset.expected
    return table if columns is None else table.flatten().flatten().select(columns)


def _scans(
    run: Run, work: str, dataset: Dataset, columns: Sequence[str] | None, targets: Sequence[float | None]
) -> float:
    """`targets` are those of a first read, of later ones and of REST. Returns the later reads' ratio."""
    bench, expected, scan = run.bench, _expected(dataset, columns), partial(run.client.scan, dataset.index)
    over_rest = run.contender("over REST", scan(columns=columns, read="rest").to_table)
    with tuned_rest(bench, dataset, expected.schema) as peer:
        # The profile that a first read sets off would be built in the others' time.
        peer = replace(peer, prepare=run.wait_for_profiles)
        first, tuned = bench.measure_in_turn([run.first(scan(columns=columns)), peer], expected)
        later, rest, again = bench.measure_in_turn(
            [run.later(scan(columns=columns)), over_rest, peer], expected
        )
    tuned = replace(tuned, runs=[*tuned.runs, *again.runs])
    report.paragraph(
        f"### {work}" + ("" if work.startswith("ECS") else f"\n\n{dataset.describe(bench.node)}")
    )
    results = list(zip((first, later, rest), targets, strict=True))
    print_comparison(tuned, [*results, (tuned, None)])
    for result, target in results:
        if target is not None:
            run.note(f"{work}{result.name.removeprefix('Shardflight')}", result, tuned, target)
    return later.rows_per_second / tuned.rows_per_second


def _group_by(run: Run, dataset: Dataset) -> None:
    keys = _expected(dataset, [web_logs.GROUPED_BY]).rename_columns(["key"])
    expected = keys.group_by("key").aggregate([([], "count_all")]).sort_by("key")
    sql = f'SELECT {web_logs.GROUPED_BY} AS key, count(*) AS count_all FROM "{dataset.index}" GROUP BY 1'
    with searching(run.bench, dataset) as search:
        peer = Contender("the node's `terms` aggregation", partial(_terms, search))
        ours, theirs = run.bench.measure_in_turn([run.later(run.client.sql(sql)), peer], expected)
    report.paragraph(f"### ECS, a group-by of {expected.num_rows:,} keys")
    report.table(["", "ms"], [[each.name, f"{each.median.seconds * 1000:,.0f}"] for each in (ours, theirs)])
    run.note("ECS, a group-by, later reads", ours, theirs, 3, "the `terms` aggregation")


def _terms(search: Search) -> pa.Table:
    terms = {"field": web_logs.GROUPED_BY, "size": web_logs.USERS, "shard_size": web_logs.USERS}
    body = {"size": 0, "track_total_hits": False, "aggs": {"all": {"terms": terms}}}
    buckets = pa.array(search("aggregations.all.buckets", body)["aggregations"]["all"]["buckets"])
    return pa.table({"key": buckets.field("key"), "count_all": buckets.field("doc_count")})


def _under_indexing(
    run: Run, work: str, dataset: Dataset, columns: Sequence[str] | None, quiet: float
) -> None:
    """`quiet` is the ratio without indexing. The new rows are read too, and dropped before the check."""
    bench, expected = run.bench, _expected(dataset, columns)
    last = expected["@timestamp"][-1]
    with datasets.copies(bench.node, dataset) as [index], _indexing(bench, dataset, index):
        ours = [
            replace(
                run.later(run.client.scan(index, columns=columns, consistency=consistency)),
                name=f"Shardflight, later reads, `{consistency}`",
                prepare=partial(time.sleep, _SECONDS_BETWEEN_READS),
                warm_up=lambda: None,
                trim=lambda table: table.filter(pc.less_equal(table["@timestamp"], last)),
            )
            for consistency in ("fresh", "committed")
        ]
        fresh, committed = bench.measure_in_turn(ours, expected, 3 * bench.repeat)
        older = {"range": {"@timestamp": {"lte": last.value, "format": "epoch_millis"}}}
        with tuned_rest(bench, replace(dataset, copied_to=index), expected.schema, older) as peer:
            tuned = bench.measure(replace(peer, prepare=run.wait_for_profiles), expected)
    report.paragraph(f"### {work}\n\n{DOCUMENTS_A_SECOND:,} documents a second are added.")
    print_comparison(tuned, [(fresh, None), (committed, None), (tuned, None)])
    ratio = fresh.rows_per_second / tuned.rows_per_second
    result = f"{ratio:.1f}× tuned REST, {ratio / quiet:.0%} of later reads"
    bench.note_target(work, result, f"{KEPT_UNDER_INDEXING:.0%}", ratio / quiet >= KEPT_UNDER_INDEXING)


@contextmanager
def _indexing(bench: Bench, dataset: Dataset, index: str) -> Iterator[None]:
    ended = threading.Event()

    def write() -> None:
        numbers = np.arange(DOCUMENTS_A_SECOND // 10) + dataset.documents
        while not ended.wait(0.1):
            sample.index_documents(bench.node, index, numbers, dataset.shape.documents(numbers, 0))
            numbers = numbers + len(numbers)

    with ThreadPoolExecutor(1) as pool:
        writing = pool.submit(write)
        try:
            yield
        finally:
            ended.set()
            writing.result()
