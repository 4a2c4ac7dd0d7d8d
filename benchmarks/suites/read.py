"""Log documents from request to table: both paths against tuned REST, helpers.scan and the ceiling."""

from benchmarks import datasets, report
from benchmarks.ceiling import ceiling
from benchmarks.contenders import helpers_scan, print_comparison, product
from benchmarks.harness import Bench
from benchmarks.tuned_rest import measure_tuned_rest
from flight_server.demo.sample import EIGHT_COLUMNS

# A title, the columns, and the least ratio of a read from disk to tuned REST.
WORKLOADS = [
    ("8 doc-value columns", list(EIGHT_COLUMNS), 30.0),
    ("3 columns", ["timestamp", "service", "bytes"], 60.0),
    ("Whole documents", None, 7.0),
]
FALLBACK_TARGET = 1.0
CEILING_TARGET = 0.4


def run(bench: Bench) -> None:
    dataset = datasets.load(bench.node, datasets.LOGS, bench.rows)
    report.paragraph(f"## Reading\n\n{dataset.describe(bench.node)}")
    fallbacks = []
    for title, columns, target in WORKLOADS:
        expected = dataset.expected.select(columns) if columns else dataset.expected
        request = {"columns": columns} if columns else {}
        local = bench.measure(product(bench, dataset, "local", **request), expected)
        rest = bench.measure(product(bench, dataset, "rest", **request), expected)
        # After the product's REST path, so that the peer meets the warmer node.
        tuned = measure_tuned_rest(bench, dataset, expected)
        scan = bench.measure(helpers_scan(bench, dataset, expected.schema), expected, repeat=1)
        with ceiling(expected) as from_memory:
            top = bench.measure(from_memory, expected)
        report.paragraph(f"### {title}")
        print_comparison(
            tuned, [(local, target), (rest, FALLBACK_TARGET), (tuned, None), (scan, None), (top, None)]
        )
        ratio = local.rows_per_second / tuned.rows_per_second
        bench.note_target(title, f"{ratio:.1f}× tuned REST", f"{target:g}×", ratio >= target)
        if columns == list(EIGHT_COLUMNS):
            share = local.rows_per_second / top.rows_per_second
            bench.note_target(
                title, f"{share:.0%} of the ceiling", f"{CEILING_TARGET:.0%}", share >= CEILING_TARGET
            )
        fallbacks.append(rest.rows_per_second / tuned.rows_per_second)
    result = f"{min(fallbacks):.2f}× to {max(fallbacks):.2f}× tuned REST"
    bench.note_target("REST fallback", result, f"{FALLBACK_TARGET:g}×", min(fallbacks) >= FALLBACK_TARGET)
