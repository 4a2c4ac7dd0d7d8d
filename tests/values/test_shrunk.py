"""A shrink joins shards and keeps their sequence numbers, so one may stand for several documents."""

from tests.support.reading import PATHS, read

# On both sides of an edge, and nearer to it than the index can tell.
OFFSETS = (1e-9, -1e-9)


def test_rows_of_a_shrunk_index_are_not_taken_for_each_other(node3, server3, make_index3):
    documents = {n: {"n": n, "t": f"text {n}", "at": [1 + OFFSETS[n % 2], 0.5]} for n in range(20)}
    source = make_index3({"n": "long", "t": "text", "at": "geo_point"}, documents, shards=4)
    source.call("PUT", "/_settings", {"index.blocks.write": True})
    index = make_index3.adopt(f"{source.name}-shrunk")
    settings = {"number_of_shards": 1, "number_of_replicas": 0}
    source.call("POST", f"/_shrink/{index.name}", {"settings": settings})
    index.wait_green()
    assert len(set(read(server3, index, columns=["_seq_no"])["_seq_no"].to_pylist())) < len(documents)
    spatial = {"field": "at", "geometry": "POLYGON ((0 0, 1 0, 1 1, 0 1, 0 0))"}
    for path in PATHS:
        for limit in (3, 20):
            sort = [{"field": "n", "order": "desc"}]
            best = read(server3, index, columns=["t"], sort=sort, limit=limit, read=path)
            assert best["t"].to_pylist() == [f"text {19 - n}" for n in range(limit)]
        inside = read(server3, index, columns=["n"], spatial=spatial, read=path)
        assert sorted(inside["n"].to_pylist()) == [*range(1, 20, 2)]
