"""Subqueries and WITH give what DuckDB gives on the whole table, and their work is done at the splits."""

from random import Random

import pytest

from tests.query.test_duels import difference
from tests.query.world import rows, seeds

AGGREGATED = "Each shard aggregates its rows"
# Each gives the columns id, word, n and shop. Some swap names, or hide columns that the outer query defines.
INNER = [
    "SELECT id, word, i8 AS n, shop FROM things",
    "SELECT *, i32 AS n FROM things WHERE flag",
    "SELECT t.*, i8 + 1000 AS n FROM things t WHERE t.id % 3 > 0 ORDER BY capped",
    "SELECT id, capped AS word, word AS capped, length(word) AS n, shop FROM things WHERE word < 'b'",
    "SELECT id, lower(word) AS word, shop.size AS n, shop FROM things ORDER BY i64 DESC, id LIMIT 900",
    "SELECT *, 2 AS n FROM things ORDER BY id LIMIT 300 OFFSET 5",
    "SELECT id, word, i8::HUGEINT AS n, shop FROM things ORDER BY id LIMIT 70",
    "SELECT min(id) AS id, word, sum(i8) AS n, shop FROM things GROUP BY word, shop HAVING count(*) > 1",
    "SELECT max(id) AS id, word, id AS other, count(*) AS n, shop FROM things GROUP BY word, things.id, shop",
    "SELECT count(*) AS id, word, min(i8) AS n, shop FROM things GROUP BY ROLLUP (word, shop)",
    "SELECT mean(i8)::INT AS id, 'a' AS word, product(1)::INT AS n, {'size': 1} AS shop FROM things",
    "SELECT DISTINCT i32 AS id, word, i8 AS n, shop FROM things",
    "SELECT DISTINCT ON (i8) id, word, i8 AS n, shop FROM things ORDER BY i8, id",
    "SELECT id, word, row_number() OVER (PARTITION BY shop.city ORDER BY id) AS n, shop FROM things",
    "SELECT id, word, unnest(counts) AS n, shop FROM things",
    "SELECT a.id, b.word, a.shop.size AS n, b.shop FROM things a LEFT JOIN things b ON a.id = 2 * b.id",
    "SELECT id, word, i8 AS n, shop FROM things WHERE flag UNION ALL SELECT id, capped, 1, shop FROM things",
]
WRAPPERS = [
    "SELECT * FROM {q} {where}",
    "SELECT q.id, q.word, n, shop FROM {q} {where}",
    "SELECT n AS id, word, id AS n, shop FROM {q} {where}",
    "SELECT id, word, n // 2 AS n, shop FROM {q} {where}",
]
OUTER = [
    "SELECT * FROM {q} {where}",
    "SELECT count(*) FROM {q} {where}",
    "SELECT Word, N // 2, q.shop.size FROM {q} {where}",
    "SELECT word, count(*), sum(n) AS n FROM {q} {where} GROUP BY word ORDER BY n, 1",
    "SELECT n % 3 AS i32, max(id) FROM (SELECT id, n FROM {q} {where}) GROUP BY i32",
    "SELECT n % 3 AS k, max(id) AS id FROM {q} {where} GROUP BY k HAVING max(q.id) > 5 ORDER BY k",
    "SELECT shop.size, avg(n) FILTER (word > 'a') FROM {q} {where} GROUP BY ALL",
    "SELECT -id::BIGINT AS id, n FROM {q} {where} ORDER BY id, n LIMIT 9",
    "SELECT -id::BIGINT AS id, n FROM {q} {where} ORDER BY id + 0, n, 1 LIMIT 9",
    "SELECT DISTINCT n, word FROM {q} {where}",
    "SELECT count(DISTINCT q) FROM {q} {where}",
    "SELECT id, rank() OVER (ORDER BY n, shop.size) FROM {q} {where}",
    "SELECT q.id, o.shop.city FROM {q} {side} JOIN (FROM things) o ON q.id = o.id + 1 {qualified}",
    "SELECT id, q.n FROM (SELECT id FROM things WHERE i8 > 0) o {side} JOIN {q} USING (id) {qualified}",
    "SELECT id FROM things WHERE i32 IN (SELECT n FROM {q} {where})",
    "SELECT i8, (SELECT count(*) FROM {q} WHERE n = o.i8) FROM things o WHERE o.id < 20",
]
CONDITIONS = ["{}word = 'a'", "{}word IS NULL", "{}n > 1", "{}id < 700", "{}shop.size < 3", "{0}n < {0}id"]


