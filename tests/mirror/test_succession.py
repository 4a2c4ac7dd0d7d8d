"""A table neither doubles nor loses rows when indexes take each other's place, or their mappings grow."""

import deltalake
import pyarrow as pa
import pytest

import shardflight
from shardflight.mirror.state import LakeState, Selection
from shardflight.mirror.succession import Decisions, Succession
from shardflight.protocol.messages import IndexVersion
from tests.support.indexes import unique_name

NUMBERS = {"n": "long"}


@pytest.mark.parametrize(
    ("source", "gone", "left", "is_retention"),
    [
        ("logs-*", "logs-1", "logs-10", True),
        ("archive/logs-*", "logs-2025.01.01", "logs-2025.01.02", True),
        ("web", "web-000001", "web-000002", True),
        ("web", "web-2025.01.01-1", "web-2025.01.02-000002", True),
        ("app", ".ds-app-000001", ".ds-app-000002", True),
        ("<logs-{now/d}>", "logs-2025.01.01", "logs-2025.01.02", True),
        ("products", "products", "products_v2", False),
        ("products", "blue", "green", False),
        ("products", "products-1", "products-2", False),
        ("web", "web-000002", "web-000001", False),
        ("logs-*", "logs-1", "logs-1_shrunken", False),
        ("app", ".ds-app-000001", "shrink-ab12-.ds-app-000001", False),
    ],
)
def test_only_retention_keeps_rows_unasked(source, gone, left, is_retention):
    version = IndexVersion(history="h", uuid="u", is_snapshot=False, documents=1, seq_nos=[0, 0])
    empty = {"cursor": "", "columns": [], "keys": [], "retained": {}, "cleaned": 0}
    before = LakeState(selection=Selection(index=source), indexes={gone: version}, **empty)

    def retained(**given):
        return [*Succession(before, {left: version}, [left], Decisions(**given), lambda _: None).retained]

    assert (retained(old_rows="keep"), retained(drop_deleted_indexes=True)) == ([gone], [])
    assert retained(old_rows="drop") == [gone] * is_retention
    if is_retention:
        assert retained() == [gone]
    else:
        with pytest.raises(shardflight.InvalidRequest, match="alias swap"):
            retained()


def test_an_alias_swap_is_refused_until_it_is_decided(client, make_index3, delta, run):
    old, new = (make_index3(NUMBERS, {"1": {"n": n}}) for n in (1, 2))
    client.mirror(old.name, delta.target)
    actions = [{"add": {"index": new.name, "alias": old.name}}, {"remove_index": {"index": old.name}}]
    new.node.call("POST", "/_aliases", {"actions": actions})
    assert "--old-rows" in run("mirror", old.name, delta.target, code=2).err
    assert delta.rows("_id", "n") == [("1", 1)]
    assert not client.verify(old.name, delta.target).equal
    run("mirror", old.name, delta.target, "--old-rows", "drop")
    assert delta.rows("_id", "n") == [("1", 2)]
    new.call("DELETE")


@pytest.mark.parametrize(("source", "keys"), [("{}-*", None), ("{}", ["_index"])])
def test_a_reindexed_copy_is_not_taken_for_retention(client, make_index3, delta, source, keys):
    prefix = unique_name()

    def make(number, ids):
        documents = {str(n): {"n": n} for n in ids}
        return make_index3(NUMBERS, documents, name=f"{prefix}-{number:06}", aliases={prefix: {}})

    def mirrored(**options):
        client.mirror(source.format(prefix), delta.target, partition_by=keys, **options)
        return sorted(n for (n,) in delta.rows("n"))

    expired, old = make(1, [0]), make(2, [1, 2, 3])
    mirrored()
    make(3, [2, 3, 4])
    for index in (expired, old):
        index.call("DELETE")
    with pytest.raises(shardflight.InvalidRequest, match=rf"{old.name}.*{prefix}-000003.*--old-rows"):
        mirrored()
    assert mirrored(old_rows="drop") == [0, 2, 3, 4]


