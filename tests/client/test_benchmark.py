from dataclasses import replace

import pytest

from benchmarks import datasets
from benchmarks.harness import Bench
from benchmarks.suites import engines
from tests.support.indexes import unique_name


@pytest.mark.full
def test_every_contender_of_the_engines_suite_returns_the_documents(
    node3, server3, client, make_index3, monkeypatch, capsys
):
    monkeypatch.setattr(datasets, "LOGS", replace(datasets.LOGS, name=unique_name()))
    for rows in (3000, 300):
        make_index3.adopt(datasets.Dataset(datasets.LOGS, rows).index)
    bench = Bench(node3, rows=3000, repeat=1, stack=None)
    bench.server, bench.client = server3, client
    engines.run(bench)
    printed = capsys.readouterr().out
    assert [printed.count(f"| {name}") for name in ("Polars", "DuckDB", "`elasticdump")] == [2, 2, 1]
