"""Whole documents from a dynamically mapped index and from a messy one, against tuned REST."""

from benchmarks import datasets, report
from benchmarks.contenders import print_comparison, product
from benchmarks.harness import Bench
from benchmarks.tuned_rest import tuned_rest

# A title, the index, and the least ratio to tuned REST.
SHAPES = [
    ("Dynamically mapped", datasets.DYNAMIC, 20.0),
    ("Messy: a tenth of the documents quote their numbers or hold a list", datasets.MESSY, 2.5),
]


def run(bench: Bench) -> None:
    report.paragraph("## Whole documents of other shapes")
    for title, shape, target in SHAPES:
        dataset = datasets.load(bench.node, shape, bench.rows // 4)
        with tuned_rest(bench, dataset, dataset.expected.schema) as peer:
            ours = product(bench, dataset, "local", accelerate=False)
            local, tuned = bench.measure_in_turn([ours, peer], dataset.expected)
        rest = bench.measure(product(bench, dataset, "rest"), dataset.expected, repeat=1)
        report.paragraph(f"### {title}\n\n{dataset.describe(bench.node)}")
        print_comparison(tuned, [(local, target), (rest, None), (tuned, None)])
        if shape is datasets.DYNAMIC:
            ratio = local.rows_per_second / tuned.rows_per_second
            work = "Whole documents, dynamically mapped"
            bench.note_target(work, f"{ratio:.1f}× tuned REST", f"{target:g}×", ratio >= target)
