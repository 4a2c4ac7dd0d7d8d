"""Materialized views."""

import re
from contextlib import closing
from random import Random

import adbc_driver_flightsql.dbapi as adbc
import duckdb
import pytest

import shardflight
from shardflight.errors import InvalidRequest, NotFound
from tests.acceleration.support import FIELDS, Definer, as_rows, documents, same_as_plain, used
from tests.query import random_sql
from tests.query.test_duels import difference
from tests.query.world import rows, seeds
from tests.support.indexes import Indexes, unique_name
from tests.support.waiting import eventually

VIEW = """
    SELECT team, n // 100 AS hundred, count(*) AS events, sum(size) AS total, avg(size) AS mean,
           max(code) AS last, count(DISTINCT title) AS titles
    FROM "{}" WHERE size >= 10 GROUP BY ALL
"""


@pytest.fixture
def index(make_index3):
    return make_index3(FIELDS, documents(range(1000)), shards=2)


@pytest.fixture
def view(define, index):
    return define("materialized_view", sql=VIEW.format(index.name)).name


@pytest.fixture(scope="module")
def shared_view(node3, builder):
    with (
        shardflight.connect(builder.uri) as client,
        closing(Indexes(node3)) as make,
        closing(Definer(client)) as define,
    ):
        index = make(FIELDS, documents(range(1000)), shards=2)
        yield index, define("materialized_view", sql=VIEW.format(index.name)).name


def test_updates_and_deletes_count_at_once(builder, client, define, index, view):
    def check():
        expected = client.sql(VIEW.format(index.name), read="rest").to_table()
        assert as_rows(same_as_plain(client.scan, view)) == as_rows(expected)

    before = builder.metric("shardflight_accelerated_rows_total", kind="materialized_view")
    check()
    assert builder.metric("shardflight_accelerated_rows_total", kind="materialized_view") == before + 1000
    for change in (
        lambda: index.delete(range(0, 1000, 9)),
        lambda: index.add(documents(range(990, 1100), turn=3)),
        index.forcemerge,
    ):
        change()
        check()
        index.flush()
        segments = define.built(view).segments
        assert used(client.scan(view))[view]["segments"] == segments
        check()


@pytest.mark.parametrize(
    ("sql", "is_rewritten"),
    [
        ("SELECT team, sum(size) FROM t WHERE size >= 10 GROUP BY 1 HAVING count(*) > 3", True),
        ("SELECT AVG(x.Size), count(size) FROM t x WHERE team LIKE '%1' AND size >= 10", True),
        ("SELECT upper(team), max(code) FROM t WHERE size >= 10 AND n // 100 < 4 GROUP BY 1", True),
        ("SELECT count(DISTINCT team) FROM t WHERE size >= 10 AND title = 'title 3'", True),
        ("SELECT count(*) FROM t WHERE size >= 10 AND team > 'team 3' AND n // 100 = 77", True),
        ("SELECT DISTINCT team FROM t WHERE size >= 10", True),
        ("SELECT team, sum(size) FROM t GROUP BY 1", False),
        ("SELECT team, sum(size) FROM t WHERE size >= 11 GROUP BY 1", False),
        ("SELECT team, min(size) FROM t WHERE size >= 10 GROUP BY 1", False),
        ("SELECT n // 10, count(*) FROM t WHERE size >= 10 GROUP BY 1", False),
        ("SELECT count(*) FROM t WHERE size >= 10 AND n < 450", False),
        ("SELECT count(*) FROM t WHERE size >= 10 AND match(title, '3')", False),
    ],
)
def test_matching_sql_is_rewritten(client, shared_view, sql, is_rewritten):
    index, view = shared_view
    sql = sql.replace("FROM t", f'FROM "{index.name}"')
    same_as_plain(client.sql, sql)
    assert (view in used(client.sql(sql))) == is_rewritten


