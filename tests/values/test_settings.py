"""Mapping parameters and index settings that change what the index, _source or a search holds."""

import json
from contextlib import closing

import pytest

from flight_server.connectors.cluster.api.connection import Connection, Transport
from flight_server.connectors.cluster.api.discovery import AccountDiscovery
from flight_server.index.mapping_parser import parse_mapping
from flight_server.index.topology import Engine, IndexMetadata
from shardflight.errors import DataError
from tests.support.http_proxy import Reply
from tests.support.reading import PATHS, column, explain, plain, read, read_both


def test_a_disabled_root_indexes_none_of_its_fields(server, make_index):
    properties = {"n": "long", "k": {"type": "keyword", "store": True}}
    documents = {1: {"n": 1, "k": "a"}, 2: {"n": 2, "k": "b"}, 3: {"n": None}}
    index = make_index(properties, documents, mappings={"enabled": False})
    assert read_both(server, index).to_pydict() == {
        "_id": ["1", "2", "3"],
        "k": ["a", "b", None],
        "n": [1, 2, None],
    }
    assert column(server, index, "n", where="n > 1 AND k = 'b'", values="indexed") == [2]
    index.add({3: {"n": "lots"}})
    for path in PATHS:
        with pytest.raises(DataError, match=r"'3'.*lots.*'n'.*types="):
            read(server, index, read=path)


def test_a_derived_source_does_not_cut_dates_to_their_format(server3, make_index3):
    properties = {
        "day": {"type": "date", "format": "yyyy-MM-dd||epoch_millis"},
        "year": {"type": "date", "print_format": "yyyy"},
        "o.nanos": "date_nanos",
        "o.t": "text",
    }
    inner = {"nanos": "1970-01-01T00:00:01.456789123Z", "t": "text"}
    document = {"day": "100000123", "year": "1970-01-01T00:00:02.5Z", "o": inner}
    index = make_index3(properties, [document], settings={"derived_source.enabled": True})
    for values in ("exact", "source"):
        table = read_both(server3, index, values=values)
        assert [plain(table[name]).to_pylist() for name in ("day", "year", "o")] == [
            [100_000_123],
            [2500],
            [{"nanos": 1_456_789_123, "t": "text"}],
        ]


def test_a_keyword_under_a_point_is_indexed_as_a_geohash(server, make_index):
    point = {"type": "geo_point", "fields": {"k": {"type": "keyword"}}}
    index = make_index({"at": point}, [{"at": "41,-71"}])
    assert column(server, index, "at.k", where="\"at.k\" = '41,-71'") == ["41,-71"]
    assert column(server, index, "at.k", values="indexed") == ["drm90rg6k1fy"]


def test_a_cluster_with_weighted_zones_and_no_pipelines(proxy3, start_server, make_index3):
    def refusing(parameter, text, refusal):
        return lambda request: (
            refusal if text in request.params.get(parameter, "") else proxy3.forward(request)
        )

    weighted = Reply.error(403, "preference_based_search_not_allowed_exception", "not allowed")
    unknown = Reply.error(400, "illegal_argument_exception", "unrecognized parameter: [search_pipeline]")
    points = proxy3.rule("POST .*/point_in_time", refusing("preference", "_prefer_nodes", weighted))
    proxy3.rule("POST .*/_search$", refusing("search_pipeline", "_none", unknown))
    index = make_index3({"n": "long"}, [{"n": n} for n in range(9)], shards=2)
    assert sorted(read(start_server(proxy3.url), index)["n"].to_pylist()) == [*range(9)]
    assert points.hits == 4


def test_indexes_whose_freshness_cannot_be_told(proxy3, make_index3):
    """The real ones need a stream's plugin or a remote store, so the proxy adds their settings."""
    index = make_index3({"n": "long"}, [{"n": 1}], settings={"replication.type": "SEGMENT"})
    added = {}
    proxy3.rewrite(f"GET /{index.name}$", lambda body: body[index.name]["settings"].update(added))

    def found():
        with closing(Connection(Transport([proxy3.url]))) as connection:
            [each] = AccountDiscovery(connection).resolve(index.name).indexes
        repeats = parse_mapping(each.definition, Engine()).seq_nos_repeat
        return each.shards[0].max_seq_no, repeats, each.replicas_lag, each.search_only

    assert found() == (0, False, True, False)
    added = {"index.ingestion_source.type": "kafka"}
    assert found() == (None, True, True, False)
    added = {"index.blocks.search_only": "true"}
    assert found() == (0, False, False, True)


def test_a_pluggable_data_format_is_not_read_from_disk(proxy3, start_server, make_index3):
    """3.5.0 has none, so the proxy adds the setting."""
    index = make_index3({"n": "long"}, [{"n": 1}])
    added = {"index.pluggable.dataformat.enabled": "true"}
    proxy3.rewrite(f"GET /{index.name}$", lambda body: body[index.name]["settings"].update(added))
    [partition] = explain(start_server(proxy3.url), index)["partitions"]
    assert partition["path"] == "rest"
    assert "pluggable data format" in partition["reason"]


@pytest.mark.parametrize(
    ("engine", "space", "method", "kept"),
    [
        ("lucene", "cosinesimil", {}, True),
        ("lucene", "cosinesimil", {"name": "flat"}, False),
        ("lucene", "cosinesimil", {"encoder": {"name": "sq", "parameters": {"bits": 1}}}, False),
        ("faiss", "cosinesimil", {}, False),
        ("faiss", "l2", {"encoder": {"name": "sq", "parameters": {"clip": False}}}, True),
        ("faiss", "l2", {"encoder": {"name": "sq", "parameters": {"clip": True}}}, False),
    ],
)
def test_vectors_that_are_changed_on_their_way_in_are_not_trusted(engine, space, method, kept):
    parameters = {key: value for key, value in method.items() if key != "name"}
    method = {"name": method.get("name", "hnsw"), "engine": engine, "space_type": space}
    field = {"type": "knn_vector", "dimension": 2, "method": method | {"parameters": parameters}}
    definition = IndexMetadata(json.dumps({"properties": {"v": field}}).encode(), b"{}")
    assert parse_mapping(definition, Engine()).fields["v"].faithful is kept
