"""Wide mappings: wildcards in `columns`, and fields that no document fills."""

from contextlib import closing

import polars as pl
import pyarrow as pa
import pytest

from shardflight.errors import InvalidRequest, UnforeseenField
from tests.support.indexes import Indexes
from tests.support.reading import PATHS, explain, read, read_both

KEYWORD = {"type": "keyword", "ignore_above": 8}
UNFILLED = {"properties": {f"f{number}": KEYWORD for number in range(60)}}
FIELDS = {
    "n": "long",
    "alias": {"type": "alias", "path": "n"},
    "constant": {"type": "constant_keyword", "value": "always"},
    "gone": "keyword",
    "host": {"properties": {"name": KEYWORD, "ip": {"type": "ip"}, "os": UNFILLED}},
    "hidden": {"type": "keyword", "index": False, "doc_values": False},
    "kids": {"type": "nested", "properties": {"age": {"type": "long"}, "toy": KEYWORD}},
    "message": "match_only_text",
    "module_a": UNFILLED,
    "module_b": {"properties": {"labels": {"type": "flat_object"}, "at": {"type": "geo_point"}}},
}
FILLED = ["_id", "alias", "constant", "hidden", "host", "kids", "message", "n"]
ROWS = 1500


def document(n):
    return {"n": n, "host": {"name": "web", "os": None}, "hidden": "x", "module_a": {"f1": None, "f2": []}}


@pytest.fixture(scope="module")
def wide(node):
    """Some fields have a value in one document alone, which no sample reaches."""
    documents = {f"{n:04}": document(n) for n in range(ROWS)}
    documents["1400"] |= {"message": "rare", "kids": [{"age": 3}], "host.ip": "10.0.0.1"}
    with closing(Indexes(node)) as make_index:
        index = make_index(FIELDS, documents | {"deleted": {"gone": "x"}})
        index.delete(["deleted"])
        yield index


def members(table, name):
    kind = table[name].type
    return [each.name for each in (kind.value_type if pa.types.is_list(kind) else kind)]


def test_many_empty_fields_are_dropped_at_any_depth(server, client, wide):
    table = read_both(server, wide)
    assert table.column_names == FILLED
    assert (members(table, "host"), members(table, "kids")) == (["ip", "name"], ["age"])
    assert table["host"][1400].as_py() == {"ip": "10.0.0.1", "name": "web"}
    for path in PATHS:  # planning alone has found them
        assert client.scan(wide.name, read=path).to_reader().read_all().column_names == FILLED[1:]
    assert "124 mapped fields hold no value" in explain(server, wide)["notes"][0]


def test_keep_and_drop_decide_whatever_the_number(server, wide):
    kept = read_both(server, wide, empty_fields="keep")
    assert (kept.column_names[1:], len(members(kept, "module_a"))) == (sorted(FIELDS), 60)
    narrow = ["*", "-mod*"]
    assert "os" in members(read_both(server, wide, narrow), "host")
    assert read_both(server, wide, narrow, empty_fields="drop").column_names == FILLED


def test_a_field_that_is_named_or_used_is_always_there(server, wide):
    table = read_both(server, wide, ["*", "gone"], where="host.os.f3 IS NULL", keep_fields=["module_b.at"])
    assert [name for name in table.column_names if name not in FILLED] == ["gone", "module_b"]
    assert table["host"].type["os"].type == pa.struct({"f3": pa.string()})
    assert members(table, "module_b") == ["at"]
    assert len(members(read_both(server, wide, ["module_a"]), "module_a")) == 60


def test_a_saved_schema_decides(server, wide):
    saved = read_both(server, wide, empty_fields="keep").schema
    assert read_both(server, wide, schema=saved).schema == saved


def test_a_star_in_sql_drops_them_too(client, wide):
    for sql, more in {
        "SELECT * FROM {}": [],
        "SELECT * FROM {} ORDER BY n DESC LIMIT 3": [],
        "SELECT * FROM (SELECT * FROM {}) AS t WHERE t.gone IS NULL": ["gone"],
    }.items():
        table = client.sql(sql.format(f'"{wide.name}"')).to_table()
        assert (table.column_names, members(table, "host")) == (sorted(FILLED[1:] + more), ["ip", "name"]), (
            sql
        )
    assert client.scan(wide.name).to_polars().filter(pl.col("n") == 1400).collect()["message"][0] == "rare"


