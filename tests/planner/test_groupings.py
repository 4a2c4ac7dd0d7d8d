"""The partial aggregates that Arrow computes are those that DuckDB would."""

from random import Random

import pyarrow as pa
import pytest

from flight_server.operators.duck import evaluate
from flight_server.planner.select.groupings import as_grouping
from flight_server.planner.syntax.parsing import parse
from tests.query.world import seeds

VALUES = {
    pa.string(): ["", "a", "A", "é", "a\0", "x" * 40],
    pa.bool_(): [True, False],
    pa.int8(): [-128, 0, 127],
    pa.int64(): [-(2**50), -1, 0, 2**50],
    pa.timestamp("ms", "UTC"): [-(2**53), -86_400_001, -60_000, -1, 0, 999, 1_735_689_659_999, 2**53],
    pa.float64(): [float("nan"), -0.0, 1.5],
}
KEYS = [f"c{n}" for n in range(5)] + [f"date_trunc('{it}', c4)" for it in ("second", "Minute", "hour", "day")]
CALLS = [
    "count(*)",
    "count(c0)",
    "count(c5)",
    "sum(c2)",
    "sum(c3)",
    "min(c2)",
    "max(c3)",
    "min(c4)",
    "max(c4)",
]


def both_ways(table, keys, calls):
    sql = f"SELECT {', '.join(f'{it} AS x{n}' for n, it in enumerate([*keys, *calls]))} FROM t GROUP BY ALL"
    expected = evaluate(sql, table, trusted=True)
    keys, calls = ([parse(each, "It", 0) for each in part] for part in (keys, calls))
    return as_grouping(keys, calls, table.column_names, table.schema, expected.schema), expected


def drawn_table(random, rows):
    def column(kind, values):
        values = random.choice([values, [*values, None], [None]])
        return pa.chunked_array([random.choices(values, k=rows) for _ in range(2)], kind)[rows // 3 :]

    return pa.table({f"c{n}": column(*each) for n, each in enumerate(VALUES.items())})


def test_drawn_groupings_give_what_duckdb_gives():
    for random in map(Random, seeds(60)):
        table = drawn_table(random, random.choice([0, 1, 9, 300]))
        keys = random.sample(KEYS, random.randint(0, 3))
        calls = random.sample(CALLS, random.randint(not keys, 4))
        grouping, expected = both_ways(table, keys, calls)
        order = [(name, "ascending") for name in expected.column_names]
        assert grouping.of(table).sort_by(order).equals(expected.sort_by(order)), (keys, calls)


@pytest.mark.parametrize(
    ("key", "call"),
    [
        ("c5", "count(*)"),
        ("time_bucket(INTERVAL 7 HOUR, c4)", "count(*)"),
        ("c0 COLLATE NOCASE", "count(*)"),
        ("c0", "min(c0)"),
        ("c0", "count()"),
        ("c0", "max(c2, 2)"),
        ("c0", "count(*) FILTER (c1)"),
    ],
)
def test_anything_else_is_left_to_duckdb(key, call):
    assert both_ways(drawn_table(Random(0), 1), [key], [call])[0] is None


def test_values_out_of_range_are_left_to_duckdb():
    table = pa.table({"c0": [2**62, 2**62], "c1": pa.array([0, 0], pa.timestamp("ms", "UTC"))})
    assert both_ways(table, [], ["sum(c0)"])[0].of(table) is None
    far = table.set_column(1, "c1", pa.array([0, -(2**63)], pa.timestamp("ms", "UTC")))
    assert both_ways(table, ["c1"], [])[0].of(far) is None


def test_keys_that_seldom_repeat_are_passed_on_as_they_are():
    table = pa.table({"c0": [*range(20_000), 7], "c1": [n % 900 for n in range(20_001)]})
    assert both_ways(table, ["c0"], [])[0].of(table)[0].equals(table[0])
    assert both_ways(table, ["c0"], ["count(*)"])[0].of(table).num_rows == 20_000
    assert both_ways(table, ["c1"], [])[0].of(table).num_rows == 900


@pytest.mark.parametrize("call", ["max(c5)", "sum(c5)", "favg(c2)"])
def test_arrow_leaves_floats_to_duckdb(call):
    table = drawn_table(Random(0), 1)
    assert both_ways(table, ["c0"], [call])[0].of(table) is None
