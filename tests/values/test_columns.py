"""Types, metadata columns, choosing columns, and saved schemas."""

import base64
import json

import pyarrow as pa
import pytest

from shardflight.errors import InvalidRequest, ShardflightError
from tests.support.reading import PATHS, column, read, read_both

BOUNDS = dict.fromkeys(["gt", "gte", "lt", "lte"])
# The types that the duel does not draw: mapping, as written, Arrow type, as read.
OTHER_TYPES = {
    "wildcard": ("wildcard", "a*b", pa.string(), "a*b"),
    "wildcard_values": ({"type": "wildcard", "doc_values": True}, "a*b", pa.string(), "a*b"),
    "words": ({"type": "token_count", "analyzer": "standard"}, "one two three", pa.int32(), 3),
    "features": ("rank_features", {"k": 2}, pa.json_(), '{"k":2}'),
    "feature": ("rank_feature", 1.5, pa.json_(), "1.5"),
    "suggest": ("completion", ["a", "b"], pa.json_(), '["a","b"]'),
    "bare": ("object", {}, pa.json_(), "{}"),
    "opaque": ({"type": "object", "enabled": False}, [1, {"a": None}], pa.json_(), '[1,{"a":null}]'),
    "longs": (
        "long_range",
        {"gt": "1", "lte": 2**63 - 1},
        pa.struct(dict.fromkeys(BOUNDS, pa.int64())),
        BOUNDS | {"gt": 1, "lte": 2**63 - 1},
    ),
    "block": (
        "ip_range",
        "10.0.0.0/8",
        pa.struct(dict.fromkeys(BOUNDS, pa.string())),
        BOUNDS | {"gte": "10.0.0.0", "lte": "10.255.255.255"},
    ),
    "family": (
        {"type": "join", "relations": {"question": "answer"}},
        "question",
        pa.struct({"name": pa.string(), "parent": pa.string()}),
        {"name": "question", "parent": None},
    ),
}


def saved(schema):
    return base64.b64encode(schema.serialize()).decode()


@pytest.mark.parametrize("values", ["exact", "indexed"])
def test_the_other_types(server, make_index, values):
    properties, document = ({name: row[part] for name, row in OTHER_TYPES.items()} for part in (0, 1))
    table = read_both(server, make_index(properties, {1: document, 2: {}}), values=values)
    for name, (_, _, kind, expected) in OTHER_TYPES.items():
        assert (table[name].type, table[name].to_pylist()) == (kind, [expected, None]), name


def test_a_member_of_an_object_that_was_written_as_a_string(server3, make_index3):
    properties = {name: OTHER_TYPES[name][0] for name in ("block", "family")}
    documents = {
        1: {"block": "10.0.0.0/30", "family": "question"},
        2: {"block": {"gte": "10.0.0.7"}, "family": {"name": "question"}},
        3: {},
    }
    index = make_index3(properties, documents)
    members = {"block.gte": ["10.0.0.0", "10.0.0.7", None], "family.name": ["question", "question", None]}
    for beside in ([], [*properties]):
        assert read_both(server3, index, [*members, *beside]).select([*members]).to_pydict() == members
    assert column(server3, index, "block.lte", where="family.name = 'question'") == ["10.0.0.3", None]


def test_metadata_columns(server, make_index):
    index = make_index({"n": "long"}, shards=2)
    ids = ["007", "12", "AAECAw", "é/😀"]
    index.add(dict.fromkeys(ids, '{"n" : 1.50 }'))
    results = index.add(dict.fromkeys(ids[:2], '{"n" : 1.50 }')) + index.add({"x": "{}"}, routing="there")
    names = ["_index", "_routing", "_seq_no", "_primary_term", "_version", "_source"]
    table = read_both(server, index, names)
    assert table.schema.types == [pa.string()] * 3 + [pa.int64()] * 3 + [pa.json_()]
    rows = {row["_id"]: row for row in table.to_pylist()}
    assert sorted(rows) == sorted([*ids, "x"])
    for result in results:
        kept = {name: result[name] for name in ("_id", "_index", "_seq_no", "_primary_term", "_version")}
        own = (
            {"_routing": "there", "_source": "{}"}
            if result["_id"] == "x"
            else {"_routing": None, "_source": '{"n" : 1.50 }'}
        )
        assert rows[result["_id"]] == kept | own
    for name in names:
        for path in PATHS:
            alone = read(server, index, columns=[name], read=path)[name].to_pylist()
            assert sorted(map(str, alone)) == sorted(map(str, table[name].to_pylist())), (name, path)