def drawn_statement(random):
    definitions = []

    def around(template, inner):
        tests = random.sample(CONDITIONS, random.randint(0, 2))
        where = f"WHERE {random.choice([' AND ', ' AND ', ' OR ']).join(tests)}" if tests else ""
        source = f"({inner}) AS q"
        if random.random() < 0.4:
            definitions.append(f"w{len(definitions)} AS ({inner})")
            source = f"w{len(definitions) - 1} AS q"
        side = random.choice(["", "LEFT", "RIGHT", "FULL"])
        plain, qualified = (where.replace("{0}", "{}").replace("{}", each) for each in ("", "q."))
        return template.format(q=source, where=plain, qualified=qualified, side=side)

    sql = random.choice(INNER[: random.choice([4, 99, 99])])
    for _ in range(random.choice([0, 0, 1, 2])):
        sql = around(random.choice(WRAPPERS), sql)
    sql = around(random.choice(OUTER), sql)
    return f"WITH {', '.join(definitions)} {sql}" if definitions else sql


def check(memory, oracle, sql, is_ordered):
    expected = oracle.sql(sql)
    found, table = memory.sql(sql).to_table(), expected.to_arrow_table()
    assert (found.column_names, found.schema.types) == (expected.columns, table.schema.types), sql
    assert difference(rows(found), rows(table), is_ordered) is None, sql


def test_drawn_wrappers_give_what_duckdb_gives(memory, oracle):
    for random in map(Random, seeds(40)):
        sql = drawn_statement(random)
        check(memory, oracle, sql, "ORDER BY" in sql.rpartition(" q")[2])


@pytest.mark.parametrize(
    "sql",
    [
        "WITH things AS (FROM things WHERE id < 9) SELECT id FROM things ORDER BY 1",
        "WITH a AS (SELECT id FROM things), things AS (SELECT 5 AS id) SELECT max(a.id) FROM a, things",
        "WITH a AS (SELECT id FROM things) FROM (WITH things AS (SELECT 5 AS id) SELECT max(id) FROM a)",
        "WITH a AS (FROM things WHERE id < 9) SELECT x.id, y.word FROM a x JOIN a y USING (id) ORDER BY 1",
        'WITH t AS (SELECT 7 AS k0), "part 0" AS (SELECT 8) FROM t, "part 0", (SELECT max(id) FROM things)',
        "WITH a(x) AS (SELECT id, word FROM things) SELECT max(x), max(word) FROM a",
        "SELECT id FROM (SELECT id, word FROM things ORDER BY word DESC, id) LIMIT 7",
        "SELECT list(id) AS ids FROM (SELECT id FROM things WHERE id < 50 ORDER BY id DESC)",
        "SELECT count(*) FROM (SELECT DISTINCT * FROM things)",
        "SELECT max(id_1) FROM (FROM things a JOIN things b ON a.id = b.id + 1)",
        "SELECT c, count(*) FROM (SELECT 2 AS c FROM things WHERE id < 0) GROUP BY ALL",
        "SELECT s // 7, typeof(s) FROM (SELECT sum(id) AS s FROM things)",
        "SELECT shop.size, count(*), rank() OVER (ORDER BY shop.size) FROM things GROUP BY shop ORDER BY ALL",
        "SELECT shop.SIZE + 1, shop.City, sum(id) OVER () FROM things ORDER BY id LIMIT 3",
    ],
    ids=lambda sql: sql[:50],
)
def test_names_and_order_keep_their_meaning(memory, oracle, sql):
    check(memory, oracle, sql, is_ordered=True)


@pytest.mark.parametrize(
    ("sql", "step", "filters", "columns"),
    [
        (
            """SELECT date_trunc('day', at), count(*) FROM (SELECT *, millis AS "at" FROM things WHERE flag
            ORDER BY id) AS virtual_table WHERE "shop.size" > 1 GROUP BY 1""".replace(", at)", ', "at")'),
            AGGREGATED,
            ['"flag"', '"shop.size" > 1'],
            {"millis"},
        ),
        (
            "WITH a AS (FROM things), b AS (FROM a WHERE id > 5) SELECT word, stddev(i8) FROM b GROUP BY 1",
            AGGREGATED,
            ['"id" > 5'],
            {"word", "i8"},
        ),
        (
            "FROM (FROM (SELECT word AS w, count(*) AS n FROM things GROUP BY 1)) WHERE w > 'a' AND n > 1",
            AGGREGATED,
            ["\"word\" > 'a'"],
            {"word"},
        ),
        (
            "FROM (SELECT word, i8 FROM things GROUP BY ALL HAVING count(*) > 1) WHERE word = 'a' AND i8 = 1",
            AGGREGATED,
            ["\"word\" = 'a'", '"i8" = 1'],
            {"word", "i8"},
        ),
        (
            "SELECT word FROM (FROM things ORDER BY id LIMIT 5) WHERE i8 > 0",
            "best 5",
            [],
            {"word", "id", "i8"},
        ),
        (
            "SELECT a.word FROM (FROM things) a JOIN things b ON a.id = b.shop.size WHERE a.id < 4",
            "DuckDB does the rest",
            ['"id" < 4'],
            {"word", "id", "shop.size"},
        ),
        (
            'SELECT count("t0"."id") FROM "things" AS "t0" WHERE ("t0"."shop")."size" > 1',
            AGGREGATED,
            ['"shop.size" > 1'],
            {"id"},
        ),
    ],
    ids=["virtual table", "with", "grouped", "having", "top rows", "join", "as Ibis names members"],
)
def test_the_splits_get_the_conditions_and_only_the_needed_columns(memory, sql, step, filters, columns):
    told = memory.sql(sql).explain()
    assert step in told["steps"][0]
    assert [each["condition"] for each in told["filters"]] == filters
    assert {each["name"] for each in told["columns"]} == columns


