"""What is particular to each engine's files: read from disk, against the node's own answer."""

import json
from contextlib import closing
from random import Random

import numpy as np
import pytest

import shardflight
from flight_server.demo.server import Server, running_server
from tests.changes.following import KEPT_HISTORY, Follower
from tests.repository import writers
from tests.spatial.shapes import filtered
from tests.support.matrix import ELASTICSEARCH, ES8, ES9
from tests.support.reading import explain, read, read_both

on_all = pytest.mark.only_on(*ELASTICSEARCH)
from_8 = pytest.mark.only_on(ES8, ES9)

FIELDS = {
    "@timestamp": {"type": "date", "format": "yyyy-MM-dd HH:mm:ss||epoch_millis"},
    "n": "long",
    "host": "keyword",
    "tags": "keyword",
    "load": "double",
    "ip": "ip",
    "note": "text",
    "labels": "flattened",
    "user": {"properties": {"name": {"type": "keyword", "ignore_above": 4}}},
}
MODES = {
    "logsdb": (
        FIELDS | {"parts": {"type": "nested", "properties": {"k": {"type": "long"}}}},
        {"index.mode": "logsdb", "index.sort.field": ["host", "@timestamp"]},
    ),
    "time_series": (
        FIELDS | {"host": {"type": "keyword", "time_series_dimension": True}},
        {"index.mode": "time_series", "index.routing_path": ["host"]},
    ),
}
START = 1_700_000_000_123


@pytest.fixture(scope="module")
def mounted(node, tmp_path_factory):
    """A repository, and a server that reads it and finds the node's data at another path."""
    mount = tmp_path_factory.mktemp("data") / "mount"
    mount.symlink_to(node.data_path)
    with closing(writers.Writer(node, compress=True, chunk_size="16kb")) as writer:
        flags = ["--data-path", mount, f"--repository=own={writer.path}"]
        with running_server(Server(node.url, beside=node, flags=flags)) as server:
            yield writer, server


def documents(numbers, fields):
    for n in numbers:
        rng = Random(n)
        optional = {
            "tags": rng.sample(["x", "y", "z"], 2),
            "load": rng.random(),
            "ip": rng.choice(["10.0.0.1", "2001:db8::1"]),
            "note": f"a note of {rng.randbytes(8).hex()}",
            "labels": {"a": {"b": rng.choice("pq")}},
            "user": {"name": rng.choice(["ann", "too long to index"])},
            "parts": [{"k": n}, {"k": -n}],
        }
        always = {"@timestamp": START + 1001 * n, "n": n, "host": f"h{n % 7}"}
        yield always | {name: it for name, it in optional.items() if rng.random() < 0.8 and name in fields}


def searched(index, query=None):
    index.refresh()
    body = {"size": 10_000, "query": query or {"match_all": {}}}
    return {hit["_id"]: hit["_source"] for hit in index.call("POST", "/_search", body)["hits"]["hits"]}


def sources(server, index, **request):
    table = read(server, index, columns=["_id", "_source"], **{"read": "local"} | request)
    assert table["_id"].unique().to_pylist() == table["_id"].to_pylist()
    return {row["_id"]: json.loads(row["_source"]) for row in table.to_pylist()}


@pytest.mark.only_on(*ELASTICSEARCH, "3.8.0")
def test_snapshots_are_read_with_the_engines_own_jars(mounted, make_index):
    writer, server = mounted
    index = make_index(writers.FIELDS, shards=2, settings={"codec": "best_compression"})
    with shardflight.connect(server.uri) as client:
        moments = writers.live_through(index, [writer], client, seed=2, rounds=2)
        assert writers.whole(client, index.name, read="local").equals(moments["s1"].table)
        for name, moment in moments.items():
            writers.check(client, f"own/{name}/{index.name}", moment)


@from_8
@pytest.mark.parametrize("mode", MODES)
def test_synthetic_source_is_what_the_node_rebuilds(mounted, make_index, mode):
    (writer, server), (fields, settings) = mounted, MODES[mode]
    # With no history to keep, a merge drops what is stored only for recoveries, and the ids of a series.
    index = make_index(fields, settings=settings | {"index.soft_deletes.retention_lease.period": "0s"})
    ids = []
    for first in (0, 400):
        ids += [each["_id"] for each in index.add(documents(range(first, first + 400), fields))]
        index.flush()
    index.forcemerge()
    index.delete(ids[::9])
    index.add(documents(range(800, 900), fields))
    expected = searched(index)
    assert len(expected) == 811
    # These indexes have no points of _seq_no, by which a shard is split and a sort's rows are fetched.
    assert sources(server, index) == sources(server, index, partitions=3) == expected
    query = {"bool": {"must": {"match": {"note": "note"}}, "filter": {"term": {"host": "h3"}}}}
    assert sources(server, index, query=query) == searched(index, query)
    table = read_both(server, index)
    assert np.array_equal(table["@timestamp"].cast("int64"), START + 1001 * table["n"].to_numpy())
    top = read(server, index, columns=["n", "note"], sort=["n:desc"], limit=5, read="local")
    assert top == table.select(["n", "note"]).sort_by([("n", "descending")]).slice(0, 5)
    writer.snapshot(mode, index)
    assert sources(server, f"own/{mode}/{index.name}", read="auto") == expected
    assert read(server, f"own/{mode}/{index.name}", columns=["_id", "*"]) == table


