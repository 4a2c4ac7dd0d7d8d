"""However an index keeps its documents, they read the same."""

import json

import cbor2
import pytest
import yaml

from shardflight.errors import InvalidRequest
from tests.support.reading import PATHS, column, read, read_both

PROPERTIES = {"n": "long", "real": "double", "t": "text", "o.k": "keyword"}
DOCUMENT = {"n": 2**63 - 1, "real": 0.1, "t": 'é "😀"', "o": {"k": ["b", "a"]}}
# The same document, as Jackson's binary JSON has it.
SMILE = b"".join(
    [
        b":)\n\x00\xfa",
        b"\x80n\x25\x03\x7f\x7f\x7f\x7f\x7f\x7f\x7f\x7f\xbe",
        b"\x83real\x29\x00\x3f\x5c\x66\x33\x19\x4c\x66\x33\x1a",
        b"\x80t\x87" + DOCUMENT["t"].encode(),
        b"\x80o\xfa\x80k\xf8\x40b\x40a\xf9\xfb\xfb",
    ]
)
ENCODED = {
    "smile": SMILE,
    "cbor": cbor2.dumps(DOCUMENT),
    "yaml": yaml.safe_dump(DOCUMENT, explicit_start=True, allow_unicode=True).encode(),
    "json": b"\n" + json.dumps(DOCUMENT, indent=2).replace(",", ', /* } */ // a "note', 1).encode() + b"\n",
}


def put(index, key, body, format):
    headers = {"content-type": f"application/{format}", "accept": "application/json"}
    reply = index.node.http.put(f"/{index.name}/_doc/{key}", content=body, headers=headers)
    assert reply.is_success, reply.text


def test_sources_in_every_format(server, make_index):
    index = make_index(PROPERTIES, {"plain": DOCUMENT})
    for format, body in ENCODED.items():
        put(index, format, body, format)
    put(index, "marked", json.dumps(DOCUMENT).encode("utf-8-sig"), "json")
    rows = read_both(server, index, ["*", "_source"], values="source").drop_columns("_id").to_pylist()
    assert len(rows) == 6
    for row in rows:
        assert json.loads(row.pop("_source")) == row == DOCUMENT


def test_binary_values_in_a_binary_source(server, make_index):
    index = make_index({"blob": "binary"})
    put(index, 1, cbor2.dumps({"blob": b"\x00\xff"}), "cbor")
    assert column(server, index, "blob") == [b"\x00\xff"]


def test_what_the_cluster_accepts_although_it_is_not_json(server, make_index):
    properties = {"at": {"type": "geo_point", "ignore_malformed": True}, "t": "text"}
    index = make_index(properties, {1: '{"t":"NaN","at":[NaN,1]}', 2: r'{"t":"\udc00"}'})
    table = read_both(server, index, ["*", "_source"])
    assert table.select(["at", "t"]).to_pydict() == {"at": [None, None], "t": ["NaN", "\ufffd"]}
    assert list(map(json.loads, table["_source"].to_pylist())) == [
        {"t": "NaN", "at": [None, 1]},
        {"t": "\ufffd"},
    ]


@pytest.mark.parametrize("codec", ["default", "lz4", "best_compression", "zlib", "lucene_default"])
def test_stock_codecs_with_a_sorted_index(server, make_index, codec):
    documents = {f"{n:03}": {"n": n * 37 % 300, "t": f"text {n}"} for n in range(300)}
    index = make_index({"n": "long", "t": "text"}, documents, settings={"codec": codec, "sort.field": "n"})
    index.flush()
    index.delete(["000"])
    assert read_both(server, index).drop_columns("_id").to_pylist() == list(documents.values())[1:]


def test_a_star_tree_index(server3, make_index3):
    config = {
        "ordered_dimensions": [{"name": "k"}, {"name": "n"}],
        "metrics": [{"name": "n", "stats": ["sum"]}],
    }
    documents = [{"k": f"k{n % 3}", "n": n} for n in range(50)]
    index = make_index3(
        {"k": "keyword", "n": "integer"},
        documents,
        settings={"composite_index": True, "append_only.enabled": True},
        mappings={"composite": {"tree": {"type": "star_tree", "config": config}}},
    )
    assert read_both(server3, index).drop_columns("_id").sort_by("n").to_pylist() == documents


def test_a_derived_source(server3, make_index3):
    properties = {"k": "keyword", "t": "text", "o.n": "long", "day": {"type": "date", "format": "dd.MM.yyyy"}}
    documents = {1: {"k": ["b", "a", "b"], "t": "Some text", "o": {"n": 5}, "day": "02.01.1970"}, 2: {}}
    index = make_index3(properties, documents, settings={"derived_source.enabled": True})
    for values in ("exact", "source"):
        table = read_both(server3, index, ["*", "_source"], values=values)
        assert table.select(["k", "t", "o"]).to_pylist()[0] == {
            "k": ["a", "b"],
            "t": "Some text",
            "o": {"n": 5},
        }
        assert table["day"].cast("int64").to_pylist() == [86_400_000, None]


def test_without_source_doc_values_and_stored_fields_serve(server, make_index):
    stored = {"store": True, "doc_values": False}
    properties = {
        "k": "keyword",
        "o.n": "long",
        "o.t": {"type": "text", "store": True},
        "tags": {"type": "keyword", **stored},
        "real": {"type": "float", **stored},
        "count": {"type": "short", **stored},
        "blob": {"type": "binary", "store": True},
        "lost": "text",
    }
    document = {"k": "x", "o": {"n": 1, "t": 'é"\\\n😀'}, "tags": ["b", "a"], "real": 0.5, "count": 3}
    documents = {1: document | {"blob": "AP8=", "lost": "x"}, 2: {}}
    index = make_index(properties, documents, mappings={"_source": {"enabled": False}})
    rows = read_both(server, index, ["*", "-lost"]).drop_columns("_id").to_pylist()
    assert rows == [document | {"blob": b"\x00\xff"}, dict.fromkeys([*document, "blob"])]
    for request, cause in [
        ({}, "'lost' cannot be had.*-lost"),
        ({"columns": ["_source"]}, "_source disabled"),
        ({"columns": ["k"], "values": "source"}, "'k' cannot be had"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            read(server, index, **request)


@pytest.mark.parametrize("source", [{"excludes": ["secret", "o.s*"]}, {"includes": ["t", "o.t"]}], ids=str)
def test_what_a_mapping_keeps_out_of_source_is_never_served(server, make_index, source):
    properties = {"t": "text", "secret": "text", "o.t": "text", "o.secret": "text"}
    document = {"t": "a", "secret": "hidden", "o": {"t": "b", "secret": "hidden"}}
    index = make_index(properties, {1: document}, mappings={"_source": source})
    [row] = read_both(server, index, ["*", "-secret", "-o.secret", "_source"]).drop_columns("_id").to_pylist()
    assert json.loads(row.pop("_source")) == row == {"t": "a", "o": {"t": "b"}}
    for path in PATHS:
        for name in ("secret", "o.secret", "o", "_recovery_source"):
            with pytest.raises(InvalidRequest, match=r"cannot be had|no column"):
                read(server, index, columns=[name], read=path)