def test_scores_are_the_clusters(server, make_index):
    index = make_index({"t": "text"}, {1: {"t": "red fox"}, 2: {"t": "red red red hen"}, 3: {"t": "owl"}})
    index.refresh()
    query = {"match": {"t": "red"}}
    hits = sorted(
        index.call("POST", "/_search", {"query": query})["hits"]["hits"], key=lambda hit: hit["_id"]
    )
    assert column(server, index, "_score", query=query) == pytest.approx([hit["_score"] for hit in hits])


def test_a_path_is_left_out_with_a_minus(server, make_index):
    index = make_index({"a.b": "long", "a.c": "long", "d": "long"}, {1: {"a": {"b": 1, "c": 2}, "d": 3}})
    assert read_both(server, index, ["*", "-a.b", "-d"]).to_pylist() == [{"_id": "1", "a": {"c": 2}}]


def test_an_unknown_column_gets_the_nearest_name(server, make_index):
    with pytest.raises(InvalidRequest, match="nearest valid name is 'colour'"):
        read(server, make_index({"colour": "keyword"}), columns=["color"])


def test_aliases_and_constants_inside_an_object(server, make_index):
    properties = {
        "n": "long",
        "o.same": {"type": "alias", "path": "n"},
        "o.site": {"type": "constant_keyword", "value": "north"},
        "o.t": "text",
    }
    index = make_index(properties, {1: {"n": 1, "o": {"t": "x"}}, 2: {}})
    expected = [{"same": 1, "site": "north", "t": "x"}, {"same": None, "site": "north", "t": None}]
    assert column(server, index, "o") == expected


def test_a_multi_field_of_another_type_and_one_added_later(server, make_index):
    mapping = {"type": "keyword", "fields": {"number": {"type": "long"}}}
    index = make_index({"code": mapping}, {1: {"code": "007"}})
    index.flush()
    mapping["fields"]["real"] = {"type": "double"}
    index.call("PUT", "/_mapping", {"properties": {"code": mapping}})
    index.add({2: {"code": "8"}})
    table = read_both(server, index, ["code.number", "code.real"])
    assert table.drop_columns("_id").to_pydict() == {"code.number": [7, 8], "code.real": [7.0, 8.0]}


def test_a_saved_schema_keeps_its_shape(server, make_index):
    index = make_index(
        {"n": "integer", "tags": "keyword", "at": "geo_point"}, {1: {"n": 1, "tags": ["a", "b"]}}
    )
    schema = read_both(server, index).schema
    index.add({1: {"n": 2, "tags": "c"}})
    table = read_both(server, index, schema=saved(schema))
    assert table.schema.equals(schema, check_metadata=True)
    assert table.to_pylist() == [{"_id": "1", "at": None, "n": 2, "tags": ["c"]}]


def test_a_saved_schema_may_be_wider(server, make_index):
    schema = pa.schema({"_id": pa.string(), "n": pa.list_(pa.int64())})
    table = read_both(server, make_index({"n": "short"}, {1: {"n": 1}}), ["n"], schema=saved(schema))
    assert (table.schema, table["n"].to_pylist()) == (schema, [[1]])


@pytest.mark.parametrize("path", PATHS)
def test_data_that_outgrew_the_saved_schema_fails_the_read(server, make_index, path):
    index = make_index({"n": "long", "t": "text", "big": "long"}, [{"n": [1, 2], "t": ["a", "b"], "big": 1}])
    for name, kind in {"n": pa.int64(), "t": pa.string(), "big": pa.int32()}.items():
        with pytest.raises(ShardflightError, match=f"'{name}'"):
            read(server, index, columns=[name], schema=saved(pa.schema({name: kind})), read=path)
    with pytest.raises(InvalidRequest, match="not an Arrow IPC schema"):
        read(server, index, schema=base64.b64encode(json.dumps({}).encode()).decode(), read=path)