def test_is_read_by_name_like_a_table(builder, client, shared_view):
    index, view = shared_view
    oracle = duckdb.connect()
    oracle.register("v", client.sql(VIEW.format(index.name), accelerate=False).to_table())
    oracle.register("t", client.scan(index.name, columns=["n", "team"]).to_table())
    sort = [{"field": "total", "order": "desc"}]
    scan = client.scan(view.upper(), columns=["total", "team"], where="hundred < 5", sort=sort, limit=4)
    expected = oracle.sql("SELECT total, team FROM v WHERE hundred < 5 ORDER BY total DESC LIMIT 4")
    assert rows(scan.to_table()) == rows(expected.to_arrow_table())
    assert view in used(scan)
    assert "last" not in client.scan(view, columns=["*", "-last"]).schema.names
    joined = (
        "SELECT t.n, v.events FROM {t} t JOIN {v} v ON t.team = v.team AND t.n // 100 = hundred WHERE n < 50"
    )
    found = client.sql(joined.format(t=f'"{index.name}"', v=view)).to_table()
    assert as_rows(found) == as_rows(oracle.sql(joined.format(t="t", v="v")).to_arrow_table())
    dataset = client.scan(view).to_dataset()
    query = "SELECT sum(events) FROM {} WHERE team = 'team 2'"
    assert duckdb.sql(query.format("dataset")).fetchall() == oracle.sql(query.format("v")).fetchall()
    with pytest.raises(InvalidRequest, match="takes no 'query'"):
        client.scan(view, query={"match_all": {}}).to_table()
    with pytest.raises(NotFound, match="is a view, which no 'join'"):
        client.scan(index.name, join={"index": view, "on": ["place", "place"]}).to_table()
    with pytest.raises(shardflight.ShardflightError, match="which an index would hide"):
        client.write(view, scan.to_table())
    assert dataset.count_rows() == len(oracle.sql("FROM v"))
    assert client.sql(f"SELECT * FROM {view} TABLESAMPLE 1 ROWS").to_table().num_rows == 1
    assert client.sql(f"SELECT * FROM {view} AS v(x)").schema.names[:2] == ["x", "hundred"]
    with adbc.connect(builder.uri, autocommit=True) as connection:
        assert connection.adbc_get_table_schema(view).names == client.scan(view).schema.names
    with pytest.raises(InvalidRequest, match="nearest valid name is 'total'"):
        client.scan(view, columns=["totl"]).to_table()


def test_a_filtered_alias_and_other_values_get_their_own_answers(client, define, index):
    alias = unique_name()
    index.call("PUT", f"/_alias/{alias}", {"filter": {"term": {"team": "team 1"}}})
    sql = 'SELECT title, count(*) FROM "{}" GROUP BY 1'
    whole = define("materialized_view", sql=sql.format(index.name)).name
    assert whole not in used(client.sql(sql.format(alias)))
    assert whole not in used(client.sql(sql.format(index.name), values="indexed"))
    part = define("materialized_view", sql=sql.format(alias)).name
    assert sum(same_as_plain(client.scan, part)[1].to_pylist()) == 182
    assert sum(same_as_plain(client.scan, whole)[1].to_pylist()) == 1000
    assert part in used(client.scan(part))
    for unsteady, part in (
        ({"fuzzy": {"team": "team 1"}}, "fuzzy"),
        ({"bool": {"must_not": {"match": {"note": {"query": "a", "fuzziness": 1}}}}}, "fuzziness"),
        ({"range": {"team": {"gte": "now-1d"}}}, "now"),
    ):
        index.call("PUT", f"/_alias/{alias}", {"filter": unsteady})
        assert used(client.sql(sql.format(alias))).keys() <= {"proof"}
        with pytest.raises(InvalidRequest, match=f"filter has '{part}'"):
            define("materialized_view", sql=sql.format(alias))


def test_a_view_with_no_keys_makes_up_no_group(client, define, shared_view):
    rest = f'FROM "{shared_view[0].name}" WHERE n % 2000 = 1999'
    define("materialized_view", sql=f"SELECT sum(n) {rest}")
    assert same_as_plain(client.sql, f"SELECT current_date, sum(n) {rest} GROUP BY 1").num_rows == 0
    assert rows(same_as_plain(client.sql, f"SELECT count(DISTINCT 1), sum(n) {rest}")) == [(0, None)]


