"""The product and the usual script as contenders, and the table that compares results."""

from collections.abc import Iterable
from functools import partial
from itertools import islice
from typing import Any

import pyarrow as pa
from opensearchpy import OpenSearch, helpers

from benchmarks import report
from benchmarks.datasets import Dataset
from benchmarks.harness import Bench, Contender, Result
from benchmarks.tuned_rest import as_sent

_REST_WARM_UP_ROWS = 200_000
_PATHS = {"local": "Shardflight, from disk", "rest": "Shardflight, over REST"}


def product(bench: Bench, dataset: Dataset, read: str, **request: Any) -> Contender:
    """Planning is timed too: each run makes a new scan."""
    request["read"] = read

    def table(**more: Any) -> pa.Table:
        return bench.client.scan(dataset.index, **(more | request)).to_table()

    warm_up = partial(table, limit=_REST_WARM_UP_ROWS) if read == "rest" else None
    return Contender(_PATHS[read], table, [bench.server.pid], warm_up)


def helpers_scan(bench: Bench, dataset: Dataset, schema: pa.Schema) -> Contender:
    """The official client's scan helper with its defaults."""
    query = {"_source": schema.names} if len(schema) < dataset.expected.num_columns else {}

    def read(limit: int | None = None) -> pa.Table:
        with OpenSearch(bench.node.url, timeout=300) as client:
            hits = helpers.scan(client, query=query, index=dataset.index)
            documents = [hit["_source"] for hit in islice(hits, limit)]
            del hits  # Clears its scroll while the client is open.
        return pa.Table.from_pylist(documents, as_sent(schema))

    return Contender("`opensearchpy.helpers.scan`", read, warm_up=partial(read, 20_000))


def print_comparison(peer: Result, results: Iterable[tuple[Result, float | None]]) -> None:
    """Each result comes with the least ratio to `peer` that it should reach, if it has a target."""
    header = [
        "",
        "rows/s",
        "× tuned REST",
        "target",
        "seconds",
        "CPU seconds",
        "client MB",
        "server MB",
        "runs",
    ]
    rows = []
    for result, target in results:
        ratio = result.rows_per_second / peer.rows_per_second
        server_bytes = max(run.server_bytes for run in result.runs)
        rows.append(
            [
                result.name,
                f"{result.rows_per_second:,.0f}",
                f"{ratio:.2f}",
                report.verdict(f"{target:g}×", ratio >= target) if target else "",
                f"{result.median.seconds:.2f}",
                f"{result.median.cpu_seconds:.2f}",
                report.megabytes(max(run.client_bytes for run in result.runs)),
                report.megabytes(server_bytes) if server_bytes else "",
                str(len(result.runs)),
            ]
        )
    report.table(header, rows)
