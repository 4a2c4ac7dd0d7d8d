"""A filter, top-k and a group-by at the shards, each against the best way to ask the cluster."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import datasets, report
from benchmarks.contenders import product
from benchmarks.datasets import Dataset
from benchmarks.harness import Bench, Contender, Result
from benchmarks.searching import Search, searching
from benchmarks.tuned_rest import PAGE, Export, from_doc_values, from_source, tuned_rest, ways_to_ask
from flight_server.demo.sample import EIGHT_COLUMNS

THREE_COLUMNS = ["timestamp", "service", "bytes"]
# `bytes` is spread evenly below 2,000,000.
TENTH = 200_000
GROUP_WIDTH = 20
TOP = 100_000
LATENCY_TARGET_MS = 20
_LATENCY_ROUNDS = 11


def run(bench: Bench) -> None:
    dataset = datasets.load(bench.node, datasets.LOGS, bench.rows)
    report.paragraph(f"## Queries\n\n{dataset.describe(bench.node)}")
    count = min(TOP, dataset.live_rows // 2)
    with searching(bench, dataset) as search:
        rows = [
            _faster("10% of the rows, 8 columns", 15, *_filter(bench, dataset)),
            _faster(f"Top {count:,}, 3 columns", 10, *_top(bench, dataset, search, count, THREE_COLUMNS)),
            _faster(f"Top {count:,}, whole documents", 4, *_top(bench, dataset, search, count, None)),
        ]
        ours, peer = _group_by(bench, dataset, search)
        rows.append(_faster(f"Group-by, {ours.rows:,} groups", 5, ours, peer))
        ours, peer = _top(bench, dataset, search, 100, None)
    behind = 1000 * (ours.median.seconds - peer.median.seconds)
    verdict = report.verdict(f"+{LATENCY_TARGET_MS} ms", behind <= LATENCY_TARGET_MS)
    rows.append(["Top 100, whole documents", *_figures(ours, peer), f"{behind:+.1f} ms", verdict])
    report.table(["", "ms", "CPU ms", "peer", "its ms", "its CPU ms", "result", "target"], rows)


def _faster(title: str, target: float, ours: Result, peer: Result) -> list[str]:
    ratio = peer.median.seconds / ours.median.seconds
    return [title, *_figures(ours, peer), f"{ratio:.1f}×", report.verdict(f"{target:g}×", ratio >= target)]


def _figures(ours: Result, peer: Result) -> list[str]:
    def times(result: Result) -> list[str]:
        return [f"{1000 * each:,.0f}" for each in (result.median.seconds, result.median.cpu_seconds)]

    return [*times(ours), peer.name, *times(peer)]


def _filter(bench: Bench, dataset: Dataset) -> tuple[Result, Result]:
    expected = dataset.expected.select(EIGHT_COLUMNS).filter(pc.field("bytes") < TENTH)
    ours = product(bench, dataset, "local", columns=list(EIGHT_COLUMNS), where=f"bytes < {TENTH}")
    query = {"bool": {"filter": {"range": {"bytes": {"lt": TENTH}}}}}
    with tuned_rest(bench, dataset, expected.schema, query) as peer:
        return _against_best(bench, ours, [peer], expected)


def _against_best(
    bench: Bench, ours: Contender, peers: Iterable[Contender], expected: pa.Table, repeat: int | None = None
) -> tuple[Result, Result]:
    own, *theirs = bench.measure_in_turn([ours, *peers], expected, repeat)
    return own, min(theirs, key=lambda each: each.median.seconds)


def _top(
    bench: Bench, dataset: Dataset, search: Search, count: int, columns: Sequence[str] | None
) -> tuple[Result, Result]:
    table = dataset.expected.select(columns or dataset.expected.column_names)
    expected = _ranked(table.sort_by([("bytes", "descending"), ("timestamp", "ascending")])[:count])
    is_short = count <= PAGE // 100

    def ranking(name: str, read: Callable[[], pa.Table]) -> Contender:
        return Contender(name, lambda: _ranked(read()))

    ours = product(bench, dataset, "local", columns=columns, sort=["bytes:desc", "timestamp"], limit=count)
    peers = (
        ranking(
            f"`{'_search' if is_short else 'search_after'}` ({way})",
            partial(_search_after, search, Export(bench.node.port, dataset.index, table.schema, body), count),
        )
        for way, body in ways_to_ask(dataset, table.schema).items()
    )
    rounds = _LATENCY_ROUNDS if is_short else None
    return _against_best(bench, ranking(ours.name, ours.read), peers, expected, rounds)


def _ranked(table: pa.Table) -> pa.Table:
    """So that the check of the rows is one of their order too."""
    return table.add_column(0, "rank", pa.array(np.arange(table.num_rows)))


def _search_after(search: Search, export: Export, count: int) -> pa.Table:
    convert, part = (from_doc_values, "fields") if export.from_doc_values else (from_source, "_source")
    body = {**export.search, "sort": [{"bytes": "desc"}, {"timestamp": "asc"}], "track_total_hits": False}
    batches = []
    for done in range(0, count, PAGE):
        page = search(f"hits.hits.{part},hits.hits.sort", {**body, "size": min(PAGE, count - done)})
        body["search_after"] = page["hits"]["hits"][-1]["sort"]
        batches.append(convert(export, page["hits"]["hits"]))
    return pa.Table.from_batches(batches)


def _group_by(bench: Bench, dataset: Dataset, search: Search) -> tuple[Result, Result]:
    table = dataset.expected
    sizes = pc.multiply(pc.divide(table["bytes"], GROUP_WIDTH), GROUP_WIDTH)
    totals = [([], "count_all"), ("status", "sum"), ("duration_ms", "max")]
    expected = table.append_column("size", sizes).group_by("size").aggregate(totals).sort_by("size")
    sql = (
        f"SELECT bytes // {GROUP_WIDTH} * {GROUP_WIDTH} AS size, count(*) AS count_all, sum(status) AS "
        f'status_sum, max(duration_ms) AS duration_ms_max FROM "{dataset.index}" GROUP BY size'
    )
    ours = Contender("Shardflight, from disk", lambda: bench.client.sql(sql, read="local").to_table())
    peers = (
        Contender(f"composite, pages of {page:,}", partial(_composite, search, page))
        for page in (PAGE, 65_000)  # nearly the most buckets that a cluster allows
    )
    return _against_best(bench, ours, peers, expected)


def _composite(search: Search, page: int) -> pa.Table:
    composite = {
        "size": page,
        "sources": [{"size": {"histogram": {"field": "bytes", "interval": GROUP_WIDTH}}}],
    }
    metrics = {"sum": {"sum": {"field": "status"}}, "max": {"max": {"field": "duration_ms"}}}
    body = {"size": 0, "track_total_hits": False, "aggs": {"all": {"composite": composite, "aggs": metrics}}}
    buckets: list[Any] = []
    while True:
        found = search("aggregations", body)["aggregations"]["all"]
        buckets += found["buckets"]
        if len(found["buckets"]) < page:
            break
        composite["after"] = found["after_key"]
    flat = pa.Table.from_struct_array(pa.array(buckets)).flatten()
    columns = flat.select(["key.size", "doc_count", "sum.value", "max.value"])
    return columns.rename_columns(["size", "count_all", "status_sum", "duration_ms_max"])
