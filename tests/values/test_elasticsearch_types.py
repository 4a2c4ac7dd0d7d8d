"""Elasticsearch's own types, several of which its test nodes lack, as its documentation writes them."""

import base64
import struct

import pyarrow as pa
import pytest

from flight_server.index.mapping_parser import parse_mapping
from flight_server.index.topology import Engine, IndexMetadata
from flight_server.lucene.decoding import RawColumn
from shardflight.errors import DataError
from tests.support.conversion import converted

ELASTICSEARCH = Engine(elasticsearch=True, major=9, minor=2)


@pytest.mark.parametrize(
    ("mapping", "written", "kind", "expected"),
    [
        ("flattened", {"k": {"j": "v"}}, pa.json_(), '{"k":{"j":"v"}}'),
        ("version", "1.2.3-beta", pa.string(), "1.2.3-beta"),
        ("histogram", {"values": [0.1], "counts": [3]}, pa.json_(), '{"values":[0.1],"counts":[3]}'),
        ("sparse_vector", {"a": 0.5}, pa.json_(), '{"a":0.5}'),
        ("dense_vector", [1, 2], pa.json_(), "[1,2]"),
        ({"type": "dense_vector", "dims": 2}, [0.5, 10], pa.list_(pa.float32(), 2), [0.5, 10]),
        (
            {"type": "dense_vector", "dims": 2},
            base64.b64encode(struct.pack(">2f", 0.5, 10)).decode(),
            pa.list_(pa.float32(), 2),
            [0.5, 10],
        ),
        (
            {"type": "dense_vector", "dims": 2, "element_type": "byte"},
            "7f80",
            pa.list_(pa.float32(), 2),
            [127, -128],
        ),
        (
            {"type": "dense_vector", "dims": 16, "element_type": "bit"},
            [1, -1],
            pa.list_(pa.float32(), 2),
            [1, -1],
        ),
        (
            {"type": "passthrough", "properties": {"id": {"type": "keyword"}}},
            {"id": "x"},
            pa.struct({"id": pa.string()}),
            {"id": "x"},
        ),
    ],
)
def test_its_own_types(mapping, written, kind, expected):
    values = converted({"f": mapping}, [{"f": written}, {}], engine=ELASTICSEARCH)["f"]
    assert (values.type, values.to_pylist()) == (kind, [expected, None])


def test_a_vector_of_another_length_is_an_error():
    with pytest.raises(DataError, match="not a list of 3 numbers"):
        converted({"f": {"type": "dense_vector", "dims": 3}}, [{"f": "AAAA AAAA"}], engine=ELASTICSEARCH)


def test_dots_in_names_where_there_are_no_subobjects():
    members = {"time": {"type": "long"}, "time.max": {"type": "long"}}
    documents = [{"metrics.time": 1, "metrics.time.max": 2}, {"metrics": {"time.max": 3}}]
    batch = converted(
        {"metrics": {"subobjects": False, "properties": members}}, documents, engine=ELASTICSEARCH
    )
    assert batch["metrics"].to_pylist() == [{"time": 1, "time.max": 2}, {"time": None, "time.max": 3}]


def test_the_doc_values_of_an_unsigned_long_are_less_by_half_its_range():
    definition = IndexMetadata(b'{"properties":{"f":{"type":"unsigned_long"}}}', b"{}")
    written, none = [0, 1, 2**63 - 1, 2**63, 2**64 - 1], pa.py_buffer(b"")
    raw = RawColumn(none, pa.py_buffer(struct.pack("<5q", *(each - 2**63 for each in written))), none)
    assert raw.decoded(parse_mapping(definition, ELASTICSEARCH).fields["f"]).to_pylist() == written
