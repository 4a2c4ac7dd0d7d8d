"""Reads that people have reported as broken in other connectors."""

import json
from datetime import UTC, datetime

import pyarrow as pa
import pytest
import shapely
from pyarrow import flight

from shardflight.errors import InvalidRequest
from tests.support.reading import PATHS, column, read, read_both


def numbered(*documents):
    return dict(enumerate(documents, 1))


def test_a_lone_value_or_a_list(server, make_index):
    lists = ["teal", ["rust", "amber", "rust"], []]
    index = make_index({"colour": "keyword"}, numbered(*({"colour": each} for each in lists)))
    assert column(server, index, "colour") == [["teal"], ["rust", "amber", "rust"], []]


def test_dotted_keys(server, make_index):
    documents = numbered({"pump.inlet.bar": 3}, {"pump": {"inlet.bar": 4}}, {"pump": {"inlet": {"bar": 5}}})
    index = make_index({"pump.inlet.bar": "long"}, documents)
    assert read_both(server, index)["pump"].to_pylist() == [{"inlet": {"bar": bar}} for bar in (3, 4, 5)]
    for values in ("exact", "source"):
        assert column(server, index, "pump.inlet.bar", values=values) == [3, 4, 5]


@pytest.mark.parametrize("values", ["exact", "source", "indexed"])
def test_empty_strings(server, make_index, values):
    documents = numbered({"qty": "", "memo": ""}, {"qty": "lots", "memo": "x"}, {"qty": 6})
    index = make_index({"qty": {"type": "long", "ignore_malformed": True}, "memo": "keyword"}, documents)
    table = read_both(server, index, values=values)
    assert table.select(["qty", "memo"]).to_pydict() == {"qty": [None, None, 6], "memo": ["", "x", None]}


@pytest.mark.parametrize("values", ["exact", "source"])
def test_every_digit_of_a_large_integer(server, make_index, values):
    documents = numbered(
        {"serial": 9007199254740993, "code": 4611686018427387905},
        {"serial": -9223372036854775807, "code": "000123456789012345678901"},
        {},
    )
    table = read_both(server, make_index({"serial": "long", "code": "keyword"}, documents), values=values)
    assert table["serial"].to_pylist() == [9007199254740993, -9223372036854775807, None]
    assert table["code"].to_pylist() == ["4611686018427387905", "000123456789012345678901", None]


def test_dates_in_their_own_formats_whatever_the_time_zone(node3, start_server, make_index3):
    formats = {"a": "yyyy-MM-dd HH:mm:ss", "b": "basic_date", "c": "epoch_second"}
    properties = {name: {"type": "date", "format": format} for name, format in formats.items()} | {
        "d": "date"
    }
    document = {"a": "2021-03-04 05:06:07", "b": "20210304", "c": 1614834367, "d": "2021-03-04T05:06"}
    index = make_index3(properties, [document])
    server = start_server(node3.url, beside=node3, env={"TZ": "Asia/Kolkata"})
    times = {"a": (5, 6, 7), "b": (), "c": (5, 6, 7), "d": (5, 6)}
    for values in ("exact", "source"):
        [row] = read_both(server, index, values=values).drop_columns("_id").to_pylist()
        assert row == {name: datetime(2021, 3, 4, *time, tzinfo=UTC) for name, time in times.items()}


def test_one_field_of_two_types(server, make_index):
    first = make_index({"ref": "long", "lot": "keyword"}, {1: {"ref": 31, "lot": "m"}})
    make_index({"ref": "keyword", "lot": "keyword"}, {2: {"ref": "z-9", "lot": "n"}}, name=f"{first.name}-b")
    assert read_both(server, f"{first.name}*")["ref"].to_pylist() == ["31", "z-9"]
    assert column(server, f"{first.name}*", "lot") == ["m", "n"]


def test_a_list_of_patterns_and_a_closed_index(server, make_index):
    a, b, c = (make_index({"n": "long"}, {n: {"n": n}}) for n in (1, 2, 3))
    c.call("POST", "/_close")
    assert column(server, f"{a.name}*,{b.name}*,{c.name}*,{a.name}-none*", "n") == [1, 2]
    for path in PATHS:
        with pytest.raises(InvalidRequest, match="closed"):
            read(server, c, read=path)


