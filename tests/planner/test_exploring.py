"""SHOW, DESCRIBE, SUMMARIZE, EXPLAIN and information_schema give what DuckDB gives for the same table."""

import pytest
from adbc_driver_flightsql import dbapi

from shardflight.errors import InvalidRequest, NotFound
from tests.query.world import rows

COLUMNS = "column_name, ordinal_position, is_nullable, data_type"


def answer(client, sql):
    return rows(client.sql(sql).to_table())


@pytest.mark.parametrize(
    "sql",
    [
        "DESCRIBE things",
        "desc main.THINGS;",
        "DESCRIBE SELECT word, count(*) AS n, avg(i8) FROM things GROUP BY 1",
        "DESCRIBE SELECT a.id, b.id FROM things a JOIN things b USING (word)",
        "SELECT d.column_name FROM (DESCRIBE things) d WHERE column_type LIKE '%[]' ORDER BY 1",
        "SELECT count(*) FROM things WHERE 'word' IN (SELECT column_name FROM (DESCRIBE FROM things))",
        f"SELECT {COLUMNS} FROM information_schema.columns WHERE table_name = 'things'",
        """SELECT t.table_type, count(*) FROM information_schema.tables t JOIN INFORMATION_SCHEMA.COLUMNS c
            USING (table_name) WHERE c.table_name LIKE 'th%' AND t.table_schema = 'main' GROUP BY 1""",
        "SELECT count(*) FROM information_schema.table_constraints",
        """SELECT table_name, current_database() = table_catalog FROM information_schema.tables
            WHERE table_name = 'things' AND table_catalog = current_catalog""",
        "SELECT main.things.id, main.things.shop.size FROM main.things ORDER BY 1 LIMIT 3",
    ],
    ids=lambda sql: sql[:40],
)
def test_the_catalog_says_what_duckdbs_says(memory, oracle, sql):
    found, expected = memory.sql(sql).to_table(), oracle.sql(sql)
    assert (found.column_names, rows(found)) == (expected.columns, expected.fetchall())


def test_show_lists_the_tables(memory, things):
    for sql in ("SHOW TABLES", "/* a */ show tables from main ; -- b", "SHOW TABLES LIKE '%'"):
        assert memory.sql(sql).to_table().to_pydict() == {"name": ["labels", "odd", "shops", "things"]}
    assert answer(memory, "SHOW TABLES LIKE 'it''s {}'") == []
    assert answer(memory, "SHOW TABLES NOT LIKE 'o%'") == [("labels",), ("shops",), ("things",)]
    assert answer(memory, "SHOW ALL TABLES")[3][:4] == ("shardflight", "main", "things", things.column_names)
    assert answer(memory, "SHOW COLUMNS FROM odd") == answer(memory, "DESCRIBE odd")
    assert answer(memory, "SHOW DATABASES") == [("shardflight",)]
    assert answer(memory, "SHOW SCHEMAS") == [("shardflight", "main", True)]


def test_summarize_gives_duckdbs_statistics_and_takes_objects_apart(memory, oracle):
    exact = "column_name, column_type, min, max, approx_unique, count, null_percentage"
    flat = """SELECT * EXCLUDE (shop, parts), shop.city AS "shop.city", shop.size AS "shop.size", parts"""
    expected = oracle.sql(f"SELECT {exact} FROM (SUMMARIZE {flat} FROM things)").fetchall()
    assert answer(memory, f"SELECT {exact} FROM (SUMMARIZE things)") == expected
    sql = "SUMMARIZE SELECT id FROM things WHERE id < 101"
    found, expected = memory.sql(sql).to_table(), oracle.sql(sql).to_arrow_table()
    assert found.schema == expected.schema
    [row] = found.to_pylist()
    assert (row["avg"], row["q50"], float(row["std"])) == ("50.0", "50", pytest.approx(858.5**0.5))
    assert (
        answer(memory, "SELECT count, null_percentage FROM (SUMMARIZE FROM odd WHERE false)")
        == [(0, None)] * 3
    )


@pytest.mark.parametrize(
    "query",
    [
        "SELECT word, count(*) AS n FROM things GROUP BY 1",
        "SELECT DISTINCT i8 FROM things",
        "SELECT a.id AS c1, b.word AS c0 FROM things a JOIN things b ON a.id = 2 * b.id",
        "SELECT id, i8 + 1000 AS n FROM things ORDER BY id LIMIT 9",
        "SELECT 1 AS one",
    ],
)
def test_summarize_takes_a_query_of_any_plan(memory, oracle, query):
    sql = f"SELECT column_name, min, max, approx_unique, count, null_percentage FROM (SUMMARIZE {query})"
    assert answer(memory, sql) == oracle.sql(sql).fetchall()


def test_summarize_takes_apart_the_objects_of_groups(memory):
    sql = "SELECT column_name, min, max, approx_unique FROM (SUMMARIZE SELECT {} shop FROM things)"
    assert answer(memory, sql.format("DISTINCT")) == answer(memory, sql.format("")) != []


@pytest.mark.parametrize("select", ["SELECT", "SELECT DISTINCT"])
def test_an_enum_arrives_as_text(memory, oracle, select):
    sql = f"""{select} id, (id % 2)::VARCHAR::ENUM('1', '0') AS e, [e], {{'a': e}}, MAP {{e: e}}
        FROM things ORDER BY id LIMIT 3"""
    assert answer(memory, sql) == rows(oracle.sql(sql).to_arrow_table())


def test_explain_gives_the_plan_as_rows_and_takes_parameters(memory_server):
    with dbapi.connect(memory_server.uri, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute("EXPLAIN SELECT word, count(*) FROM things WHERE id > ? GROUP BY 1", [5])
        assert cursor.fetchall() == [
            ("step", "Each shard aggregates its rows, and the coordinator combines the results."),
            ("read", "things: 3 partitions, memory"),
            ("filter", '"id" > 5: unsupported'),
            ("column", "word: table"),
        ]
        cursor.execute("SELECT count(*) FROM information_schema.columns WHERE table_name = ?", ["odd"])
        assert cursor.fetchall() == [(3,)]


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("DESCRIBE nothing", "no table 'nothing'"),
        ("DESCRIBE pg_settings", "no table 'pg_settings'"),
        ("SUMMARIZE FROM read_csv('a.csv')", "cannot call read_csv"),
        ("EXPLAIN DROP TABLE things", "must be one SELECT"),
        ("FROM information_schema.character_sets", "it has schemata, tables"),
        ("FROM system.information_schema.tables", "no table 'system"),
        ("SUMMARIZE SELECT id, id FROM things", "two columns named 'id'"),
    ],
)
def test_what_cannot_be_explored_is_refused(memory, sql, cause):
    with pytest.raises((InvalidRequest, NotFound), match=cause):
        memory.sql(sql).to_table()
