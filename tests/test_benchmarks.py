"""The benchmarks' data, peers and checks are right. Nothing here is timed."""

import json
from contextlib import ExitStack
from dataclasses import replace

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import shapely

from benchmarks import datasets, web_logs
from benchmarks.ceiling import ceiling
from benchmarks.contenders import helpers_scan
from benchmarks.harness import Bench, WrongResult, check_rows
from benchmarks.questions import QUESTIONS
from benchmarks.searching import searching
from benchmarks.suites.analyst import ROUNDING, within
from benchmarks.tuned_rest import measure_tuned_rest
from flight_server.demo import sample
from flight_server.demo.run import load_sample, scroll
from tests.support.indexes import unique_name


@pytest.fixture
def bench(node3):
    with ExitStack() as stack:
        yield Bench(node3, rows=2000, repeat=1, stack=stack)


@pytest.fixture
def load(bench, make_index3):
    def load(shape):
        shape = replace(shape, name=unique_name(shape.name))
        make_index3.adopt(datasets.Dataset(shape, bench.rows).index)
        return datasets.load(bench.node, shape, bench.rows)

    return load


def test_sample_json_says_what_the_sample_table_holds():
    table = sample.logs(np.arange(5000))
    documents = [json.loads(text) for text in sample.json_objects(sample.json_values(table)).to_pylist()]
    assert pa.Table.from_pylist(documents).cast(table.schema).equals(table)
    assert all(type(document["duration_ms"]) is float for document in documents)
    assert sample.logs(np.array([4321])).equals(table.slice(4321, 1))


def test_the_check_takes_any_order_and_spelling_but_no_other_row():
    expected = sample.logs(np.arange(50))
    points = [shapely.Point(place["lon"], place["lat"]).wkb for place in expected["location"].to_pylist()]
    respelled = expected.drop_columns("location").append_column("location", pa.array(points))
    check_rows("it", respelled.take(np.arange(50)[::-1]), expected)
    with pytest.raises(WrongResult, match="49 rows"):
        check_rows("it", expected.slice(1), expected)
    with pytest.raises(WrongResult, match="timestamp"):
        check_rows("it", expected.take([1, *range(1, 50)]), expected)
    with pytest.raises(WrongResult, match="location"):
        check_rows("it", respelled.set_column(10, "location", pa.array(points[::-1])), expected)


def test_the_demos_scroll_reads_its_sample(node3, make_index3):
    index = make_index3.adopt(unique_name())
    load_sample(node3, index.name, 2500)
    expected = sample.logs(np.arange(2500))
    check_rows("scroll", scroll(node3, index.name, expected.column_names), expected)


@pytest.mark.full
@pytest.mark.parametrize(
    "shape", [datasets.LOGS, datasets.DYNAMIC, datasets.MESSY, web_logs.ORDERS], ids=lambda each: each.name
)
def test_tuned_rest_returns_the_loaded_documents(bench, load, shape):
    dataset = load(shape)
    assert measure_tuned_rest(bench, dataset, dataset.expected).rows == dataset.live_rows < bench.rows


@pytest.mark.full
def test_every_peer_returns_the_chosen_columns(bench, load):
    dataset = load(datasets.LOGS)
    expected = dataset.expected.select(sample.EIGHT_COLUMNS)
    with ceiling(expected) as from_memory:
        results = [
            measure_tuned_rest(bench, dataset, expected),
            bench.measure(helpers_scan(bench, dataset, expected.schema), expected),
            bench.measure(from_memory, expected),
        ]
    assert [result.rows for result in results] == [dataset.live_rows] * 3


@pytest.mark.full
def test_the_node_and_the_server_answer_the_analysts_questions(bench, load, client3):
    logs = load(web_logs.ecs_shape(None))
    with searching(bench, logs) as search, duckdb.connect() as database:
        database.execute("SET TimeZone = 'UTC'")
        database.register("loaded", logs.expected)
        for question in QUESTIONS:
            expected = database.sql(f"FROM ({question.plain_sql('loaded')}) ORDER BY 1").to_arrow_table()
            ours = client3.sql(question.sql.format(f'"{logs.index}"')).to_table()
            check_rows(question.title, within(ROUNDING, expected, ours), expected)
            theirs = within(question.error or ROUNDING, expected, question.aggregation(search))
            check_rows(question.title, theirs, expected)


def test_an_estimate_passes_only_within_its_error():
    expected, found = (
        pa.table({"key": ["a", "b"], "n": [100, 200]}),
        pa.table({"key": ["b", "a"], "n": [204, 99]}),
    )
    check_rows("it", within(0.05, expected, found), expected)
    with pytest.raises(WrongResult, match="wrong values in n"):
        check_rows("it", within(0.01, expected, found), expected)
