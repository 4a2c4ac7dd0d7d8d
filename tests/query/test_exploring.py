"""The catalog of a real cluster has the types that its reads have."""

import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

from flight_server.planner.listing import Listing
from flight_server.spi.connector import TableEntry
from shardflight.errors import InvalidRequest
from tests.query.world import rows
from tests.support.indexes import unique_name


def test_every_catalog_knows_the_lists_that_a_read_finds(client3, server3, make_index3):
    documents = [{"tags": ["a", "b"], "ip": "10.0.0.1", "at": {"ip": "9.0.0.1"}}, {"ip": "9.0.0.1"}]
    documents += [{"at": {"ip": "10.0.0.1"}}]
    name = make_index3(
        {"tags": "keyword", "ip": "ip", "at": {"properties": {"ip": {"type": "ip"}}}}, documents
    ).name
    types = [("at", "STRUCT(ip VARCHAR)"), ("ip", "VARCHAR"), ("tags", "VARCHAR[]")]
    for sql in (
        f'SELECT column_name, column_type FROM (DESCRIBE "{name}")',
        f"SELECT column_name, data_type FROM information_schema.columns WHERE table_name = '{name}'",
    ):
        assert sorted(rows(client3.sql(sql).to_table())) == types
    with dbapi.connect(server3.uri, autocommit=True) as connection:
        assert connection.adbc_get_table_schema(name).field("tags").type == pa.list_(pa.string())
    summary = f"""SELECT min, max FROM (SUMMARIZE "{name}") WHERE column_name LIKE '%ip'"""
    assert rows(client3.sql(summary).to_table()) == [("9.0.0.1", "10.0.0.1")] * 2


def test_a_listing_of_many_tables_plans_none():
    mapped, planned = pa.schema({"tags": pa.string()}), pa.schema({"tags": pa.list_(pa.string())})
    listing = Listing(None, None, lambda name: planned)
    for count, expected in ((20, planned), (21, mapped)):
        tables = {str(n): TableEntry("index", lambda: mapped) for n in range(count)}
        assert [*listing.schemas(tables).values()] == [expected] * count


def test_an_alias_is_read_by_its_capitals(client3, server3, make_index3):
    index, alias = make_index3({"n": "long"}, [{"n": 1}, {"n": 2}]), f"Big-{unique_name()}"
    index.call("PUT", f"/_alias/{alias}", {"filter": {"term": {"n": 2}}})
    index.call("PUT", f"/_alias/{alias.lower()}", {"filter": {"term": {"n": 1}}})
    for name, total in ((alias, 2), (alias.lower(), 1), (alias.upper(), 1), (index.name.upper(), 3)):
        assert rows(client3.sql(f'SELECT sum(n) FROM "{name}"').to_table()) == [(total,)]
    with dbapi.connect(server3.uri, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.execute(f'SELECT n FROM "{alias}" WHERE n > ?', [0])
        assert cursor.fetchall() == [(2,)]
    assert rows(client3.sql(f"SHOW TABLES LIKE '{alias}'").to_table()) == [(alias,)]


def test_a_wrapper_keeps_searches_addresses_lists_and_empty_fields(client3, make_index3):
    mapping = {"text": "text", "ip": "ip", "tags": "keyword", "n": "long"}
    mapping |= {f"empty{number}": "long" for number in range(110)}
    documents = [
        {"text": "big data", "ip": "10.0.0.1", "tags": ["a", "b"], "n": 1},
        {"text": "big", "ip": "9.0.0.1", "tags": [], "n": 2},
        {"text": "small", "ip": "8.0.0.1", "tags": "b", "n": 3},
    ]
    name = make_index3(mapping, documents, shards=2).name

    def answer(sql):
        return rows(client3.sql(sql.replace("{t}", f'"{name}"')).to_table())

    for inner in ("FROM {t}", "FROM {t} ORDER BY n LIMIT 5"):
        assert answer(f"SELECT max(ip), count(empty7) FROM ({inner}) WHERE tags = 'b'") == [("10.0.0.1", 0)]
        assert len(answer(f"FROM ({inner}) q WHERE q.empty7 IS NULL")[0]) == 5
        with pytest.raises(InvalidRequest, match="'tags' is a list"):
            answer(f"SELECT length(tags) FROM ({inner})")
    assert answer("SELECT sum(n) FROM (SELECT text AS t, n FROM {t}) WHERE match(t, 'big')") == [(3,)]
    with pytest.raises(InvalidRequest, match="only in the WHERE of one index"):
        answer("FROM (SELECT tags = 'b', count(*) FROM {t} GROUP BY 1) WHERE query_string('text:big')")
    joined = "SELECT b.n FROM (FROM {t}) a JOIN {t} b ON b.n = a.n + 1 WHERE match(a.text, 'data')"
    assert answer(joined) == [(2,)]
    assert answer("SELECT ip FROM (SELECT DISTINCT ip FROM {t}) ORDER BY ip DESC LIMIT 1") == [("10.0.0.1",)]
    assert answer("SELECT arg_max(n, ip), arg_min(ip, n) FROM {t}") == [(1, "10.0.0.1")]
    assert answer("SELECT arg_max(tags, n) FROM {t} WHERE n < 3") == [([],)]