@from_8
def test_doc_values_stand_in_for_a_synthetic_source_only_where_they_hold_all_of_it(server, make_index):
    fields = {"@timestamp": "date", "word": {"type": "keyword", "ignore_above": 4}, "n": "long", "ip": "ip"}
    index = make_index(fields, settings={"index.mode": "logsdb"}, mappings={"dynamic": False})
    odd = [{}, {"word": "too long"}, {"n": "malformed"}, {"word": ["b"], "n": [3]}, {"late": 5}, {"ip": None}]
    for number, own in enumerate(odd):
        plain = {"@timestamp": START, "word": "a", "n": number, "ip": "2001:DB8::1"}
        index.add({f"{number}a": plain, f"{number}b": plain | own})
        index.flush()
    index.call("PUT", "/_mapping", {"properties": {"late": {"type": "long"}}})
    table = read_both(server, index)
    assert {"a", "too long"} < {str(each).strip("[']") for each in table["word"].to_pylist()}
    assert table["late"].drop_null().to_pylist() == [5]


@from_8
@pytest.mark.parametrize("mode", MODES)
def test_changes_of_an_index_with_synthetic_source(client, make_index, mode):
    fields, settings = MODES[mode]
    index = make_index(fields, settings=settings | KEPT_HISTORY)
    ids = [each["_id"] for each in index.add(documents(range(50), fields))]
    follower = Follower(client, index.name, ["n", "note"], read="local")
    follower.advance()
    index.delete(ids[:5])
    index.flush()
    index.add(documents(range(50, 60), fields))
    index.forcemerge()
    changes = follower.advance()
    assert sorted(row["_id"] for row in changes if row["_op"] == "delete") == sorted(ids[:5])
    assert follower.values("n") == sorted((id_, each["n"]) for id_, each in searched(index).items())


@from_8
def test_vectors_are_as_written_whether_or_not_the_index_normalises_them(server, make_index):
    written = np.random.default_rng(5).normal(size=(90, 64)).astype(np.float32)
    unit = written / np.linalg.norm(written, axis=1, keepdims=True)
    options = {
        "cosine": {},
        "unit": {},
        "plain": {"similarity": "l2_norm", "index_options": {"type": "hnsw"}},
        "quantised": {"similarity": "l2_norm", "index_options": {"type": "int4_flat"}},
        "binary": {"similarity": "max_inner_product", "index_options": {"type": "bbq_hnsw"}},
        "unindexed": {"index": False},
    }
    vectors = {name: (unit if name == "unit" else written).tolist() for name in options}
    fields = {name: {"type": "dense_vector", "dims": 64, **own} for name, own in options.items()}
    index = make_index(fields, {f"{n:02}": {name: vectors[name][n] for name in fields} for n in range(90)})
    for name, expected in vectors.items():
        assert read_both(server, index, [name])[name].to_pylist() == expected


@on_all
def test_points_near_an_edge_are_judged_as_written(client, make_index):
    places = [*np.random.default_rng(3).uniform(0, 8, (300, 2)).tolist(), [2.3, 4], [2.3, 4.00000001]]
    index = make_index({"n": "integer", "g": "geo_point"}, [{"n": n, "g": g} for n, g in enumerate(places)])
    found = filtered(client, index, "intersects", "POLYGON ((0 0, 4 0, 4 4, 0 4, 0 0))", read="local")
    assert found == [n for n, (x, y) in enumerate(places) if x <= 4 and y <= 4]


@on_all
def test_what_needs_the_node_goes_over_rest_with_its_reason(server, make_index, engine_version):
    runtime = {"runtime": {"note": {"type": "keyword"}}}
    fields = {"n": "long", "note": "text"}
    queries = [{"term": {"note": "Two words"}}, {"term": {"_tier": "data_content"}}]
    queries.append({"exists": {"field": "_tier"}})
    if engine_version in (ES8, ES9):
        fields["v"] = {"type": "dense_vector", "dims": 2}
        queries.append({"knn": {"field": "v", "query_vector": [1, 0], "k": 1}})
    index = make_index(fields, [{"n": 1, "note": "Two words", "v": [1, 0]}], mappings=runtime)
    for query in queries:
        assert len(searched(index, query)) == 1
        assert read(server, index, columns=["n"], query=query)["n"].to_pylist() == [1]
        assert "needs the node itself" in str(explain(server, index, columns=["n"], query=query))
    assert read(server, index, columns=["n"], where="n = 1", read="local").num_rows == 1


@pytest.mark.only_on(*ELASTICSEARCH, "3.8.0")
def test_a_query_on_index_matches_by_an_alias_too(mounted, make_index):
    writer, server = mounted
    index = make_index({"n": "long"}, [{"n": 1}])
    alias = f"other-{index.name}"
    index.call("PUT", f"/_alias/{alias}")
    writer.snapshot(alias, index)
    for query in (
        {"term": {"_index": alias}},
        {"bool": {"must_not": [{"terms": {"_index": ["none", alias]}}]}},
        {"prefix": {"_index": {"value": "other-"}}},
        {"query_string": {"query": f'n:1 AND _index:"{alias}"'}},
    ):
        assert sources(server, index, query=query, read="auto") == searched(index, query), query
        with pytest.raises(shardflight.InvalidRequest, match="needs a cluster"):
            read(server, f"own/{index.name}", query=query)
    for name in (index.name, f"own/{index.name}"):
        assert len(sources(server, name, query={"wildcard": {"_index": f"*{index.name}"}})) == 1