def test_a_data_stream(node, server, data_stream):
    node.call("PUT", f"/{data_stream}/_create/1", {"@timestamp": "2023-01-01T00:00:00Z", "n": 1})
    node.call("POST", f"/{data_stream}/_rollover")
    node.call("PUT", f"/{data_stream}/_create/2", {"@timestamp": "2023-01-02T00:00:00Z", "n": 2})
    table = read_both(server, data_stream, ["n", "_index"])
    assert table["n"].to_pylist() == [1, 2]
    assert table["_index"].to_pylist() == [f".ds-{data_stream}-00000{number}" for number in (1, 2)]
    assert column(server, f"{data_stream}*", "n") == [1, 2]
    with flight.connect(server.uri) as client:
        listed = [info.descriptor.path[0].decode() for info in client.list_flights()]
    assert [name for name in listed if data_stream in name] == [data_stream]


def test_shapes_in_either_notation(server, make_index):
    square = "POLYGON ((0 0, 2 0, 2 2, 0 2, 0 0))"
    documents = numbered({"area": square}, {"area": {"type": "LineString", "coordinates": [[1, 1], [3, 4]]}})
    table = read_both(server, make_index({"area": "geo_shape"}, documents))
    assert table.field("area").metadata[b"ARROW:extension:name"] == b"geoarrow.wkb"
    assert [shapely.from_wkb(each).wkt for each in table["area"].to_pylist()] == [
        square,
        "LINESTRING (1 1, 3 4)",
    ]


def test_newer_types(server, make_index):
    properties = {
        "mass": "long",
        "weight": {"type": "alias", "path": "mass"},
        "site": {"type": "constant_keyword", "value": "north"},
        "props": "flat_object",
        "big": "unsigned_long",
    }
    index = make_index(properties, {1: {"mass": 5, "props": {"k": {"j": "v"}}, "big": 2**64 - 1}})
    table = read_both(server, index)
    assert (table["props"].type, table["big"].type) == (pa.json_(), pa.uint64())
    [row] = table.to_pylist()
    assert json.loads(row.pop("props")) == {"k": {"j": "v"}}
    assert row == {"_id": "1", "mass": 5, "weight": 5, "site": "north", "big": 2**64 - 1}


def test_an_index_without_source(server, make_index):
    properties = {"n": "long", "title": {"type": "text", "store": True}, "body": "text"}
    documents = {1: {"n": 14, "title": "Blue kettle", "body": "gone for good"}}
    disabled = make_index(properties, documents, mappings={"_source": {"enabled": False}})
    filtered = make_index(properties, documents, mappings={"_source": {"excludes": ["n"]}})
    for index in (disabled, filtered):
        assert read_both(server, index, ["n", "title"]).to_pylist() == [
            {"_id": "1", "n": 14, "title": "Blue kettle"}
        ]
    assert column(server, filtered, "body") == ["gone for good"]
    for path in PATHS:
        with pytest.raises(InvalidRequest, match="'body' cannot be had"):
            read(server, disabled, columns=["body"], read=path)


def test_a_keyword_longer_than_ignore_above(server, make_index):
    index = make_index(
        {"sku": {"type": "keyword", "ignore_above": 5}}, numbered({"sku": "ab12"}, {"sku": "abcdef123"})
    )
    assert column(server, index, "sku") == ["ab12", "abcdef123"]


def test_soft_deletes_across_segments(server, make_index):
    index = make_index({"v": "long"}, numbered({"v": 1}, {"v": 2}, {"v": 3}))
    index.flush()
    index.add({1: {"v": 11}})
    index.delete([2])
    index.flush()
    assert read_both(server, index).to_pylist() == [{"_id": "1", "v": 11}, {"_id": "3", "v": 3}]
    index.add({3: {"v": 33}})
    index.refresh()
    assert column(server, index, "v") == [11, 33]
