"""Mappings that changed after documents were written, and names that mean something else to a search."""

import pytest

from shardflight.errors import InvalidRequest
from tests.support.indexes import unique_name
from tests.support.reading import column, explain, read_both


def test_a_tightened_mapping_keeps_the_values_that_it_took_before(server, make_index):
    lax = {"ignore_malformed": True}
    before = {"n": "long", "f": "float", "high": "geo_point", "off": {"type": "geo_point", **lax}}
    before |= {"shape": "geo_shape", "ignored": {"type": "long", **lax}}
    document = {"n": "12", "f": "1.5", "high": [1, 2, 3], "off": [200, 10], "shape": "POINT (1 2 3)"}
    index = make_index(before, [document | {"ignored": "7"}])
    expected = read_both(server, index).drop_columns("ignored")
    assert not any(values.null_count for values in expected.columns)
    after = {
        "n": {"type": "long", "coerce": False},
        "f": {"type": "float", "coerce": False},
        "high": {"type": "geo_point", "ignore_z_value": False},
        "off": {"type": "geo_point", "ignore_malformed": False},
        "shape": {"type": "geo_shape", "ignore_z_value": False},
        "ignored": {"type": "long", "coerce": False, **lax},
    }
    index.call("PUT", "/_mapping", {"properties": after})
    table = read_both(server, index)
    assert table.drop_columns("ignored").equals(expected)
    assert table["ignored"].to_pylist() == [None]


def test_a_mapped_score_is_not_taken_for_the_querys(server, make_index):
    index = make_index({}, {n: {"_score": score, "n": n} for n, score in enumerate([7.5, 1.5, 3.0])})
    assert read_both(server, index, ["*", "_score"]).drop_columns(["_id", "n"]).to_pydict() == {
        "_score_": [7.5, 1.5, 3.0],
        "_score": [1.0, 1.0, 1.0],
    }
    assert column(server, index, "n", where="_score_ > 2", sort="_score_:asc", limit=1) == [2]
    assert "'_score_'" in explain(server, index)["warnings"][0]


@pytest.mark.parametrize("values", ["exact", "indexed"])
def test_a_star_in_a_name_is_no_pattern(server, make_index, values):
    index = make_index({"a*": "long", "ab": "text"}, {0: {"a*": 1, "ab": "x"}, 1: {"ab": "y"}})
    assert column(server, index, "a*", values=values) == [1, None]


def test_weighted_documents_neither_make_nor_hide_a_list(server, make_index):
    documents = [{"_doc_count": 5}, {"_doc_count": 3, "n": 1, "o": {"a": [1, 2]}}, {"n": 2}]
    index = make_index({"n": "long"}, dict(enumerate(documents)))
    assert column(server, index, "n") == [None, 1, 2]
    # A sample would find this list too, but `indexed` takes none.
    assert column(server, index, "o.a", values="indexed") == [None, [1, 2], None]


def test_a_point_that_source_holds_half_of_comes_from_the_index(server, make_index):
    mappings = {"_source": {"excludes": ["*.lon"]}}
    index = make_index({"p": "geo_point"}, [{"p": {"lat": 1, "lon": 2}}], mappings=mappings)
    assert column(server, index, "p") == column(server, index, "p", values="indexed") != [None]


def test_lists_of_points_are_read_where_the_cluster_indexes_them(server, make_index):
    good = [[1, "2"], [[1, 2]], ["1,2", [3, 4]], [[1, 2, 3]]]
    ignored = [[[1, "2"]], [[[1, 2]]], [[1, 2], [[3, 4]]], [["1,2"]], [[{"lat": 1, "lon": 2}]], [[1, 2], []]]
    documents = {f"{n:02}": {"p": each} for n, each in enumerate(good + ignored)}
    index = make_index({"p": {"type": "geo_point", "ignore_malformed": True}}, documents)
    for values in ("exact", "indexed"):
        counts = [sum(map(bool, each or [])) for each in column(server, index, "p", values=values)]
        assert counts == [1, 1, 2, 1] + [0] * len(ignored)


def test_an_object_is_left_out_with_its_last_member(server3, make_index3):
    index = make_index3({}, [{"a": {"b": {"c": 1}}, "o": {"b": {"c": 1}, "d": 2}}])
    table = read_both(server3, index, ["*", "-a.b.c", "-o.b.c"]).drop_columns("_id")
    assert table.to_pylist() == [{"o": {"d": 2}}]


def test_a_member_that_cannot_be_left_out_is_not_returned(server3, make_index3):
    family = unique_name()
    make_index3({}, {0: {"user": "bob"}}, name=f"{family}-1")
    make_index3({}, {1: {"user": {"name": "al", "password": "secret"}}}, name=f"{family}-2")
    with pytest.raises(InvalidRequest, match=r"'user\.password' cannot be left out"):
        read_both(server3, f"{family}-*", ["*", "-user.password"])
    table = read_both(server3, f"{family}-*", ["*", "-user", "user.name", "user.keyword"])
    assert table.drop_columns("_id").to_pydict() == {"user.name": [None, "al"], "user.keyword": ["bob", None]}


def test_indexed_keeps_objects_together_only_where_their_list_is_declared(server3, make_index3):
    items = [{"a": 2, "b": 1}, {"a": 1, "b": 2}]
    index = make_index3({}, [{"o": items}])
    assert column(server3, index, "o", values="indexed") == [{"a": [1, 2], "b": [1, 2]}]
    assert column(server3, index, "o", values="indexed", arrays=["o"]) == [items]
