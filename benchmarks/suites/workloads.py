"""Like nyc_taxis and big5; an ECS-style index under constant indexing; a keyword whose values all differ."""

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks import datasets, lookalikes, report
from benchmarks.contenders import print_comparison, product
from benchmarks.harness import Bench, Contender, Result
from benchmarks.tuned_rest import measure_tuned_rest
from flight_server.demo import sample
from shardflight.request import Values

DOCUMENTS_A_SECOND = 1000


def run(bench: Bench) -> None:
    report.paragraph("## Other workloads")
    taxis = datasets.load(bench.node, lookalikes.TAXIS, bench.rows // 4)
    events = datasets.load(bench.node, lookalikes.EVENTS, bench.rows // 8)
    for title, dataset in (("Like `nyc_taxis`", taxis), ("Like `big5`", events)):
        _compare(bench, f"{title}: whole documents", dataset)
    _under_indexing(bench, events)
    _distinct_keywords(bench)


def _distinct_keywords(bench: Bench) -> None:
    dataset = datasets.load(bench.node, lookalikes.TRACES, bench.rows)
    bench.node.call("POST", f"/{dataset.index}/_forcemerge", max_num_segments=1)
    datasets.settle(bench.node, dataset.index)
    _compare(bench, "A time and a keyword whose values all differ", dataset)


def _compare(bench: Bench, title: str, dataset: datasets.Dataset) -> None:
    local = bench.measure(product(bench, dataset, "local"), dataset.expected)
    tuned = measure_tuned_rest(bench, dataset, dataset.expected)
    report.paragraph(f"### {title}\n\n{dataset.describe(bench.node)}")
    print_comparison(tuned, [(local, None), (tuned, None)])


def _under_indexing(bench: Bench, dataset: datasets.Dataset) -> None:
    """Each read must flush first. What the writer adds is read too, and dropped before the check."""
    expected = dataset.expected.drop_columns("message")
    last = expected["@timestamp"][-1]
    stale_before = bench.server.metric("shardflight_fallbacks_total")
    with datasets.copies(bench.node, dataset) as [index], _indexing(bench, dataset, index):

        def first_read(values: Values) -> Result:
            def read() -> pa.Table:
                scan = bench.client.scan(index, columns=["-message"], values=values)
                return scan.to_table().filter(pc.field("@timestamp") <= last)

            return bench.measure(Contender(f"Shardflight, `{values}`", read, [bench.server.pid]), expected)

        results = [first_read("exact"), first_read("indexed")]
        older = {"range": {"@timestamp": {"lte": last.value, "format": "epoch_millis"}}}
        tuned = measure_tuned_rest(bench, replace(dataset, copied_to=index), expected, older)
    stale = bench.server.metric("shardflight_fallbacks_total") - stale_before
    report.paragraph(
        "### ECS-style keywords under constant indexing\n\nThe same index without `message`, while "
        f"{DOCUMENTS_A_SECOND:,} documents a second are added. Objects are read whole, so no read leaves a "
        f"proof for the next, and each is a first read. Reads of a shard that fell back to REST: {stale:.0f}."
    )
    print_comparison(tuned, [(each, None) for each in (*results, tuned)])


@contextmanager
def _indexing(bench: Bench, dataset: datasets.Dataset, index: str) -> Iterator[None]:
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
