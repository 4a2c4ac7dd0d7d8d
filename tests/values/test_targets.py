"""What an index expression names, and one schema for mappings that differ."""

import json

import pyarrow as pa
import pytest

from shardflight.errors import NotFound
from tests.support.indexes import unique_name
from tests.support.reading import PATHS, column, explain, plain, read, read_both


@pytest.fixture
def family(make_index):
    """family(suffix, ...) makes an index under the common `family.prefix`."""

    def make(suffix, *args, **options):
        return make_index(*args, name=f"{make.prefix}-{suffix}", **options)

    make.prefix = unique_name()
    return make


def test_patterns_lists_and_exclusions(server, family):
    a, b, c = (family(n, {"n": "long"}, {n: {"n": n}}) for n in (1, 2, 3))
    assert column(server, f"{family.prefix}-*", "n") == [1, 2, 3]
    assert column(server, f"{a.name}, {c.name},{a.name}", "n") == [1, 3]
    assert column(server, f"{family.prefix}-*,-{b.name}", "n") == [1, 3]
    for missing in (f"{family.prefix}-9", f"{a.name},{family.prefix}-9", f"{family.prefix}-9*"):
        with pytest.raises(NotFound):
            read(server, missing)


def test_a_hidden_index_is_read_only_by_name(server, family):
    family("seen", {"n": "long"}, {1: {"n": 1}})
    hidden = family("hidden", {"n": "long"}, {2: {"n": 2}}, settings={"hidden": True})
    assert column(server, f"{family.prefix}-*", "n") == [1]
    assert column(server, hidden, "n") == [2]


def test_aliases_with_filters(server, rest_server, family):
    low, high = f"{family.prefix}-low", f"{family.prefix}-high"
    aliases = {low: {"filter": {"range": {"n": {"lt": 2}}}}, high: {"filter": {"term": {"n": 4}}}}
    index = family("a", {"n": "long"}, {n: {"n": n} for n in range(5)}, shards=2, aliases=aliases)
    family("b", {"n": "long"}, {8: {"n": 8}, 9: {"n": 9}}, aliases={low: {"filter": {"term": {"n": 9}}}})
    expected = {low: [0, 1, 9], f"{low},{high}": [0, 1, 4, 9], f"{high},{index.name}": [0, 1, 2, 3, 4]}
    for target, numbers in expected.items():
        assert column(server, target, "n") == numbers
        assert read(rest_server, target, columns=["_id", "n"])["n"].to_pylist() == numbers


def test_an_alias_with_routing_reads_what_a_search_of_it_finds(node, server, family):
    alias = f"{family.prefix}-routed"
    index = family(
        "a", {"n": "long"}, {n: {"n": n} for n in range(40)}, shards=4, aliases={alias: {"routing": "x"}}
    )
    index.refresh()
    found = sorted(
        hit["_source"]["n"] for hit in node.call("GET", f"/{alias}/_search", size=40)["hits"]["hits"]
    )
    assert 0 < len(found) < 40
    assert sorted(column(server, alias, "n")) == found


def test_empty_indexes(server, family):
    mapped, bare = family("mapped", {"n": "long", "t": "text"}, shards=2), family("bare")
    table = read_both(server, mapped)
    assert (table.num_rows, table.schema.types) == (0, [pa.string(), pa.int64(), pa.string()])
    assert read_both(server, bare).shape == (0, 1)
    mapped.add({1: {"n": 1}})
    bare.add({2: {}})
    assert column(server, f"{family.prefix}-*", "n") == [1, None]
    assert [read(server, bare, read=path).shape for path in PATHS] == [(1, 0)] * 2


# Each index's mapping and value, then the merged type and both values in it.
CONFLICTS = {
    "integers": ("byte", 1, "long", 2**40, pa.int64(), [1, 2**40]),
    "reals": ("float", 0.5, "double", 0.1, pa.float64(), [0.5, 0.1]),
    "mixed": ("integer", 2**31 - 1, "float", 0.5, pa.float64(), [2**31 - 1, 0.5]),
    "too_wide": ("long", 2**53, "double", 0.5, pa.float64(), [2**53, 0.5]),
    "signs": ("long", -1, "unsigned_long", 2**64 - 1, pa.decimal128(20, 0), [-1, 2**64 - 1]),
    "times": (
        "date",
        "1970-01-01T00:00:01Z",
        "date_nanos",
        "1970-01-01T00:00:00.000000001Z",
        pa.timestamp("ns", "UTC"),
        [10**9, 1],
    ),
    "time_or_text": (
        "date",
        86_400_000,
        "keyword",
        "soon",
        pa.string(),
        ["1970-01-02T00:00:00.000Z", "soon"],
    ),
    "flag_or_address": ("boolean", "true", "ip", "::FFFF:1.2.3.4", pa.string(), ["true", "1.2.3.4"]),
    "object_or_text": (
        {"properties": {"a": {"type": "long"}}},
        {"a": 1},
        "text",
        "x",
        pa.string(),
        ['{"a":1}', "x"],
    ),
    "point_or_text": ("geo_point", [1, 2], "keyword", "x", pa.string(), ["[1,2]", "x"]),
    "members": (
        {"properties": {"a": {"type": "short"}}},
        {"a": 1},
        {"properties": {"a": {"type": "long"}, "b": {"type": "keyword"}}},
        {"b": "x"},
        pa.struct({"a": pa.int64(), "b": pa.string()}),
        [{"a": 1, "b": None}, {"a": None, "b": "x"}],
    ),
    "nested_or_not": (
        {"properties": {"a": {"type": "long"}}},
        {"a": 1},
        {"type": "nested", "properties": {"a": {"type": "long"}}},
        [{"a": 2}],
        pa.list_(pa.struct({"a": pa.int64()})),
        [[{"a": 1}], [{"a": 2}]],
    ),
}


@pytest.mark.parametrize("values", ["exact", "source", "indexed"])
def test_mappings_that_differ_merge(server, family, values):
    for side in (0, 2):
        properties, document = (
            {name: row[side + part] for name, row in CONFLICTS.items()} for part in (0, 1)
        )
        family(side, properties | {f"only{side}": "long"}, {side: document | {f"only{side}": side}})
    table = read_both(server, f"{family.prefix}-*", values=values)
    for name, (*_, kind, expected) in CONFLICTS.items():
        assert (table[name].type, plain(table[name]).to_pylist()) == (kind, expected), name
    assert table.select(["only0", "only2"]).to_pydict() == {"only0": [0, None], "only2": [None, 2]}


def test_explain_names_a_conflict(server, family):
    family("a", {"ref": "long", "lot": "keyword"})
    family("b", {"ref": "keyword", "lot": "keyword"})
    notes = json.dumps(explain(server, f"{family.prefix}-*")["notes"])
    assert all(word in notes for word in ("'ref'", "long", "keyword", "string"))
    assert "'lot'" not in notes
