"""`shardflight load`."""

import json
import re

import pytest

from shardflight.errors import InvalidRequest
from tests.support.indexes import unique_name
from tests.write.stored import field_types, hits, sources, values


def test_several_csv_files_share_one_set_of_types(command, missing3, tmp_path):
    (tmp_path / "a.csv").write_bytes(b"\xef\xbb\xbfOrders;;;\r\nsku;n;code;day\r\n007;1;5;\r\n")
    (tmp_path / "b.tsv").write_text("day\tsku\tn\tcode\n31/01/2024\t8\t1.5\tx\n")
    done = command("load", missing3.name, "a.csv", "b.tsv", "--id", "sku")
    assert "the header is on line 2" in done.stderr and "2 rows were written" in done.stderr
    assert field_types(missing3) == {"sku": "keyword", "n": "double", "code": "keyword", "day": "date"}
    assert sources(missing3) == {
        "007": {"sku": "007", "n": 1.0, "code": "5"},
        "8": {"sku": "8", "n": 1.5, "code": "x", "day": "2024-01-31T00:00:00.000Z"},
    }


def test_a_bad_file_stops_the_load_before_any_row(command, missing3, tmp_path):
    (tmp_path / "a.csv").write_text("name,day\nx,2024-01-01\n")
    (tmp_path / "b.csv").write_text("name,day\nx,2024-13-01\n")
    said = command("load", missing3.name, "a.csv", "b.csv", code=2).stderr
    assert "b.csv: '2024-13-01'" in said and "give --type 'day=text'" in said
    assert missing3.node.http.head(f"/{missing3.name}").status_code == 404


def test_failed_rows_are_named_saved_mended_and_loaded(command, make_index3, tmp_path):
    index = make_index3({"price": "keyword", "n": "long"})
    (tmp_path / "a.csv").write_text("Price,N\n1.50,1\n2.50,heavy\n3.50,3\n")
    done = command("load", index.name, "a.csv", "--on-error=collect", "--failed-rows=failed.ndjson", code=6)
    assert (
        re.search(r"a.csv, row 2: 400 .*heavy", done.stderr)
        and "2 rows were written, 1 failed" in done.stderr
    )
    mended = (tmp_path / "failed.ndjson").read_text().replace('"heavy"', "2")
    assert (
        json.loads(command("load", index.name, "-", "-f", "ndjson", "--json", stdin=mended).stdout)["written"]
        == 1
    )
    assert values(index, "price") == ["1.50", "2.50", "3.50"]


def test_a_stopped_load_resumes_without_duplicates(command, make_index3, tmp_path):
    index = make_index3({"n": "long"})
    (tmp_path / "a.ndjson").write_text('{"n": 0}\n{"n": "heavy"}\n{"n": 2}\n')
    report = json.loads(command("load", index.name, "a.ndjson", "--json", code=6).stdout)
    assert [error["row"] for error in report["errors"]] == [1]
    with (tmp_path / "a.ndjson").open("a") as file:
        file.write('{"n": 3}\n')
    command("load", index.name, "a.ndjson", "--resume", report["resume"])
    assert values(index) == [0, 2, 3]


def test_documents_are_stored_as_they_are_written(command, missing3, tmp_path):
    documents = ['{"k": {"id": 9007199254740993}, "n": 1, "x": null}', '{"k": {"id": 2}, "n": 1.50}']
    (tmp_path / "a.jsonl").write_text("\n".join(documents))
    command("load", missing3.name, "a.jsonl", "--id", "k.id")
    assert field_types(missing3) == {"k": "object", "n": "double", "x": "keyword"}
    stored = [missing3.node.http.get(f"/{missing3.name}/_source/{id}").text for id in (9007199254740993, 2)]
    assert stored == documents


def test_create_gives_some_fields_and_the_files_the_others(load, client3, make_index3, tmp_path):
    mappings = {"properties": {"place": {"type": "geo_point"}, "code": {"type": "keyword"}}}
    definition = json.dumps({"mappings": mappings, "settings": {"number_of_shards": 2}})
    (tmp_path / "index.json").write_text(definition)
    (tmp_path / "a.csv").write_text('place,code,n\n"2,1",1.50,1\nPOINT (1 2),2,1.1\n')
    place = {"lat": 2, "lon": 1}
    documents = [{"place": place, "code": "1.50", "n": 1}, {"place": place, "code": "2", "n": 1.1}]
    (tmp_path / "a.json").write_text(json.dumps(documents))
    for file, given in (("a.csv", definition), ("a.json", "@index.json")):
        index = make_index3.adopt(unique_name())
        load(index.name, file, "--create", given)
        assert field_types(index) == {"place": "geo_point", "code": "keyword", "n": "double"}
        assert index.call("GET")[index.name]["settings"]["index"]["number_of_shards"] == "2"
        found = client3.scan(index.name, columns=["code", "n"], where="ST_X(place) = 1", sort="n").to_table()
        assert found.to_pydict() == {"code": ["1.50", "2"], "n": [1, 1.1]}


def test_a_field_type_given_to_type_lists_the_valid_ones(load, tmp_path):
    (tmp_path / "a.csv").write_text("lat\n1\n")
    with pytest.raises(InvalidRequest, match=r"text, integer, number, boolean, date, json.*--create"):
        load("a", "a.csv", "--type", "lat=geo_point")


def test_search_hits_load_as_their_documents(command, missing3, tmp_path):
    found = [{"_index": "other", "_id": "a", "_routing": "r", "_score": 1, "_source": {"n": 1}}]
    (tmp_path / "hits.json").write_text(json.dumps(found, indent=2))
    command("load", missing3.name, "hits.json")
    assert [(hit["_id"], hit["_routing"], hit["_source"]) for hit in hits(missing3)] == [("a", "r", {"n": 1})]


@pytest.mark.parametrize("path", ["out.parquet", "out.arrow", "out.ndjson", "out/"])
def test_an_export_loads_back_equal(command, client3, make_index3, missing3, path):
    fields = {"at": "date", "n": "long", "place": "geo_point", "tags": "keyword", "o.x": "double"}
    document = {
        "at": "2024-01-31T10:20:30.123Z",
        "n": 2**62 + 1,
        "place": [1.5, 2],
        "tags": ["a", "b"],
        "o": {"x": 0.1},
    }
    index = make_index3(fields, {"a": document, "b": {"tags": "c"}}, shards=2)
    command("export", index.name, path)
    command("load", missing3.name, path)
    before, after = (
        client3.scan(it.name, columns=["_id", "*"]).to_table().sort_by("_id") for it in (index, missing3)
    )
    assert after.select(before.column_names).equals(before)