def test_a_value_that_the_view_fails_on_does_not_fail_other_statements(client, define, make_index3):
    index = make_index3({"team": "keyword", "n": "keyword"}, [{"team": "a", "n": "1"}])
    name = define("materialized_view", sql=f'SELECT team, sum(n::INT) FROM "{index.name}" GROUP BY 1').name
    index.add([{"team": "a", "n": "many"}])
    assert rows(client.sql(f'SELECT team, count(*) FROM "{index.name}" GROUP BY 1').to_table()) == [("a", 2)]
    assert "many" in eventually(lambda: define.state(name).problem)
    with pytest.raises(InvalidRequest, match="many"):
        client.scan(name).to_table()


@pytest.mark.parametrize(
    ("sql", "cause"),
    [
        ("SELECT n FROM t", "groups or aggregates"),
        ("SELECT median(n) FROM t", "groups or aggregates"),
        ("SELECT count(*) FROM t a, t b", "no join"),
        ("SELECT count(*) FROM t WHERE to_timestamp(n) > now()", "clock"),
        ("SELECT count(*) FROM t WHERE to_timestamp(n) > ago(INTERVAL 1 DAY)", "clock"),
        ("SELECT current_date, count(*) FROM t", "clock"),
        ("SELECT sum(random()) FROM t", "chance"),
        ("SELECT count(*) FROM t WHERE query_string('n:1')", "query_string"),
        ("SELECT min(n) AS c, max(n) AS C FROM t", "two columns named 'c'"),
        ("SELECT max(_score) FROM t", "_score"),
        ("SELECT sum(sise) FROM t", "nearest valid name is 'size'"),
    ],
)
def test_sql_that_no_view_can_keep_is_refused(client, define, shared_view, sql, cause):
    with pytest.raises(InvalidRequest, match=cause):
        define("materialized_view", "refused", sql=re.sub(r"\bt\b", f'"{shared_view[0].name}"', sql))
    with pytest.raises(NotFound):
        client.scan("refused").to_table()


@pytest.mark.full
def test_random_views_equal_duckdb(client, define, world):
    answered = 0
    for seed in seeds(8):
        random = Random(seed)
        target = random.choice([world.plain, world.all])
        view, *others = random_sql.view_and_statements(random)
        try:
            world.oracle(target).sql(view.format(t="t")).fetchall()
            name = define("materialized_view", sql=view.format(t=f'"{target}"')).name
        except (duckdb.Error, InvalidRequest):
            continue
        for sql in (view, *others):
            try:
                expected = rows(world.oracle(target).sql(sql.format(t="t")).to_arrow_table())
            except duckdb.Error:
                continue
            scan = client.sql(sql.format(t=f'"{target}"'))
            assert difference(rows(scan.to_table()), expected, False) is None, sql
            answered += name in used(scan)
        client.drop(name)
    assert answered >= len(seeds(8))


def test_a_view_follows_the_filter_of_a_search_pipeline(node3, builder, index, view):
    def events():
        with shardflight.connect(builder.uri) as client:
            return client.sql(f'SELECT sum(events) AS n FROM "{view}"').to_table()["n"][0].as_py()

    def searched():
        hits = index.call("GET", "/_search", size=1000)["hits"]["hits"]
        return sum((hit["_source"].get("size") or 0) >= 10 for hit in hits)

    index.refresh()
    before = events()
    keep = {"filter_query": {"query": {"range": {"n": {"lt": 300}}}}}
    node3.call("PUT", f"/_search/pipeline/{index.name}", {"request_processors": [keep]})
    try:
        index.call("PUT", "/_settings", {"index.search.default_pipeline": index.name})
        assert 0 < events() == searched() < before
    finally:
        index.call("PUT", "/_settings", {"index.search.default_pipeline": None})
        node3.call("DELETE", f"/_search/pipeline/{index.name}")
