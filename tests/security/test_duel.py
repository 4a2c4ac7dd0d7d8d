"""Each kind of user gets from every verb just what the cluster's own _search shows them."""

import json
from collections import Counter
from contextlib import contextmanager
from datetime import datetime

import adbc_driver_flightsql.dbapi
import pyarrow as pa
import pytest
import shapely
from adbc_driver_flightsql import DatabaseOptions
from pyarrow import flight

import shardflight
from tests.security.secured import API, dynamic_config, password_of
from tests.security.world import HIDDEN_NAMES, TOTALS, USERS, command, options_of, reads

pytestmark = pytest.mark.full

RESTRICTED = ("documents", "fields", "some_fields", "masked")
TARGETS = ("staff-1", "staff-1,staff-2", "staff-blue")
each_user = pytest.mark.parametrize("user", USERS)


def as_written(row):
    """A row as the document that it came from."""
    row = {name: value for name, value in row.items() if value is not None}
    if "wage" in row:
        assert row.pop("wage") == row["salary"]
    if isinstance(row.get("hired"), datetime):
        row["hired"] = row["hired"].strftime("%Y-%m-%dT%H:%M:%SZ")
    if "desk" in row:
        row["desk"] = [*shapely.from_wkb(row["desk"]).coords[0]]
    return row


def documents(table):
    return sorted(map(as_written, table.to_pylist()), key=lambda row: row["n"])


def shown(world, user, index, query=None):
    hits = world.search(user, index, query)
    return None if hits is None else sorted((hit["_source"] for hit in hits), key=lambda row: row["n"])


def outcome(read):
    try:
        return read()
    except (shardflight.PermissionDenied, flight.FlightUnauthorizedError):
        return None


@contextmanager
def adbc(world, user):
    options = {"username": user, "password": password_of(user)}
    options[DatabaseOptions.TLS_ROOT_CERTS.value] = world.authority.path.read_text()
    with (
        adbc_driver_flightsql.dbapi.connect(world.coordinator.uri, options, autocommit=True) as connection,
        connection.cursor() as cursor,
    ):
        yield connection, cursor


def test_the_users_differ_as_their_names_say(world):
    seen = {user: shown(world, user, "staff-*") for user in USERS}
    assert len(seen["full"]) == 200 and seen["none"] is seen["indexes"] is None
    assert {row["team"] for row in seen["documents"]} == {"red"}
    assert "salary" not in seen["fields"][0] and "name" not in seen["some_fields"][0]
    assert "@" not in seen["masked"][0]["email"]


@each_user
def test_whole_reads(world, user):
    for server, targets in ((world.server, TARGETS), (world.coordinator, ["staff-*"])):
        with world.client(user, server) as client:
            for index in targets:
                found = outcome(lambda index=index: documents(client.scan(index).to_table()))
                assert found == shown(world, user, index), index


@each_user
def test_each_column_alone_and_the_source(world, user):
    """One column alone is read from doc values where the mapping allows it."""
    expected = shown(world, user, "staff-1")
    with world.client(user) as client:
        sources = outcome(lambda: client.scan("staff-1", columns=["_source"]).to_table()[0].to_pylist())
        assert (sources and sorted(map(json.loads, sources), key=lambda row: row["n"])) == expected
        for name in expected[0].keys() - {"n"} if expected else ():
            found = documents(client.scan("staff-1", columns=["n", name], partitions=4).to_table())
            assert found == [{"n": row["n"], name: row[name]} for row in expected], name


@each_user
def test_filters_sorts_and_queries(world, user):
    rows = shown(world, user, "staff-1")
    email = rows[0]["email"] if rows else "x"
    with world.client(user, world.coordinator) as client:

        def read(**options):
            return outcome(lambda: documents(client.scan("staff-1", **options).to_table()))

        for where, holds in {
            f"email = '{email}'": lambda row: row["email"] == email,
            f"email <> '{email}'": lambda row: row["email"] != email,
            "email = 'p1@example.com'": lambda row: row["email"] == "p1@example.com",
            "home.city = 'Oslo' OR n < 9": lambda row: row["home"]["city"] == "Oslo" or row["n"] < 9,
        }.items():
            assert read(where=where) == (rows and [row for row in rows if holds(row)]), where
        assert read(sort="n:desc", limit=7) == (rows and rows[-7:])
        inside = {"field": "desk", "relation": "within", "geometry": shapely.box(0, 0, 2, 1).wkt}
        assert read(spatial=inside) == (rows and [row for row in rows if row["desk"][0] < 2])
        for query in ({"range": {"salary": {"gte": 50_000}}}, {"term": {"email": "p1@example.com"}}):
            assert read(query=query) == shown(world, user, "staff-1", query), query


