"""Like nyc_taxis, and a keyword whose values all differ."""

from dataclasses import replace

from benchmarks import datasets, lookalikes, report
from benchmarks.contenders import print_comparison, product
from benchmarks.harness import Bench
from benchmarks.tuned_rest import measure_tuned_rest


def run(bench: Bench) -> None:
    report.paragraph("## Other workloads")
    taxis = datasets.load(bench.node, lookalikes.TAXIS, bench.rows // 4)
    _compare(bench, "Like `nyc_taxis`: whole documents", taxis)
    _distinct_keywords(bench)


def _distinct_keywords(bench: Bench) -> None:
    dataset = datasets.load(bench.node, lookalikes.TRACES, bench.rows)
    bench.node.call("POST", f"/{dataset.index}/_forcemerge", max_num_segments=1)
    datasets.settle(bench.node, dataset.index)
    _compare(bench, "A time and a keyword whose values all differ", dataset)


def _compare(bench: Bench, title: str, dataset: datasets.Dataset) -> None:
    first, later = (product(bench, dataset, "local", accelerate=each) for each in (False, True))
    first, later = (
        replace(first, name="Shardflight, a first read"),
        replace(later, name="Shardflight, later reads"),
    )
    results = bench.measure_in_turn([first, later], dataset.expected)
    tuned = measure_tuned_rest(bench, dataset, dataset.expected)
    report.paragraph(f"### {title}\n\n{dataset.describe(bench.node)}")
    print_comparison(tuned, [(each, None) for each in (*results, tuned)])
