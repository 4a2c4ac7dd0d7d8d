"""Whole documents from a dynamically mapped index and from a messy one, against tuned REST."""

from benchmarks import datasets, report
from benchmarks.contenders import print_comparison, product
from benchmarks.harness import Bench
from benchmarks.tuned_rest import measure_tuned_rest

SHAPES = {
    "Dynamically mapped": datasets.DYNAMIC,
    "Messy: a tenth of the documents quote their numbers or hold a list": datasets.MESSY,
}
TARGET = 2.5


def run(bench: Bench) -> None:
    report.paragraph("## Whole documents of other shapes")
    for title, shape in SHAPES.items():
        dataset = datasets.load(bench.node, shape, bench.rows)
        local = bench.measure(product(bench, dataset, "local"), dataset.expected)
        rest = bench.measure(product(bench, dataset, "rest"), dataset.expected, repeat=1)
        tuned = measure_tuned_rest(bench, dataset, dataset.expected)
        report.paragraph(f"### {title}\n\n{dataset.describe(bench.node)}")
        print_comparison(tuned, [(local, TARGET), (rest, None), (tuned, None)])
