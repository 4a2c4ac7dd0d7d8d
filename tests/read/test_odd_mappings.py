"""Mappings with a type that the kernel lacks, or deeper than Arrow goes."""

import json

import pytest

import shardflight
from tests.support.reading import PATHS, column, explain, read


def test_a_type_that_the_kernel_lacks_keeps_only_its_own_queries_off_disk(server, make_index):
    stored = {"type": "percolator"}
    fields = {"n": "long", "t": "text", "q": stored, "o": {"properties": {"q": stored}}}
    rule = {"match": {"t": "rain"}}
    index = make_index(
        fields, {1: {"n": 1, "t": "sun"}, 2: {"n": 2, "q": rule}, 3: {"n": 3, "o": {"q": rule}}}
    )
    index.call("PUT", "/_mapping", {"properties": {"other": {"type": "alias", "path": "q"}}})
    assert column(server, index, "n", where="n = 1") == [1]
    assert column(server, index, "n", query={"wildcard": {"t": "s*"}}) == [1]
    for query, expected in (
        ({"exists": {"field": "q"}}, [2]),
        ({"exists": {"field": "other"}}, [2]),
        ({"exists": {"field": "o"}}, [3]),
        ({"query_string": {"query": "q:*", "lenient": True}}, [2]),
        ({"query_string": {"query": "sun"}}, [1]),
    ):
        assert explain(server, index, columns=["n"], query=query)["partitions"][0]["path"] == "rest"
        assert read(server, index, columns=["n"], query=query)["n"].to_pylist() == expected


@pytest.mark.parametrize(("kind", "most"), [("nested", 31), ("object", 63)])
def test_a_field_too_deep_for_arrow_is_named(server3, make_index3, kind, most):
    def deep(levels):
        mapping, value = {"type": "long"}, 1
        for _ in range(levels):
            mapping, value = {"type": kind, "properties": {"c": mapping}}, {"c": value}
        return mapping, value

    (fits, _), (deeper, _) = pairs = deep(most), deep(most + 1)
    document = {"fits": pairs[0][1], "deeper": pairs[1][1]}
    settings = {"mapping.depth.limit": 100, "mapping.nested_fields.limit": 100}
    index = make_index3({"fits": fits, "deeper": deeper}, [document], settings=settings)
    for path in PATHS:
        with pytest.raises(shardflight.InvalidRequest, match=r"'deeper' nests .* '_source'"):
            read(server3, index, read=path)
        table = read(server3, index, columns=["fits", "_source"], read=path)
        assert json.loads(table["_source"][0].as_py()) == document
        assert table["fits"].null_count == 0
