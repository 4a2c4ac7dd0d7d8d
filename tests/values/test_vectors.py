"""Vectors under the real k-NN plugin. Its Maven artifact lacks Faiss, so only the Lucene engine is tried."""

import json
from contextlib import closing

import numpy as np
import pyarrow as pa
import pytest

from benchmarks.plugins import plugin_zip
from flight_server.demo.server import Server, running_server
from tests.support.indexes import Indexes
from tests.support.nodes import VERSIONS, own_nodes
from tests.support.reading import column, read_both

pytestmark = [pytest.mark.full, pytest.mark.only_on(*VERSIONS)]

KNN = {"knn": True}


@pytest.fixture(scope="module")
def server(engine_version):
    options = {"plugins": [plugin_zip("opensearch-knn", engine_version)]}
    with (
        own_nodes(engine_version, [options]) as [node],
        running_server(Server(node.url, beside=node)) as server,
    ):
        yield server


@pytest.fixture
def make_index(server):
    with closing(Indexes(server.node)) as indexes:
        yield indexes


def vector(dimension, *, space="l2", encoder=None, **options):
    method = {"name": "hnsw", "engine": "lucene", "space_type": space}
    method |= {"parameters": {"encoder": {"name": encoder}}} if encoder else {}
    return {"type": "knn_vector", "dimension": dimension, "method": method, **options}


@pytest.mark.parametrize("values", ["exact", "source", "indexed"])
def test_a_vector_column(server, make_index, values):
    index = make_index({"emb": vector(3)}, {1: {"emb": [0.5, -1.0, 0.25]}, 2: {}}, settings=KNN)
    table = read_both(server, index, values=values)
    assert table["emb"].type == pa.list_(pa.float32(), 3)
    assert table["emb"].to_pylist() == [[0.5, -1.0, 0.25], None]


@pytest.mark.parametrize(
    ("mapping", "settings"),
    [
        (vector(8), KNN),
        (vector(8, space="cosinesimil"), KNN),
        (vector(8, encoder="sq"), KNN),
        (vector(8, data_type="byte"), KNN),
        ({"type": "knn_vector", "dimension": 8}, {}),
    ],
    ids=["plain", "cosine", "quantised", "bytes", "no graph"],
)
def test_vectors_survive_updates_deletes_and_merges(server, make_index, mapping, settings):
    rng = np.random.default_rng(1)
    index = make_index({"emb": mapping, "o.emb": mapping, "t": "text"}, settings=settings, shards=2)
    live = {}
    for step in (index.flush, index.forcemerge, index.flush):
        written = {}
        for key in map(str, rng.choice(300, 150, replace=False)):
            numbers = (
                rng.integers(-128, 128, 8)
                if "data_type" in mapping
                else rng.normal(size=8).astype(np.float32)
            )
            written[key] = {"emb": numbers.tolist(), "o": {"emb": numbers[::-1].tolist()}, "t": key}
            written[key] |= {"emb": None} if rng.random() < 0.1 else {}
        index.add(
            {key: {name: value for name, value in each.items() if value} for key, each in written.items()}
        )
        live |= written
        index.delete(doomed := sorted(live)[::9])
        live = {key: live[key] for key in sorted(live.keys() - doomed)}
        step()
    for values in ("exact", "source"):
        assert read_both(server, index, values=values).drop_columns("_id").to_pylist() == list(live.values())
    assert column(server, index, "emb") == [each["emb"] for each in live.values()]
    sources = [json.loads(text).get("emb") for text in column(server, index, "_source")]
    assert pa.array(sources, pa.list_(pa.float32())).to_pylist() == [each["emb"] for each in live.values()]


def test_vectors_in_nested_objects(server, make_index):
    chunks = [{"emb": [1.0, 2.0], "t": "a"}, {"emb": None, "t": "b"}, {"emb": [3.0, 4.0], "t": "c"}]
    written = [{name: value for name, value in chunk.items() if value} for chunk in chunks]
    properties = {"chunks": {"type": "nested", "properties": {"emb": vector(2), "t": {"type": "text"}}}}
    index = make_index(properties, {1: {"chunks": written}, 2: {}}, settings=KNN)
    assert column(server, index, "chunks") == [chunks, None]
    assert column(server, index, "chunks.emb") == [[[1.0, 2.0], [3.0, 4.0]], None]