@pytest.mark.parametrize("user", ["full", "indexes", "documents"])
def test_a_query_looks_into_another_index_only_as_the_caller(world, user):
    other = world.search("full", "staff-2", {"term": {"team": "blue"}})[0]["_id"]
    query = {"terms": {"team": {"index": "staff-2", "id": other, "path": "team"}}}
    with world.client(user) as client:
        found = outcome(lambda: documents(client.scan("staff-1", query=query).to_table()))
    assert found == shown(world, user, "staff-1", query)


@each_user
def test_sql_and_joins(world, user):
    staff, everyone = shown(world, user, "staff-1"), shown(world, user, "staff-*")
    sites = [hit["_source"] for hit in world.search(user, "sites") or ()]
    with world.client(user, world.coordinator) as client:

        def rows(scan):
            return outcome(lambda: sorted(tuple(row.values()) for row in scan.to_table().to_pylist()))

        assert rows(client.sql('SELECT count(*) FROM "staff-*"')) == (everyone and [(len(everyone),)])
        assert rows(client.sql('SELECT email, count(*) FROM "staff-1" GROUP BY 1')) == (
            staff and sorted(Counter(row["email"] for row in staff).items())
        )
        assert rows(client.sql('SELECT a.n, b.site FROM "staff-2" a JOIN sites b USING (team)')) == (
            everyone
            and sorted(
                (a["n"], b["site"])
                for a in everyone
                for b in sites
                if a["n"] >= 120 and a["team"] == b["team"]
            )
        )
        for index, left in (("staff-1", staff), ("staff-*", everyone)):
            join = {"index": "sites", "on": ["desk", "area"], "relation": "within", "columns": ["site"]}
            assert rows(client.scan(index, columns=["n"], join=join)) == (
                left
                and sorted(
                    (a["n"], b["site"]) for a in left for b in sites if b["site"] == f"s{int(a['desk'][0])}"
                )
            )
        # The right side alone is forbidden to the user of some indexes.
        join = {"index": "staff-2", "on": ["area", "desk"], "relation": "contains", "columns": ["n"]}
        assert (rows(client.scan("sites", columns=["site"], join=join)) is None) == (everyone is None)


@pytest.mark.parametrize("user", ["full", "none", "documents", "some_fields"])
def test_a_join_with_a_table_of_the_callers_own(world, user):
    table = pa.table({"box": [shapely.box(0, 0, 1, 1).wkb]})
    join = {"on": ["desk", "box"], "relation": "within"}

    def exchange():
        descriptor = command(index="staff-1", columns=["n"], join=join)
        writer, reader = world.channel().do_exchange(descriptor, options_of(user))
        with writer:
            writer.begin(table.schema)
            writer.write_table(table)
            writer.done_writing()
            return sorted(reader.read_all()["n"].to_pylist())

    rows = shown(world, user, "staff-1")
    assert outcome(exchange) == (rows and [row["n"] for row in rows if row["desk"][0] < 1])


@each_user
def test_listings_schemas_counts_and_explanations(world, user):
    channel, options = world.channel(), options_of(user)
    listed = {info.descriptor.path[0].decode(): info for info in channel.list_flights(b"s*", options)}
    names = ("sites", "staff-1", "staff-2", "staff-blue")
    assert {*listed} & {*names} == {name for name in names if world.search(user, name) is not None}
    rows, descriptor = shown(world, user, "staff-1"), command(index="staff-1")
    with world.client(user) as client:
        schema = outcome(
            lambda: client._connection.call(lambda it, how: it.get_schema(descriptor, how)).schema
        )
        explained = outcome(lambda: json.loads(client._connection.action("explain", descriptor.command)))
    if rows is None:
        assert schema is explained is None
        return
    assert {*schema.names} - {"wage"} == {*listed["staff-1"].schema.names} - {"wage"} == {*rows[0]}
    assert listed["staff-1"].total_records in (-1, len(rows))
    assert channel.get_flight_info(descriptor, options).total_records == len(rows)
    assert sum(each["rows"] for each in explained["partitions"]) == len(rows)
    assert {each["path"] for each in explained["partitions"]} == {"rest" if user in RESTRICTED else "local"}


@each_user
def test_flight_sql_with_its_handshake_catalog_and_prepared_statements(world, user):
    rows = shown(world, user, "staff-1")
    with adbc(world, user) as (connection, cursor):
        [catalog] = connection.adbc_get_objects(table_name_filter="staff-1").read_all().to_pylist()
        tables = [table for each in catalog["catalog_db_schemas"] for table in each["db_schema_tables"] or ()]
        columns = {column["column_name"] for table in tables for column in table["table_columns"]}
        assert columns - {"wage"} == ({*rows[0]} if rows else set())
        if rows is None:
            with pytest.raises(adbc_driver_flightsql.dbapi.Error, match="denied permission"):
                cursor.execute('SELECT * FROM "staff-1" WHERE n < ?', (50,))
        else:
            cursor.execute('SELECT * FROM "staff-1" WHERE n < ?', (50,))
            assert documents(cursor.fetch_arrow_table()) == [row for row in rows if row["n"] < 50]


