"""The catalog of a real cluster has the types that its reads have."""

import pyarrow as pa
from adbc_driver_flightsql import dbapi

from flight_server.planner.listing import Listing
from flight_server.spi.connector import TableEntry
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
