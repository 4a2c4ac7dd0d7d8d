"""Log documents from request to table: both paths against tuned REST, helpers.scan and the ceiling."""

from benchmarks import datasets, report
from benchmarks.ceiling import ceiling
from benchmarks.contenders import helpers_scan, print_comparison, product
from benchmarks.harness import Bench
from benchmarks.tuned_rest import tuned_rest
from flight_server.demo.sample import EIGHT_COLUMNS

# A title, the columns, and the least ratio of a read from disk to tuned REST.
WORKLOADS = [
    ("8 doc-value columns", list(EIGHT_COLUMNS), 75.0),
    ("3 columns", ["timestamp", "service", "bytes"], 60.0),
    ("Whole documents", None, 20.0),
]
FALLBACK_TARGET = 1.0
CEILING_TARGET = 0.4


def run(bench: Bench) -> None:
    dataset = datasets.load(bench.node, datasets.LOGS, bench.rows)
    report.paragraph(f"## Reading\n\n{dataset.describe(bench.node)}")
    tenth = datasets.load(bench.node, datasets.LOGS, bench.rows // 10)
    fallbacks = []
    for title, columns, target in WORKLOADS:
        expected = dataset.expected.select(columns) if columns else dataset.expected
        # Each read is a first one: the suite `ecs` measures what a profile adds.
        request = {"accelerate": False, **({"columns": columns} if columns else {})}
        paths = [product(bench, dataset, path, **request) for path in ("local", "rest")]
        with tuned_rest(bench, dataset, expected.schema) as peer, ceiling(expected) as from_memory:
            top, local, rest, tuned = bench.measure_in_turn([from_memory, *paths, peer], expected)
        few = tenth.expected.select(expected.column_names)
        scan = bench.measure(helpers_scan(bench, tenth, few.schema), few, repeat=1)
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
