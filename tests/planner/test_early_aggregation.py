"""A table that is aggregated before its join gives what DuckDB gives on its rows."""

from random import Random

import pyarrow as pa
import pytest
from sqlglot import exp

from flight_server.planner.rewrites.eager_aggregation import aggregate_before_joins
from flight_server.planner.statement import ParsedSql
from flight_server.spi.namespace import SchemaNamespace
from tests.planner.test_subqueries import AGGREGATED, check
from tests.query.world import seeds

OTHERS = [
    "(VALUES ('a', 1, 'x'), ('a', 2, 'y'), ('ab', 7, 'x'), ('none', 0, NULL), (NULL, 1, 'z')) o(w, n, Team)",
    "(SELECT word AS w, id % 4 AS n, word AS team FROM labels WHERE id < 9) AS o",
    "(SELECT capped AS w, min(i8) AS n, 'x' AS team FROM things GROUP BY 1) AS o",
]
JOINS = [
    "things AS t JOIN {} ON t.word = w",
    "things AS t LEFT JOIN {} ON t.shop.city = o.w AND t.i8 >= n",
    "{} JOIN things AS t ON n = shop.size",
    "{} LEFT JOIN things AS t ON w = t.word AND t.i32 <> 1",
    "things AS t JOIN {} ON lower(word) = 'none'",
]
KEYS = ["team", "t.shop.size", "Flag", "upper(team)", "n + i8::INT AS both_sides"]
CALLS = [
    "count(*)",
    "count(i32)",
    "sum(t.i64)",
    "avg(defaulted)",
    "min(millis)",
    "max(n)",
    "max(capped) AS n",
]
CALLS += ["count(DISTINCT w)", "sum(shop.size) / count(*)"]
FILTERS = ["", "", "WHERE t.i32 > 0", "WHERE flag AND n < 5", "WHERE flag OR n = 1"]


def test_drawn_joins_give_what_duckdb_gives(memory, oracle):
    for random in map(Random, seeds(30)):
        keys, calls = random.sample(KEYS, random.randint(0, 1)), random.sample(CALLS, random.randint(1, 3))
        source = random.choice(JOINS).format(random.choice(OTHERS[: random.choice([1, 3])]))
        rest = random.choice(["GROUP BY 1", "GROUP BY ALL HAVING count(*) > 3"]) if keys else ""
        items = ", ".join([*keys, *calls, "count(*) AS total"])
        sql = f"SELECT {items} FROM {source} {random.choice(FILTERS)} {rest}"
        check(memory, oracle, sql, False)
        assert AGGREGATED in str(memory.sql(sql).explain()["steps"]), sql


def test_the_wider_table_is_aggregated_and_a_with_may_hold_the_values(memory, oracle):
    with_values = "WITH v(w, n) AS (VALUES ('a', 1)) SELECT sum(i8) FROM things, v WHERE word = w"
    check(memory, oracle, with_values, False)
    assert AGGREGATED in str(memory.sql(with_values).explain()["steps"])
    tree = ParsedSql("SELECT count(*) FROM small s LEFT JOIN wide w ON s.a = w.b", 0).tree
    schemas = {"small": {"a": pa.int8()}, "wide": {"b": pa.int8(), "c": pa.int8()}}
    aggregate_before_joins(tree, {name: SchemaNamespace(pa.schema(each)) for name, each in schemas.items()})
    assert tree.find(exp.Subquery).find(exp.Table).name == "wide"


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT team, sum(n), count(*) FROM things JOIN {} ON word = w GROUP BY 1",
        "SELECT team, product(2), count(*) FROM things JOIN {} ON word = w AND id < 90 GROUP BY 1",
        "SELECT team, sum(i8 + n::INT) FROM things JOIN {} ON word = w GROUP BY 1",
        "SELECT team, count(*) FILTER (flag) FROM things JOIN {} ON word = w GROUP BY 1",
        "SELECT team, count(*) FROM things RIGHT JOIN {} ON word = w GROUP BY 1",
        "SELECT team, count(*) OVER () FROM things JOIN {} ON word = w",
        "SELECT team, count(*) FROM things, {} WHERE id < 0 GROUP BY 1",
        "SELECT team, count(t) FROM things t JOIN {} ON word = w GROUP BY 1",
        "SELECT team, -sum(i8) AS i8 FROM things JOIN {} ON word = w GROUP BY 1 ORDER BY i8 LIMIT 1",
        "SELECT word, team FROM things JOIN {} ON word = w WHERE id > (SELECT min(id) FROM labels)",
        "SELECT count(*) FROM labels JOIN (VALUES (1)) v(x) ON word = '1' WHERE word::INT > 0",
        "SELECT team, count(*) FROM {} FULL JOIN things ON word = w GROUP BY 1",
        "SELECT i8, team FROM things JOIN (SELECT max(id) AS team FROM labels) o ON i8 < team",
    ],
)
def test_what_can_tell_groups_from_rows_gets_the_rows(memory, oracle, sql):
    check(memory, oracle, sql.format(OTHERS[0]), False)
