"""Lists are found by themselves, at the right level, or the stream fails with the remedy."""

from contextlib import closing

import pyarrow as pa
import pytest

import shardflight
from shardflight.errors import UnforeseenList
from tests.support.indexes import Indexes
from tests.support.reading import PATHS, column, read, read_both

ROWS = 30_000
ODD = 23_456
# A server remembers the document on which a read has failed, so each of these has its own.
HIDDEN = {"text": 24_000, "apart": 25_000}
MEMBERS = {"properties": {"a": {"type": "long"}, "b": {"type": "keyword"}}}
PLAIN = '{"n":1,"k":"x","plain":1,"text":"x",'
PLAIN += '"of_lists":{"a":1},"of_objects":{"a":1},"apart":{"a":1},"kids":{"a":1}}'
RARE = {
    "n": [2, 2],
    "k": ["y", "x"],
    "plain": [1],
    "text": ["y", "x"],
    "of_lists": {"a": [2, 1]},
    "of_objects": [{"a": 2}, {"a": 1}],
    "apart": [{"a": 1}, {"b": "x"}],
    "kids": [{"a": [2, 1]}, {"b": "x"}],
}


@pytest.fixture(scope="module")
def haystack(node):
    """One document of many has lists, far beyond any sample."""
    properties = {
        "n": "long",
        "k": "keyword",
        "plain": "long",
        "text": "text",
        "kids": {"type": "nested", **MEMBERS},
    }
    properties |= dict.fromkeys(["of_lists", "of_objects", "apart"], MEMBERS)
    with closing(Indexes(node)) as make_index:
        odd = {row: {name: RARE[name]} for name, row in HIDDEN.items()}
        odd[ODD] = {name: value for name, value in RARE.items() if name not in HIDDEN}
        yield make_index(properties, {f"{row:05}": odd.get(row, PLAIN) for row in range(ROWS)})


@pytest.fixture(params=["local", "rest", "rest-only server"])
def scan(request, server, rest_server, haystack):
    chosen, path = (server, request.param) if request.param in PATHS else (rest_server, "auto")
    with shardflight.connect(chosen.uri) as client:
        yield lambda *columns, **more: client.scan(
            haystack.name, columns=["_id", *columns], read=path, **more
        )


def test_one_list_among_many_scalars_is_planned_at_its_level(scan):
    # A reader does not plan again, so planning alone must have found them.
    table = scan("n", "k", "plain", "of_lists", "of_objects", "kids").to_reader().read_all().sort_by("_id")
    assert table.num_rows == ROWS
    assert table.slice(ODD, 1).drop_columns("_id").to_pylist() == [
        {
            "n": [2, 2],
            "k": ["y", "x"],
            "plain": 1,
            "of_lists": {"a": [2, 1], "b": None},
            "of_objects": [{"a": 2, "b": None}, {"a": 1, "b": None}],
            "kids": [{"a": [2, 1], "b": None}, {"a": None, "b": "x"}],
        }
    ]
    assert table["n"][0].as_py() == [1]


@pytest.mark.parametrize("name", ["text", "apart"])
def test_an_unforeseen_list_fails_a_stream_and_is_planned_again_for_a_table(scan, name):
    with pytest.raises(UnforeseenList, match=f"'{HIDDEN[name]}'.*'{name}'.*arrays=") as raised:
        for _ in scan(name).to_reader():
            pass
    assert raised.value.arrays == (name,)
    for table in (scan(name).to_table(), scan(name, arrays=[name]).to_reader().read_all()):
        assert table.num_rows == ROWS
        assert len(table.sort_by("_id")[name][HIDDEN[name]]) == 2


def test_a_deleted_list_no_longer_counts(server, make_index):
    index = make_index({"n": "long"}, {1: {"n": [1, 2]}, 2: {"n": 3}})
    assert column(server, index, "n") == [[1, 2], [3]]
    index.delete([1])
    assert column(server, index, "n") == [3]


def test_one_value_in_brackets_is_no_list(server, make_index):
    index = make_index(
        {"k": "keyword"}, dict(enumerate({"k": k} for k in (["a"], ["a", "a"], [["a"], None], [])))
    )
    for values in ("exact", "indexed"):
        assert column(server, index, "k", values=values) == ["a", "a", "a", None]
    assert column(server, index, "k", values="source") == [["a"], ["a", "a"], ["a", None], []]


@pytest.mark.parametrize("mapping", ["text", {"type": "keyword", "ignore_above": 9}])
def test_a_repeat_is_a_list_where_source_is_the_authority(server, make_index, mapping):
    index = make_index({"k": mapping}, {1: {"k": "a"}, 2: {"k": ["a", "a"]}})
    assert column(server, index, "k") == [["a"], ["a", "a"]]


def test_lists_may_be_declared(server, make_index):
    properties = {"k": "keyword", "o": MEMBERS}
    documents = {1: {"k": "x", "o": {"a": 1}}}
    asked = read_both(server, make_index(properties, documents), arrays=["k", "o.a"])
    declared = make_index(
        properties, documents, mappings={"_meta": {"shardflight": {"arrays": ["k", "o.a"]}}}
    )
    assert read_both(server, declared).equals(asked)
    assert asked.to_pylist() == [{"_id": "1", "k": ["x"], "o": {"a": [1], "b": None}}]
    assert column(server, make_index(properties, documents), "o", arrays=["o"]) == [[{"a": 1, "b": None}]]


def test_a_list_in_one_index_is_a_list_in_all(server, make_index):
    first, second = make_index({"n": "long"}, {1: {"n": 1}}), make_index({"n": "integer"}, {2: {"n": [3, 2]}})
    assert column(server, f"{first.name},{second.name}", "n") == [[1], [3, 2]]


def test_a_path_through_a_list_of_objects_is_one_flat_list(server, make_index):
    documents = {1: {"kids": [{"a": [3, 1]}, {"b": "x"}, {"a": 2}]}, 2: {}}
    index = make_index({"kids": {"type": "nested", **MEMBERS}}, documents)
    assert column(server, index, "kids.a") == [[3, 1, 2], None]
    assert read(server, index, columns=["kids.b"]).schema.types == [pa.list_(pa.string())]
