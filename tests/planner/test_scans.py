"""A connector that only hands out batches gets scans, sorts, SQL and Flight SQL from the planner."""

import subprocess
import sys
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from adbc_driver_flightsql import dbapi

from flight_server.demo.process import free_port
from shardflight.errors import InvalidRequest, NotFound
from tests.query.test_duels import difference
from tests.query.test_statements import STATEMENTS
from tests.query.world import rows, seeds


def test_a_scan_gives_the_table_in_its_splits(memory, things):
    with memory.scan("things").partitions() as partitions:
        tables = [each.to_table() for each in partitions]
    assert [*map(len, tables)] == [1000, 1000, 500]
    assert pa.concat_tables(tables).to_pylist() == things.to_pylist()
    listed = [(each.name, each.kind) for each in memory.list()]
    assert listed == [(name, "table") for name in ("labels", "odd", "shops", "things")]


def test_columns_take_members_wildcards_and_exclusions(memory, things):
    found = memory.scan(
        "things", columns=["i*", "-i64", "shop.size", "parts", "-parts.kind"], sort="id"
    ).to_table()
    assert found.column_names == ["id", "i8", "i32", "shop.size", "parts"]
    expected = things.sort_by("id")
    assert found["shop.size"].to_pylist() == [shop and shop["size"] for shop in expected["shop"].to_pylist()]
    sizes = [parts and [{"size": each["size"]} for each in parts] for parts in expected["parts"].to_pylist()]
    assert found["parts"].to_pylist() == sizes
    assert memory.scan("things", columns=[], where="id < 7").to_table().num_rows == 7


def test_where_sort_and_limit_give_what_duckdb_gives(memory, oracle):
    for random in map(Random, seeds(20)):
        where = random.choice(["true", "flag", "i8 > 2 OR word LIKE 'a%'", "shop.size < 3", "id < 0"])
        keys = [*random.sample(["word", "i64", "millis", "flag", "shop.city"], random.randint(0, 2)), "id"]
        sort = [{"field": key, "order": random.choice(["asc", "desc"])} for key in keys]
        limit = random.choice([None, 1, 40, 1700, 10**6])
        order = ", ".join(f"{key['field']} {key['order']} NULLS LAST" for key in sort)
        sql = f"SELECT id, tags FROM things WHERE {where} ORDER BY {order} LIMIT {limit or 'ALL'}"
        found = memory.scan("things", columns=["id", "tags"], where=where, sort=sort, limit=limit).to_table()
        assert rows(found) == oracle.sql(sql).fetchall(), sql


def test_statements_give_what_duckdb_gives(memory, oracle):
    for sql in (each.replace("{t}", "things") for each in STATEMENTS):
        is_ordered = "ORDER BY" in sql and "OVER" not in sql and "UNION" not in sql
        expected = rows(oracle.sql(sql).to_arrow_table())
        assert difference(rows(memory.sql(sql).to_table()), expected, is_ordered) is None, sql


def test_flight_sql_lists_the_table_and_binds_parameters(memory_server, oracle):
    sql = "SELECT flag, count(*), sum(id) FROM things WHERE i8 > ? GROUP BY 1 ORDER BY 1"
    with dbapi.connect(memory_server.uri, autocommit=True) as connection, connection.cursor() as cursor:
        assert connection.adbc_get_table_schema("things").field("i8").type == pa.int8()
        cursor.execute(sql, [2])
        assert cursor.fetchall() == oracle.execute(sql, [2]).fetchall()


def test_explain_tells_where_the_work_is_done(memory):
    told = memory.sql("SELECT word, count(*) FROM things WHERE id > 5 GROUP BY 1").explain()
    assert [each["path"] for each in told["partitions"]] == ["memory"] * 3
    assert [each["verdict"] for each in told["filters"]] == ["unsupported"]
    assert "aggregates its rows" in told["steps"][0]


def test_what_needs_an_index_is_refused_by_name(memory):
    with pytest.raises(NotFound, match="no table 'nothing'"):
        memory.scan("nothing").to_table()
    with pytest.raises(InvalidRequest, match="Query DSL needs an index"):
        memory.scan("things", query={"match_all": {}}).to_table()
    with pytest.raises(InvalidRequest, match="A search needs an index"):
        memory.scan("things", where="match(word, 'a')").to_table()


def test_dictionaries_metadata_and_reserved_names_do_not_get_in_the_way(memory):
    found = memory.scan("odd", sort="note").to_table()
    assert found.to_pydict() == {"kind": ["a", "b", "b"], "_seq_no": [[], [1], [2]], "note": ["x", "y", "z"]}
    saved = pa.schema({"kind": pa.string(), "gone": pa.int64()})
    assert memory.scan("odd", schema=saved).to_table().to_pydict() == {"kind": [*"bab"], "gone": [None] * 3}


def test_the_command_exports_the_table(memory_server, things, tmp_path):
    command = [sys.executable, "-m", "shardflight", "export", "things", tmp_path / "things.parquet"]
    subprocess.run([*command, "--uri", memory_server.uri], check=True)
    assert (
        pq.read_table(tmp_path / "things.parquet").sort_by("id").to_pylist()
        == things.sort_by("id").to_pylist()
    )


def test_nothing_can_take_the_name_of_a_table(memory, tmp_path):
    with pytest.raises(InvalidRequest, match="is the name of a table"):
        memory.define("external_collection", "Things", uri=str(tmp_path))
    with pytest.raises(InvalidRequest, match="can only be read"):
        memory.write("things", pa.table({"id": [1]}))


@pytest.mark.parametrize(("tag", "cause"), [("", "needs tag=True"), (", tag='files'", "both have the tag")])
def test_a_missing_or_taken_tag_stops_the_server(tmp_path, tag, cause):
    program = f"""
import msgspec
from flight_server import cli
from flight_server.spi.splits import SplitHandle
class Mine(SplitHandle, msgspec.Struct{tag}): pass
cli.main()
"""
    flags = ["--external-root", tmp_path, "--state-dir", tmp_path, "--admin", "off"]
    command = [sys.executable, "-c", program, "serve", *flags, "--listen", f"grpc://127.0.0.1:{free_port()}"]
    assert cause in subprocess.run(command, capture_output=True, text=True, timeout=120).stderr
