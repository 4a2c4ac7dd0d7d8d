"""What the names in a repository stand for, and what can be done with them."""

import json
import subprocess
import sys
from contextlib import closing

import duckdb
import polars as pl
import pyarrow.parquet as pq
import pytest
from adbc_driver_flightsql import dbapi

import shardflight
from flight_server.connectors.repository.store import place
from tests.support.indexes import Indexes
from tests.support.waiting import eventually

FIELDS = {"n": "long", "@timestamp": "date", "place": "geo_point"}


def rows(*numbers):
    return {n: {"n": n, "@timestamp": f"2025-03-{n:02}", "place": [n, n]} for n in numbers}


# These are also put to the node, when the snapshot `old` is taken.
PATTERNS = [
    "arch_o*",
    "arch_*",
    "arch-1*,arch_o*",
    "arch-*,-arch_o*,Arch*",
    "arch_o*,-arch-2",
    "arch_m*,-arch_moved",
    "arch_s*",
    "arch_se*,arch-1",
    "arch_sh*,-arch_se*",
    "Arch*",
]
NEW = ["arch-2", "arch-3", "goods_v2", "roll-000002", "shrink-web-2", "web-3"]


def numbers_in(client, name):
    return sorted(client.scan(name, columns=["n"]).to_table()["n"].to_pylist())


@pytest.fixture(scope="module")
def live_answers():
    return {}


@pytest.fixture(scope="module")
def names(archive, node3, live_answers):
    """Between the snapshots `old` and `new`, indexes change, are deleted, and give their names away."""

    def log(stream, *numbers):
        for position, n in enumerate(numbers):
            if position:
                node3.call("POST", f"/{stream}/_rollover")
            node3.call("POST", f"/{stream}/_doc", {"n": n, "@timestamp": "2025-03-01"})

    writer, odd = archive.writers["names"], {"filter": {"terms": {"n": [1, 3, 5]}}}
    with closing(Indexes(node3)) as make:
        make(FIELDS, rows(1, 2), name="arch-1", aliases={"arch_odd": odd, "arch_moved": {}})
        second = make(FIELDS, rows(3, 4), name="arch-2", aliases={"arch_odd": odd, "ArchTwo": {}})
        make(
            FIELDS,
            rows(9),
            name="arch-hidden",
            settings={"hidden": True},
            aliases={"arch_secret": {"is_hidden": True}, "arch_shown": {}},
        )
        make(FIELDS, rows(10), name="goods", aliases={"Twin": {}, "TWIN": {}})
        for n in (1, 2, 3):
            make(FIELDS, rows(10 + n), name=f"web-{n}", aliases={"web": {}})
        make(FIELDS, rows(21), name="roll-000001", aliases={"roll": {"is_write_index": True}})
        node3.call("POST", "/roll/_rollover")
        make.adopt("roll-000002").add(rows(22))
        node3.call(
            "PUT", "/_index_template/arch", {"index_patterns": ["arch_stream", "again"], "data_stream": {}}
        )
        log("arch_stream", 7, 8)
        log("again", 23, 24)
        old = "arch-1,arch-2,arch-hidden,arch_stream,again,goods,web-1,web-2,web-3,roll-000001"
        writer.snapshot("old", old)
        node3.call("POST", f"/{old}/_refresh")
        for pattern in PATTERNS:
            hits = node3.call("GET", f"/{pattern}/_search", size=100)["hits"]["hits"]
            live_answers[pattern] = sorted(hit["_source"]["n"] for hit in hits)

        node3.call("DELETE", "/.ds-arch_stream-000001,web-1,web-2,roll-000001,goods")
        node3.call("DELETE", "/_data_stream/again")
        log("again", 25)
        make(FIELDS, rows(12), name="shrink-web-2", aliases={"web": {}})
        make(FIELDS, rows(15), name="goods_v2", aliases={"goods": {}})
        second.add(rows(5))
        make(FIELDS, rows(6), name="arch-3", aliases={"arch_moved": {}})
        writer.snapshot("new", *NEW, "arch_stream", "again")
        node3.call("DELETE", "/_data_stream/arch_stream,again")
        node3.call("DELETE", "/_index_template/arch")
    return archive.client


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("names/arch-*", [1, 2, 3, 4, 5, 6]),
        ("names/old/arch-*", [1, 2, 3, 4]),
        ("names/arch-*,-arch-2", [1, 2, 6]),
        ("names/old/arch-1,names/old/arch-hidden", [1, 2, 9]),
        ("names/old/arch_odd", [1, 3]),
        ("names/old/arch_odd,arch-1", [1, 2, 3]),
        ("names/arch_stream", [7, 8]),
        ("names/old/*", [1, 2, 3, 4, 7, 8, 10, 11, 12, 13, 21, 23, 24]),
        ("names/goods", [15]),
        ("names/goods*", [15]),
        ("names/old/goods", [10]),
        ("names/old/Twin", [10]),
        ("names/web", [11, 12, 13]),
        ("names/new/web", [12, 13]),
        ("names/roll", [21, 22]),
        ("names/again", [25]),
        ("names/old/again", [23, 24]),
        ("names/arch_moved,-arch-1", [6]),
        ("names/arch_m*,arch-1", [1, 2, 6]),
    ],
)
def test_a_name(names, name, numbers):
    assert numbers_in(names, name) == numbers


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_means_what_it_meant_in_the_cluster(names, live_answers, pattern):
    assert numbers_in(names, f"names/old/{pattern}") == live_answers[pattern]


