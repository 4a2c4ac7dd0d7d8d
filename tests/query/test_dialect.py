"""SQL means after parsing what it meant to DuckDB, and a slip is refused where it stands."""

import duckdb
import pytest
from sqlglot import exp

from flight_server.planner.statement import ParsedSql
from flight_server.planner.syntax.parsing import parse, render
from shardflight.errors import InvalidRequest

ROW = "(SELECT 119 AS n, 'Ab' AS s, 'month' AS unit, TIMESTAMP '2024-02-29 10:00' AS moment)"


@pytest.mark.parametrize(
    "expression",
    [
        *(
            f"moment - INTERVAL '5 {unit}'"
            for unit in ("mins", "min", "hr", "hrs", "mon", "yr", "secs", "days")
        ),
        "INTERVAL '1.5 hours'",
        "INTERVAL '2' DAY",
        "log2(n + 1)",
        "date_trunc(unit, moment)",
        "date_diff(unit, moment, TIMESTAMP '2025-01-01')",
        "date_add(moment, to_hours(n))",
        "regexp_replace(s, 'a', 'x', lower('I'))",
        "jaro_winkler_similarity(s, 'ab', 0.1)",
        "list_reduce([1, 2], lambda a, b: a * b, 5)",
        "(WITH log(a) AS (SELECT 1) FROM log)",
    ],
)
def test_an_expression_keeps_its_meaning(expression):
    sql = f"SELECT {expression} FROM {ROW}"
    with duckdb.connect() as database:
        assert database.sql(render(parse(sql, "The SQL", 0))).fetchall() == database.sql(sql).fetchall()


def test_ago_counts_from_the_moment_of_the_plan():
    sql = render(parse("SELECT epoch(ago(INTERVAL 1 HOUR)), epoch(ago('2 mins'))", "The SQL", 7_200_000))
    with duckdb.connect() as database:
        assert database.sql(sql).fetchall() == [(3600, 7080)]


def test_a_column_is_not_named_after_the_clock_or_a_bound_value():
    tree = parse("SELECT now(), ? + 1, now() AS t", "The SQL", 5, [exp.Literal.number(7)])
    assert tree.named_selects == ["now()", "($1 + 1)", "t"]


def test_a_field_may_be_named_like_a_keyword():
    assert render(parse("at > 1 AND offset < 2", "'where'", 0)) == '"at" > 1 AND "offset" < 2'


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT 'éééé', n BETWEEN 1 3, 5 FROM t", "column 28, near '3'"),
        ("SELECT a,, b FROM t", "column 10"),
        ("SELECT a\nFROM t WHERE a > > 1", "line 2, column 18"),
        ("SELECT a FROM t WHERE a < 3 AND", "near 'AND': something is missing"),
        ("SELECT a FROM logs*", "needs double quotes"),
        ("SELECT `a` FROM t", "with double quotes"),
        ("SELECT a FROM t WHERE @timestamp > now()", 'write "@timestamp"'),
        ("SELECT * FROM (PIVOT t ON a USING count(*))", "known at planning"),
        ("PIVOT t ON a USING count(*)", "known at planning"),
        ("SHOW timezone", "SHOW takes TABLES"),
        ("EXPLAIN ANALYZE FROM t", "leave out ANALYZE"),
        ("EXPLAIN\n SELECT a,, b FROM t", "line 2, column 11"),
        ("DESCRIBE logs-*", "needs double quotes"),
        ("SUMMARIZE 'a.csv'", "before a SELECT or a table"),
        ("WITH w AS (SELECT 1) FROM (DESCRIBE w)", "write the WITH after DESCRIBE"),
    ],
)
def test_a_slip_is_refused_with_its_cause(sql, cause):
    with pytest.raises(InvalidRequest, match=cause):
        ParsedSql(sql, 0)