@pytest.mark.parametrize("user", ["documents", "masked"])
def test_a_restricted_caller_gets_nothing_from_disk(world, user):
    before = world.server.metric("shardflight_rows_total", path="local")
    with world.client(user) as client:
        assert client.scan("sites").to_table().num_rows
        with pytest.raises(shardflight.PermissionDenied, match="document or field security"):
            client.scan("staff-1", read="local").to_table()
    assert world.server.metric("shardflight_rows_total", path="local") == before


@pytest.mark.parametrize("user", ["fields", "some_fields"])
def test_a_hidden_field_is_not_named_and_cannot_be_tested(world, user):
    said = [str(info.schema) for info in world.channel().list_flights(b"staff*", options_of(user))]
    with world.client(user) as client:
        said.append(client._connection.action("explain", command(index="staff-*").command).decode())
        for scan in (
            client.scan("staff-1", columns=["salery"]),
            client.scan("staff-1", columns=["home.postcod"]),
            client.scan("staff-1", columns=["medicel.visits"]),
            client.scan("staff-1", where="salery > 1"),
            client.scan("staff-1", sort="wege"),
            client.sql('SELECT salery FROM "staff-1"'),
        ):
            with pytest.raises(shardflight.InvalidRequest) as refusal:
                scan.to_table()
            said.append(str(refusal.value))
        with pytest.raises(shardflight.InvalidRequest, match="no column"):
            client.scan("staff-1", where="salary > 1").to_table()
    assert [name for name in HIDDEN_NAMES if name in " ".join(said)] == []


@each_user
def test_views_and_structures(world, defined, user):
    rows = shown(world, user, "staff-1")
    with world.client(user, world.coordinator) as client:
        for scan in (
            client.scan("shared_totals"),
            client.sql("SELECT * FROM shared_totals"),
            client.sql(TOTALS),
        ):
            found = outcome(
                lambda scan=scan: {row["email"]: row["people"] for row in scan.to_table().to_pylist()}
            )
            assert found == (rows and Counter(row["email"] for row in rows))
            if rows:
                used = {each["kind"] for each in scan.explain()["structures"]}
                assert used == set() if user in RESTRICTED else "materialized_view" in used
        covered = client.scan("staff-1", columns=["n", "email"], where="n < 30")
        expected = rows and [{"n": row["n"], "email": row["email"]} for row in rows if row["n"] < 30]
        assert outcome(lambda: documents(covered.to_table())) == expected
        if rows:
            assert bool(covered.explain()["structures"]) == (user not in RESTRICTED)
        listed = {each.name for each in client.list()}
        assert ("shared_totals" in listed, "private_totals" in listed) == (rows is not None, user == "full")
        assert (outcome(client.scan("private_totals").to_table) is not None) == (user == "full")


@pytest.mark.parametrize("user", ["full", "none", "masked"])
def test_external_collections(world, defined, user):
    with world.client(user, world.coordinator) as client:
        listed = {each.name for each in client.list()}
        for name, may in (("shared_files", user not in RESTRICTED), ("private_files", user == "full")):
            for scan in (client.scan(name), client.sql(f"SELECT sum(n) AS n FROM {name}")):
                assert outcome(lambda scan=scan: scan.to_table()["n"].to_pylist()) == ([7] if may else None)
            assert (name in listed) == may


def test_indexes_that_the_cluster_leaves_out_in_silence_are_left_out(world, defined):
    def configure(**settings):
        world.node.call("PUT", f"{API}/securityconfig/config", dynamic_config(**settings))

    configure(do_not_fail_on_forbidden=True, do_not_fail_on_forbidden_empty=True)
    try:
        # A forbidden index with no active shard must neither fail the read nor be named.
        nowhere = {"settings": {"routing.allocation.require._name": "nowhere"}}
        world.node.call("PUT", "/staff-unplaced", nowhere, wait_for_active_shards="0")
        with world.client("full") as client, pytest.raises(shardflight.Unavailable, match="staff-unplaced"):
            client.scan("staff-*").to_table()
        assert len(shown(world, "indexes", "staff-*")) == 120
        with world.client("indexes") as client:
            for index in ("staff-*", "staff-1,staff-2"):
                assert documents(client.scan(index).to_table()) == shown(world, "indexes", index)
            for name in ("staff-2", "staff-3", "private_totals", "private_files"):
                with pytest.raises(shardflight.PermissionDenied):
                    client.scan(name).to_table()
            assert client.scan("shared_totals").to_table().num_rows
            assert client.scan("shared_files").to_table().num_rows
            assert [each.name for each in client.list("staff*")] == ["staff-1", "staff-blue"]
            assert client.list("staff-2") == client.list("staff-3") == []
        world.add_user("namer", [reads("sites")], roles=["shardflight_define"])
        with world.client("namer") as client, pytest.raises(shardflight.PermissionDenied):
            client.define("covering_index", "private_more", index="sites")
    finally:
        world.node.http.delete("/staff-unplaced")
        configure()