def test_columns_that_go_by_position_do_not_depend_on_which_are_empty(client, make_index):
    fields = {"a": "keyword", "b": "keyword", "module_a": UNFILLED, "module_b": UNFILLED}
    one, two = make_index(fields, [{"a": "x"}]).name, make_index(fields, [{"b": "y"}]).name
    both = client.sql(f'SELECT * FROM "{one}" UNION ALL SELECT * FROM "{two}" ORDER BY 1').to_table()
    assert both.select(["a", "b"]).to_pydict() == {"a": ["x", None], "b": [None, "y"]}
    renamed = client.sql(f'SELECT p, q FROM (SELECT * FROM "{two}") AS t(p, q)').to_table()
    assert renamed.to_pylist() == [{"p": None, "q": "y"}]


def test_a_misspelled_field_to_keep_is_refused(server, wide):
    with pytest.raises(InvalidRequest, match=r"no column 'gonne' to keep.*gone"):
        read(server, wide, keep_fields=["gonne"])


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize(
    "rare", [{"module_a": {"f7": "too long to index"}}, {"host.os.f7": ["too long to index"]}]
)
def test_a_value_that_only_source_shows_is_never_passed_over(client3, make_index3, path, rare):
    index = make_index3(FIELDS, [*map(document, range(1100)), rare])
    field = "module_a.f7" if "module_a" in rare else "host.os.f7"
    scan = client3.scan(index.name, read=path)
    frame = scan.to_polars()
    with pytest.raises(UnforeseenField, match=f"'{field}'.*keep_fields=") as raised:
        scan.to_reader().read_all()
    assert raised.value.keep_fields == (field,)
    with pytest.raises(Exception, match=r"keep_fields|new scan"):
        frame.collect()
    assert scan.to_reader().read_all().num_rows == 1101  # planning now knows that document
    for whole in (scan, client3.sql(f'SELECT * FROM "{index.name}"', read=path)):
        assert whole.to_table().flatten().flatten()[field].drop_null().to_pylist() == ["too long to index"]


def test_an_index_with_no_value_keeps_its_fields(server, make_index):
    assert read(server, make_index({"a": UNFILLED, "b": UNFILLED})).column_names == ["a", "b"]


def test_wildcards_give_the_outermost_fields_that_match(server, make_index):
    pod = {"properties": {"name": {"type": "keyword"}, "ip": {"type": "ip"}}}
    fields = {"k8s": {"properties": {"pod": pod, "ip": {"type": "ip"}}}, "mod*": "long", "module": "long"}
    index = make_index(fields, [{"k8s": {"pod": {"name": "p"}}, "mod*": 1, "module": 2}])
    for columns, names in {
        ("k8s.*",): ["k8s.ip", "k8s.pod"],
        ("*.ip",): ["k8s.ip", "k8s.pod.ip"],
        ("*", "-m*"): ["k8s"],
        ("*", "-mod*", "-nothing*"): ["k8s", "module"],
        ("mod*",): ["mod*"],
    }.items():
        assert read_both(server, index, columns).column_names[1:] == names
    assert read(server, index, columns=["-*.ip"])["k8s"].to_pylist() == [{"pod": {"name": "p"}}]
    with pytest.raises(InvalidRequest, match="No column matches 'nothing"):
        read(server, index, columns=["nothing*"])


def test_the_shard_is_a_column(server, make_index):
    index = make_index({"n": "long"}, {n: {"n": n} for n in range(12)}, shards=3)
    index.refresh()
    hits = index.call("POST", "/_search", {"size": 12, "explain": True})["hits"]["hits"]
    shards = {hit["_id"]: int(hit["_shard"][-2]) for hit in hits}
    assert dict(zip(*read_both(server, index, ["_shard"]).to_pydict().values(), strict=True)) == shards