@pytest.mark.parametrize("name", ["ArchTwo", "ArchT*"])
def test_sql_finds_an_alias_with_capitals(names, name):
    assert names.sql(f'SELECT n FROM "names/{name}" ORDER BY n').to_table()["n"].to_pylist() == [3, 4, 5]


def test_an_index_that_may_have_been_reindexed_is_not_read_beside_its_copy(names, archive, node3):
    writer = archive.writers["names"]
    with closing(Indexes(node3)) as make:

        def member(name, number, alias):
            make(FIELDS, rows(number), name=name, aliases={alias: {}})

        member("shoes", 1, "shop")
        member("hats", 2, "shop")
        member("day-01", 1, "days")
        member("day-02", 2, "days")
        writer.snapshot("before", "shoes,hats,day-*")
        member("footwear", 1, "shop")
        member("day-03", 3, "days")
        node3.call("DELETE", "/shoes,day-01")
        writer.snapshot("after", "footwear,hats,day-*")
    try:
        with pytest.raises(shardflight.InvalidRequest, match="may have left 'shoes'"):
            numbers_in(names, "names/shop")
        assert numbers_in(names, "names/shop,-shoes") == numbers_in(names, "names/after/shop") == [1, 2]
        assert numbers_in(names, "names/days") == [1, 2, 3]
    finally:
        node3.call("DELETE", f"/_snapshot/{writer.name}/before,after")


def test_polars_and_duckdb_read_a_snapshot(names):
    scan = names.scan("names/old/arch-*", columns=["n"])
    assert sorted(scan.to_polars().filter(pl.col("n") > 1).collect()["n"]) == [2, 3, 4]
    with duckdb.connect() as connection:
        connection.register("archived", scan.to_dataset())
        assert connection.sql("SELECT sum(n) FROM archived WHERE n < 4").fetchall() == [(6,)]


@pytest.mark.parametrize(
    ("name", "error", "words"),
    [
        ("names/olf/arch-1", shardflight.NotFound, "no snapshot 'olf'.*'old'"),
        ("names/new/arch-1", shardflight.NotFound, "'arch-1' in the snapshot 'new'"),
        ("names/x*", shardflight.NotFound, "No index in the repository"),
        ("nameless/arch-1", shardflight.NotFound, "no table"),
        ("names/arch_moved", shardflight.InvalidRequest, "name a snapshot"),
        ("names/arch_m*", shardflight.InvalidRequest, "may have left 'arch-1'"),
        ("names/old/twin", shardflight.InvalidRequest, "'TWIN' and 'Twin' differ only in case"),
        ("names/old", shardflight.NotFound, r"is a snapshot.*old/\*"),
        ("names/old/arch-1,new/arch-2", shardflight.InvalidRequest, "one snapshot"),
        ("live,names/arch-1", shardflight.InvalidRequest, "UNION ALL"),
        ("names/", shardflight.InvalidRequest, "names no index"),
    ],
)
def test_a_name_that_stands_for_nothing(names, name, error, words):
    with pytest.raises(error, match=words):
        names.scan(name).to_table()


