"""An export read as a collection gives the rows of the index that it came from."""

import pyarrow.parquet as pq
import pytest

from shardflight.cli.app import app

FIELDS = {"code": "keyword", "flag": "keyword", "n": "long", "at": "date", "tags": "keyword"}
FIELDS |= {"place": "geo_point", "blob": "binary", "o.x": "double"}
DOCUMENTS = {
    "-abc": {"code": "007", "flag": "true", "n": 2**62 + 1, "at": "-0044-03-15", "tags": ["=1", "b"]},
    "Total": {"code": "+49 30 1234", "flag": "false", "place": [1.5, 2], "blob": "AAE=", "o": {"x": 0.1}},
    "12": {"code": "", "flag": "true", "n": 3, "at": "+10000-01-01T00:00:00Z", "other": {"k": 1.5}},
    "null": {"flag": "true", "n": -1},
}


@pytest.fixture
def exported(files, external_server, make_index3, monkeypatch):
    monkeypatch.setenv("SHARDFLIGHT_URI", external_server.uri)
    index = make_index3(FIELDS, shards=2, mappings={"dynamic": False})
    index.add(DOCUMENTS, routing="r")

    def exported(name, *flags):
        app(["export", index.name, f"{files.folder}/{name}/", *flags], standalone_mode=False)
        return files.define(uri=f"{files.folder}/{name}")

    return index, exported


def test_every_format_reads_as_the_index(files, exported):
    index, export = exported
    original = files.client.scan(index.name, columns=["_id", "_routing", "*"], values="source").to_table()
    for kind in ("parquet", "ndjson", "csv"):
        for flags in ([], ["--partition-by", "flag"]):
            name = export(f"{kind}{len(flags)}", "-f", kind, *flags)
            for columns in (None, ["_id", "code", "flag", "n"], ["_id", "at"]):
                found = files.client.scan(name, columns=columns).to_table().sort_by("_id")
                assert sorted(found.column_names) == sorted(columns or original.column_names)
                assert found.equals(original.sort_by("_id").select(found.column_names).cast(found.schema))
            assert files.rows(name, columns=["_id"], where="flag = 'false'") == [{"_id": "Total"}]


def test_csv_without_a_description_is_known_by_its_spelling(files, exported):
    name = exported[1]("plain", "-f", "csv", "-c", "code,flag,n")
    assert files.rows(name, columns=["_id", "code", "flag", "n"], sort=["_id"]) == [
        {"_id": key, **{name: it.get(name) for name in ("code", "flag", "n")}}
        for key, it in sorted(DOCUMENTS.items())
    ]


@pytest.mark.parametrize("flags", [[], ["--values", "source"]])
def test_a_collection_is_exported_like_an_index(files, external_server, tmp_path, flags):
    files.write("a.csv", "code,n\n007,1.5\n")
    command = ["export", files.define(), str(tmp_path / "a.parquet"), "--uri", external_server.uri, *flags]
    app(command, standalone_mode=False)
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == [{"code": "007", "n": 1.5}]