@pytest.mark.parametrize("test", ["word::INT > 0", "word = 1", "word IN (1, 2)"])
@pytest.mark.parametrize(
    "source",
    [
        "(SELECT word, id FROM labels GROUP BY word, id HAVING min(word) < 'a' AND min(id) > 1000) WHERE",
        "(SELECT word, id, min(word) < 'a' AND id > 1000 ok FROM labels GROUP BY word, id) WHERE ok AND",
        "(SELECT DISTINCT a.word, a.id FROM labels a JOIN range(1007, 2000, 50) b(n) ON a.id = b.n) WHERE",
    ],
    ids=["having", "aggregate", "join"],
)
def test_a_condition_does_not_fail_on_rows_that_are_dropped_first(memory, oracle, source, test):
    expected = oracle.sql("SELECT word, id FROM labels WHERE id % 50 = 7 AND id > 1000")
    expected = oracle.from_arrow(expected.to_arrow_table()).filter(test).fetchall()
    assert sorted(rows(memory.sql(f"SELECT word, id FROM {source} {test}").to_table())) == sorted(expected)


def test_drawn_variances_and_picks_are_split_and_give_what_duckdb_gives(memory, oracle):
    spreads = ["variance", "var_samp", "var_pop", "stddev", "stddev_samp", "stddev_pop"]
    numbers = [
        "i8",
        "id * 0.25",
        "u64",
        "shop.size",
        "i32 + 1e5",
        "nullif(id // 2400, 0) * id",
        "0.1 + 0 * id",
    ]
    numbers += ["CASE id WHEN 7 THEN 'inf'::DOUBLE WHEN 8 THEN 'nan'::DOUBLE ELSE id END"]
    for random in map(Random, seeds(16)):
        value = random.choice(["word", "millis", "shop", "nullif(id % 3, 0)", "u64"])
        rank = random.choice(["id", "id::TEXT", "CASE WHEN flag THEN -id END"])
        calls = [f"{random.choice(spreads)}({random.choice(numbers)})" for _ in range(2)]
        calls += [f"{random.choice(['arg_min', 'arg_max', 'max_by'])}({value}, {rank})"]
        calls = [call + random.choice(["", "", " FILTER (i8 > 1 OR flag)"]) for call in calls]
        calls = [f"if(isnan({call}), -1, {call})" for call in calls[:2]] + calls[2:]
        keys = random.choice(["", "word, ", "id // 2, ", "id % 900, flag, "])
        where = random.choice(["true", "true", "id < 0", "id = 7"])
        calls += random.choice([[], [], ["count(DISTINCT i8)"]])
        calls = [f"{call} AS c{number}" for number, call in enumerate(calls)]
        sql = f"SELECT {keys}{', '.join(calls)} FROM things WHERE {where} GROUP BY ALL"
        assert AGGREGATED in memory.sql(sql).explain()["steps"][0], sql
        check(memory, oracle, sql, is_ordered=False)


def test_a_variance_far_from_zero_keeps_its_digits(memory):
    sql = "SELECT var_pop(id + 1e12), stddev(1e300 + 0 * id), stddev(0.1::DOUBLE + 0 * id) FROM things"
    assert rows(memory.sql(sql).to_table()) == [(pytest.approx((2500**2 - 1) / 12, rel=1e-7), 0, 0)]


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT shop.id FROM shops ORDER BY id",
        "SELECT shop.id, count(*) FROM shops GROUP BY shop.id, id ORDER BY id",
        "SELECT shop.size, count(*) FROM things JOIN (VALUES (1, 2), (2, 1)) v(n, size) ON shop.size = n "
        "GROUP BY shop.size, v.size ORDER BY size",
        "SELECT shop.id AS id FROM shops ORDER BY id",
        "SELECT shop.id FROM (SELECT * FROM shops) ORDER BY id",
        "SELECT shop.id FROM (SELECT shop, -id AS id FROM shops) ORDER BY id LIMIT 2",
    ],
)
def test_a_members_name_does_not_hide_a_column_from_order_by(memory, oracle, sql):
    check(memory, oracle, sql, True)