def test_listings(names, archive):
    listed = {each.name: each.kind for each in names.list("names/*")}
    assert (
        listed.items()
        >= {"names/arch-1": "index", "names/arch_odd": "alias", "names/arch_stream": "data_stream"}.items()
    )
    assert (listed["names/goods"], listed["names/web"]) == ("alias", "alias")
    assert [each.name for each in names.list("names/ArchTwo")] == ["names/ArchTwo"]
    assert [each.name for each in names.list("names/new/arch-*")] == ["names/new/arch-2", "names/new/arch-3"]
    old, new = names.snapshots("names")
    assert (old.name, new.name, new.state, new.indexes) == (
        "old",
        "new",
        "SUCCESS",
        [".ds-again-000001", ".ds-arch_stream-000002", *NEW],
    )
    writer = archive.writers["names"]
    [status] = writer.node.call("GET", f"/_snapshot/{writer.name}/new/_status")["snapshots"]
    assert new.bytes == status["stats"]["total"]["size_in_bytes"]
    assert round(new.started.timestamp() * 1000) == status["stats"]["start_time_in_millis"]


def test_sql_joins_an_archive_with_the_live_index(names, archive, make_index3):
    live = make_index3(FIELDS, rows(20))
    union = (
        f'SELECT sum(n)::BIGINT FROM (SELECT n FROM "Names/Old/Arch-*" UNION ALL SELECT n FROM "{live.name}")'
    )
    with dbapi.connect(archive.server.uri, autocommit=True) as connection, connection.cursor() as cursor:
        assert cursor.execute(union).fetchall() == [(30,)]
    joined = 'SELECT a.n FROM "names/arch-*" a JOIN "names/old/arch-2" b '
    joined += "ON ST_Intersects(a.place, b.place) ORDER BY 1"
    assert names.sql(joined).to_table()["n"].to_pylist() == [3, 4]


def test_what_needs_a_cluster_is_refused(names):
    lookup = {"terms": {"n": {"index": "other", "id": "1", "path": "n"}}}
    with pytest.raises(shardflight.InvalidRequest, match="need a cluster"):
        names.scan("names/arch-1", query=lookup).to_table()
    with pytest.raises(shardflight.ShardflightError, match="cannot be written to"):
        names.write("names/arch-1", names.scan("names/arch-1", columns=["n"]).to_table())


@pytest.mark.full
def test_export_and_copy(names, archive, make_index3, tmp_path):
    def run(*arguments):
        command = [sys.executable, "-m", "shardflight", *arguments, "--uri", archive.server.uri]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    run("export", "names/old/arch-*", str(tmp_path / "out.parquet"))
    exported = pq.read_table(tmp_path / "out.parquet").sort_by("n")
    assert exported["_index"].to_pylist() == ["arch-1", "arch-1", "arch-2", "arch-2"]
    target = make_index3.adopt("arch-2")  # the name of one of its sources
    run("copy", "names/old/arch-*", target.name)
    assert target.call("GET", "/_mapping")[target.name]["mappings"]["properties"]["place"] == {
        "type": "geo_point"
    }
    assert sorted(names.scan(target.name).to_table()["n"].to_pylist()) == [1, 2, 3, 4]
    assert [each["name"] for each in json.loads(run("snapshots", "names", "--json"))] == ["old", "new"]


def test_later_reads_take_a_profile(archive, make_index3):
    index = make_index3({"note": "text"}, [{"note": f"note {n}"} for n in range(600)])
    archive.writers["plain"].snapshot("profiled", index)
    before = archive.server.metric("shardflight_accelerated_rows_total")

    def is_accelerated():
        notes = archive.client.scan(f"plain/{index.name}").to_table()["note"].to_pylist()
        assert sorted(notes) == sorted(f"note {n}" for n in range(600))
        return archive.server.metric("shardflight_accelerated_rows_total") > before

    eventually(is_accelerated)


def test_shards_are_spread_by_size_and_mostly_stay_where_they_were():
    sizes, servers = {f"index/{n}": 1 + n % 7 for n in range(200)}, ["a", "b", "c", "d"]
    placed = dict(zip(sizes, place(sizes, servers), strict=True))
    loads = [sum(size for key, size in sizes.items() if placed[key] == server) for server in servers]
    assert max(loads) <= 1.25 * sum(loads) / 4
    half = dict([*sizes.items()][:100])
    assert (
        sum(placed[key] == server for key, server in zip(half, place(half, servers[::-1]), strict=True)) > 85
    )
