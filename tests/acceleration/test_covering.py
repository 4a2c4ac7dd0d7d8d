"""Covering indexes."""

import pytest

from shardflight.errors import InvalidRequest, UnforeseenList
from tests.acceleration.support import FIELDS, as_rows, documents, files_of, same_as_plain, used
from tests.query import random_sql
from tests.query.test_duels import Duel
from tests.support.indexes import unique_name
from tests.support.waiting import eventually


def served(server):
    return server.metric("shardflight_accelerated_rows_total", kind="covering_index")


def test_serves_whole_documents_through_deletes_updates_and_merges(builder, client, define, make_index3):
    index = make_index3(FIELDS, documents(range(3000)), shards=2)
    state = define("covering_index", index=index.name, columns=["_id", "*"])
    assert (state.state, state.rows, state.coverage) == ("ready", 3000, 1.0)
    assert state.bytes == sum(path.stat().st_size for path in files_of(builder, index))
    before = served(builder)
    same_as_plain(client.scan, index.name, columns=["_id", "*"])
    assert served(builder) == before + 3000
    assert used(client.scan(index.name))[state.name]["segments"] == state.segments
    assert used(client.scan(index.name, accelerate=False)) == {}

    index.delete(range(0, 3000, 7))
    index.add(documents(range(5, 3200, 40), turn=1))
    for request in (
        {},
        {"where": "team = 'team 1' AND size % 2 = 0"},
        {"columns": ["_version", "note", "_index"], "partitions": 6},
        {"sort": [{"field": "n", "order": "desc"}], "limit": 500},
        {
            "spatial": {
                "field": "place",
                "geometry": "POLYGON((0 -1, 50.123456789 -1, 50.123456789 2, 0 2, 0 -1))",
            }
        },
    ):
        same_as_plain(client.scan, index.name, **request)

    old = files_of(builder, index)
    index.forcemerge()
    index.flush()
    eventually(lambda: not any(path.exists() for path in old))
    assert define.built(state.name).segments == 2
    same_as_plain(client.scan, index.name)
    client.drop(state.name)
    assert files_of(builder, index) == []


def test_a_pin_older_than_the_file_keeps_its_rows(client, define, make_index3):
    index = make_index3(FIELDS, documents(range(600)))
    expected = client.scan(index.name, accelerate=False).to_table()
    with client.scan(index.name).partitions() as plan:
        index.delete(range(0, 600, 3))
        assert define("covering_index", index=index.name).rows == 400
        assert as_rows(plan[0].to_table()) == as_rows(expected)


def test_a_pattern_gains_indexes_fields_and_lists(client, define, make_index3):
    prefix = unique_name()
    first = make_index3(FIELDS, documents(range(300)), name=f"{prefix}-1")
    name = define("covering_index", index=f"{prefix}-*").name
    wider = {**FIELDS, "size": "long", "shop": {"properties": {"zip": {"type": "keyword"}}}}
    second = make_index3(
        wider, [{"size": 2**40, "team": ["x", "y"], "shop": {"zip": "1"}}], name=f"{prefix}-2"
    )
    first.add([{"extra": "new"}])
    for target in (f"{prefix}-*", first.name, second.name):
        schema = same_as_plain(client.scan, target).schema

        def is_covered(target=target, schema=schema):
            return used(client.scan(target)).get(name, {}).get("columns") == sorted(schema.names)

        eventually(is_covered)
        same_as_plain(client.scan, target)


def test_an_object_that_gains_members_leaves_no_dead_copies(define, make_index3):
    index = make_index3(FIELDS, documents(range(500)))
    first = define("covering_index", index=index.name, columns=["n", "shop"])
    for member in "abc":
        index.call(
            "PUT", "/_mapping", {"properties": {"shop": {"properties": {member: {"type": "boolean"}}}}}
        )
        latest = define("covering_index", first.name, index=index.name, columns=["n", "shop"])
    assert latest.state == "ready"
    assert latest.bytes < 1.5 * first.bytes


def test_a_recreated_index_gets_no_old_data(builder, client, define, make_index3):
    index = make_index3(FIELDS, documents(range(300)))
    name = define("covering_index", index=index.name).name
    old = files_of(builder, index)
    index.call("DELETE")
    make_index3(FIELDS, documents(range(300), turn=1), name=index.name)
    assert client.scan(index.name).to_table().sort_by("n")["size"].to_pylist() == list(range(1, 301))
    eventually(lambda: name in used(client.scan(index.name)) and not old[0].parent.exists())


def test_a_list_that_only_the_build_meets_is_covered_as_one(client, define, make_index3):
    index = make_index3({"note": "text"}, [*({"note": "one"} for _ in range(1500)), {"note": ["a", "b"]}])
    state = define("covering_index", index=index.name)
    assert state.state == "ready"
    assert client.scan(index.name).to_reader().read_all()["note"][0].as_py() == ["one"]
    with pytest.raises(UnforeseenList):
        client.scan(index.name, read="rest").to_reader().read_all()
    assert state.name in used(client.scan(index.name, arrays=["note"]))
    assert same_as_plain(client.scan, index.name)["note"][-1].as_py() == ["a", "b"]


def test_the_score_cannot_be_covered(define, make_index3):
    with pytest.raises(InvalidRequest, match="_score cannot be covered"):
        define("covering_index", index=make_index3(FIELDS).name, columns=["n", "_score"])


@pytest.mark.full
def test_covered_reads_of_awkward_mappings_equal_duckdb(builder, client, define, world):
    assert define("covering_index", index=world.all, columns=["*", "_id"]).state == "ready"
    before, duel = served(builder), Duel(world)
    for random in duel.rounds(16):
        where = random_sql.condition(random, random.choice([0, 1]))
        columns = ["id", *random.sample([*random_sql.SORTABLE[:-3], "tags", "shop", "parts"], 4)]
        columns = list(dict.fromkeys(columns))

        def scan(columns=columns, where=where, **options):
            return client.scan(duel.target, columns=columns, where=where, **options)

        duel.fight(f"SELECT {', '.join(columns)} FROM t WHERE {where}", scan, False)
    assert served(builder) > before + 5000