@pytest.mark.full
@pytest.mark.parametrize(("lake", "keys"), [("delta", ["_index"]), ("iceberg", None)], indirect=["lake"])
def test_the_name_of_a_deleted_index_comes_back(client, make_index3, lake, keys):
    prefix = unique_name()
    first, second = (make_index3(NUMBERS, {str(n): {"n": n}}, name=f"{prefix}-{n}") for n in (1, 2))

    def mirrored(**options):
        client.mirror(f"{prefix}-*", lake.target, partition_by=keys, **options)
        return sorted((index.removeprefix(prefix), n) for index, n in lake.rows("_index", "n"))

    def is_refused():
        version = lake.version()
        with pytest.raises(shardflight.InvalidRequest, match=r"new index has its name.*--old-rows"):
            mirrored()
        return lake.version() == version and not client.verify(f"{prefix}-*", lake.target).equal

    both = mirrored()
    first.call("POST", "/_close")
    assert mirrored() == both
    first.call("POST", "/_open")
    first.wait_green()
    assert client.verify(f"{prefix}-*", lake.target).equal
    assert mirrored() == both
    first.call("DELETE")
    assert mirrored() == both
    make_index3(NUMBERS, {"1": {"n": 10}}, name=first.name)
    assert is_refused()
    assert mirrored(old_rows="keep") == mirrored(resync=True) == [("-1", 10), ("-1#1", 1), ("-2", 2)]
    second.call("DELETE")  # and no round sees that it is gone
    make_index3(NUMBERS, {"9": {"n": 20}}, name=second.name)
    assert is_refused()
    assert mirrored(old_rows="drop") == [("-1", 10), ("-1#1", 1), ("-2", 20)]
    assert client.verify(f"{prefix}-*", lake.target).equal


@pytest.mark.full
@pytest.mark.parametrize("columns", [None, ["attr_*"]])
def test_a_field_that_is_mapped_later_gets_its_older_values(client, make_index3, delta, columns):
    index = make_index3({"attr_a": "long"}, {"1": {"attr_a": 1, "attr_b": "x"}}, mappings={"dynamic": False})
    client.mirror(index.name, delta.target, columns=columns)
    index.call("PUT", "/_mapping", {"properties": {"attr_b": {"type": "keyword"}}})
    client.mirror(index.name, delta.target, columns=columns)
    assert delta.rows("attr_b") == [("x",)]
    assert client.verify(index.name, delta.target).equal
    assert not client.mirror(index.name, delta.target, columns=columns).committed


@pytest.mark.full
def test_a_retained_value_that_the_wider_type_lacks_stays_in_the_old_column(client, make_index3, lake):
    prefix = unique_name()
    first = make_index3(NUMBERS, {"1": {"n": 2**53 + 1}}, name=f"{prefix}-1")
    second = make_index3(NUMBERS, {"2": {"n": 2}}, name=f"{prefix}-2")
    client.mirror(f"{prefix}-*", lake.target)
    first.call("DELETE")
    for key in "34":
        second.add({key: {"n": 1.5}})
        client.mirror(f"{prefix}-*", lake.target)
    assert lake.rows("n", "n_old") == [(None, 2**53 + 1), (2.0, None), (1.5, None), (1.5, None)]
    assert client.verify(f"{prefix}-*", lake.target).equal


@pytest.mark.full
def test_rows_of_no_index_are_removed_and_retained_ones_stay(client, make_index3, delta):
    prefix = unique_name()
    first, _ = (make_index3(NUMBERS, {str(n): {"n": n}}, name=f"{prefix}-{n}") for n in (1, 2))
    client.mirror(f"{prefix}-*", delta.target)
    first.call("DELETE")
    client.mirror(f"{prefix}-*", delta.target)
    for rows in ({"_id": ["x"], "n": [5]}, {"_id": ["y"], "_index": ["other"]}):
        deltalake.write_deltalake(delta.target, pa.table(rows), mode="append", schema_mode="merge")
    assert client.verify(f"{prefix}-*", delta.target).extra == 2
    client.mirror(f"{prefix}-*", delta.target)
    assert delta.rows("_id", "n") == [("1", 1), ("2", 2)]
