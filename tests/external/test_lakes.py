"""The files of a table with a log also hold its deleted rows, so they are refused."""

import deltalake
import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardflight
from shardflight import InvalidRequest
from tests.external.defining import Collections

# The names are those that delta-rs, PyIceberg, Spark and Hudi give.
LOGS = [
    ("Delta", "_delta_log/00000000000000000000.json"),
    ("Hudi", ".hoodie/hoodie.properties"),
    ("Iceberg", "metadata/00001-5c9f.metadata.json"),
    ("Iceberg", "metadata/v2.gz.metadata.json"),
    ("Iceberg", "metadata/v2.metadata.json.gz"),
]


@pytest.mark.parametrize(("kind", "log"), LOGS)
def test_a_tables_files_are_refused_however_they_are_named(files, kind, log):
    files.write(f"lake/t/{log}", "{}")
    files.write("lake/t/data/day=1/a.csv", "n\n1\n")
    ways = [
        {"include": ["*.csv"]},
        {"prefix": "lake/t/d"},
        {"prefix": "lake/t/data/day=1/"},
        {"template": "lake/t/data/day={day:int}"},
        {"uri": f"{files.folder}/lake/t", "exclude": ["metadata/*"]},
        {"uri": f"{files.folder}/lake/t/data/day=1"},
    ]
    for keys in ways:
        with pytest.raises(InvalidRequest, match=rf"a\.csv: it belongs to an? {kind} table"):
            files.define("csv", **keys)


@pytest.mark.parametrize(("kind", "log"), LOGS)
def test_a_folder_that_becomes_a_table_is_refused_from_then_on(files, kind, log):
    files.write("day=1/a.csv", "n\n1\n")
    name = files.define(include=["*.csv"])
    assert files.rows(name) == [{"n": 1, "day": 1}]
    files.write(log, "{}")
    for where in (None, "day = 1"):
        with pytest.raises(InvalidRequest, match=f"{kind} table"):
            files.rows(name, where=where)


@pytest.mark.parametrize(("kind", "log"), LOGS[:3])
def test_a_log_that_the_listing_does_not_show_is_found_by_each_read(files, kind, log):
    files.write("t/data/a.csv", "n\n1\n")
    files.path("links/folder").symlink_to(files.folder / "t/data")
    ways = [
        {"uri": f"{files.folder}/t/data"},
        {"prefix": "t/data/"},
        {"template": "{table}/data"},
        {"uri": f"{files.folder}/links/folder"},
        {"uri": f"{files.folder}/links"},
    ]
    names = [files.define("csv", **keys) for keys in ways]
    assert all(files.rows(name, columns=["n"]) == [{"n": 1}] for name in names)
    files.write(f"t/{log}", "{}")
    for name in names:
        with pytest.raises(InvalidRequest, match=f"{kind} table"):
            files.rows(name)


def test_a_log_above_the_root_is_found(start_server, tmp_path):
    for key in ("_delta_log/0.json", "day=1/a.json"):
        Collections(None, tmp_path / "t").write(key, '{"n": 1}')
    server = start_server(None, flags=["--external-root", tmp_path / "t/day=1"])
    with shardflight.connect(server.uri) as client, pytest.raises(InvalidRequest, match="Delta table"):
        Collections(client, tmp_path / "t/day=1").define()


@pytest.mark.parametrize(
    ("kind", "key"), [("Delta", ""), ("Iceberg", "iceberg.schema"), ("Hudi", "hoodie_min_record_key")]
)
def test_a_footer_tells_of_a_log_that_is_kept_elsewhere(files, tmp_path, kind, key):
    path = files.path("data/a.parquet")
    if key:
        duckdb.execute(f"COPY (SELECT 1 AS n) TO '{path}' (KV_METADATA {{'{key}': '1'}})")
    else:
        deltalake.write_deltalake(tmp_path, pa.table({"n": [1]}))
        path.write_bytes(next(tmp_path.glob("*.parquet")).read_bytes())
    for keys in ({}, {"schema": {"n": "BIGINT"}}):
        name = files.define(prefix="data/", **keys)
        with pytest.raises((InvalidRequest, shardflight.DataError), match=f"{kind} table"):
            files.rows(name)
    pq.write_table(pq.read_table(path), files.path("copy/a.parquet"))
    assert files.rows(files.define(prefix="copy/")) == [{"n": 1}]


def test_files_beside_a_table_and_its_log_itself_are_read(files):
    files.write("t/_delta_log/0.json", '{"n": 0}')
    files.write("t/a.json", '{"n": 1}')
    files.write("t2/a.json", '{"n": 2}')
    files.write("t2/metadata/a.json", '{"n": 3}')
    files.write("t2/old_delta_log/a.metadata.json", '{"n": 4}')
    for keys in ({"exclude": ["t/*"]}, {"prefix": "t2"}, {"uri": f"{files.folder}/t2"}):
        assert files.rows(files.define(**keys), sort=["n"]) == [{"n": 2}, {"n": 3}, {"n": 4}]
    assert files.rows(files.define(prefix="t/_delta_log/")) == [{"n": 0}]
