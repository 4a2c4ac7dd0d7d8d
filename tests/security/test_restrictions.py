"""Drawn roles, and the less common ways to reach an index, against the cluster's own _search."""

import json
import os
import random

import pytest

import shardflight
from tests.security.world import reads

pytestmark = pytest.mark.full

# The first five draw two roles whose lists of fields the cluster pools.
SEEDS = dict.fromkeys([4, 8, 16, 23, 29, *range(4 * int(os.environ.get("SHARDFLIGHT_TEST_SEEDS", "1")))])
KEYWORD = {"type": "keyword"}
MAPPING = {
    "n": {"type": "long"},
    "code": {"type": "keyword", "copy_to": "all"},
    "all": KEYWORD,
    "body": {"type": "text", "fields": {"raw": KEYWORD}},
    "amount": {"type": "long"},
    "user": {
        "properties": {"id": KEYWORD, "geo": {"properties": {"city": KEYWORD, "zip": {"type": "long"}}}}
    },
    "items": {"type": "nested", "properties": {"sku": KEYWORD, "count": {"type": "long"}}},
    "labels": {"type": "flat_object"},
    "opaque": {"type": "object", "enabled": False},
}
PATTERNS = [
    *("code", "all", "body", "amount", "a*", "labels", "labels.x", "opaque", "opaque.x"),
    *("user", "user.*", "user.id", "user.geo", "user.geo.zip", "*.city", "items", "items.sku", "items.*"),
]
MASKABLE = ["code", "all", "body", "user.id", "user.geo.city", "*.id", "items.sku", "amount"]
TESTED = ("code", "all", "body", "amount", "user.id", "user.geo.city", "user.geo.zip")


def document(n):
    return {
        "n": n,
        "code": f"c{n % 3}",
        **({"all": f"a{n % 2}"} if n % 4 else {}),
        "body": f"word {n % 5}",
        "amount": n % 4,
        "user": {"id": f"u{n % 6}", "geo": {"city": f"t{n % 2}", "zip": n % 3}},
        "items": [{"sku": f"s{n}", "count": 1}, {"sku": "s", "count": n}],
        "labels": {"x": "1", "y": f"{n}"},
        "opaque": {"x": n, "y": 2},
    }


def leaves(value, path=""):
    """Each value that is there, with its path."""
    if isinstance(value, str) and value.startswith("{"):
        value = json.loads(value)
    if isinstance(value, dict):
        return sorted(leaf for name, it in value.items() for leaf in leaves(it, f"{path}.{name}".lstrip(".")))
    if isinstance(value, list):
        return [leaf for each in value for leaf in leaves(each, path)]
    return [] if value is None else [(path, value)]


@pytest.fixture(scope="module")
def orders(world):
    world.add_index("orders", MAPPING, map(document, range(24)), shards=2)
    return "orders"


def drawn_rule(chance):
    rule, patterns = {}, chance.sample(PATTERNS, chance.randint(1, 4))
    if chance.random() < 0.8:
        rule["fls"] = ["n", *patterns] if chance.random() < 0.5 else [f"~{each}" for each in patterns]
    if chance.random() < 0.5:
        rule["masked_fields"] = chance.sample(MASKABLE, 2)
    if chance.random() < 0.4:
        rule["dls"] = json.dumps({"range": {"n": {"gte": chance.randrange(12)}}})
    return rule


@pytest.mark.parametrize("seed", SEEDS)
def test_drawn_roles_show_what_search_shows(world, orders, seed):
    chance = random.Random(seed)
    first = [reads(chance.choice([orders, "ord*", "/o.*s/"]), **drawn_rule(chance))]
    second = [reads(chance.choice([orders, orders, "sites"]), **drawn_rule(chance))] * chance.randint(0, 1)
    user = f"drawn{seed}"
    world.set_role("drawn-0", first)
    world.set_role("drawn-1", second)
    world.add_user(user, roles=["drawn-0", "drawn-1"])
    expected = {hit["_id"]: leaves(hit["_source"]) for hit in world.search(user, orders)}
    with world.client(user) as client:

        def read(columns=("*",), **options):
            table = client.scan(orders, columns=["_id", *columns], **options).to_table()
            return {row.pop("_id"): leaves(row) for row in table.to_pylist()}

        assert read() == expected, (first, second)
        for path in chance.sample(TESTED, 4):
            own = {id_: [it for it in found if it[0] == path] for id_, found in expected.items()}
            value = next((found[0][1] for found in own.values() if found), None)
            try:
                assert read([path]) == own, (path, first, second)
            except shardflight.InvalidRequest:
                assert value is None, (path, first, second)
            if value is not None:
                matching = {id_ for id_, found in own.items() if found == [(path, value)]}
                assert read([], where=f"{path} = {value!r}").keys() == matching, (path, first, second)


def test_a_right_to_an_alias_or_a_data_stream_alone(world):
    template = {
        "index_patterns": ["events"],
        "data_stream": {},
        "template": {"settings": {"number_of_replicas": 0}},
    }
    world.node.call("PUT", "/_index_template/events", template)
    world.node.http.delete("/_data_stream/events")
    for team in ("red", "blue"):
        world.node.call("POST", "/events/_doc", {"@timestamp": 1, "team": team}, refresh="true")
        world.node.call("POST", "/events/_rollover")
    red = {"dls": json.dumps({"term": {"team": "red"}}), "fls": ["~salary"]}
    for user, path, rule in (("by-name", "local", {}), ("by-name-in-part", "rest", red)):
        world.add_user(user, [reads("events", "staff-blue", **rule)])
        with world.client(user) as client:
            for name in ("events", "staff-blue"):
                found = client.scan(name, columns=["_id", "*"]).to_table()
                assert sorted(found["_id"].to_pylist()) == sorted(
                    hit["_id"] for hit in world.search(user, name)
                )
                assert ("salary" in found.column_names) == (name == "staff-blue" and not rule)
            assert client.scan("events").explain()["partitions"][0]["path"] == path


def test_a_default_search_pipeline_that_filters_is_not_gone_around(world):
    world.add_index("piped", {"n": {"type": "long"}}, ({"n": n} for n in range(5)))
    with world.client("full") as client:
        for least in (0, 3):
            keep = {"filter_query": {"query": {"range": {"n": {"gte": least}}}}}
            trim = {"truncate_hits": {"target_size": 4}}
            pipeline = {"request_processors": [keep], "response_processors": [trim]}
            world.node.call("PUT", "/_search/pipeline/piped", pipeline)
            world.node.call("PUT", "/piped/_settings", {"index.search.default_pipeline": "piped"})
            shown = [*range(least, 5)]
            assert sorted(hit["_source"]["n"] for hit in world.search("full", "piped")) == shown[:4]
            for request in ({}, {"read": "rest"}, {"read": "rest", "columns": ["n", "_score"]}):
                assert sorted(client.scan("piped", **request).to_table()["n"].to_pylist()) == shown
            assert client.sql("SELECT count(*) AS n FROM piped").to_table()["n"].to_pylist() == [len(shown)]
            assert client.scan("piped").explain()["partitions"][0]["path"] == "local"
    world.add_user("piper", [reads("piped") | {"dls": json.dumps({"range": {"n": {"lt": 4}}})}])
    with world.client("piper") as client:
        assert client.scan("piped").to_table()["n"].to_pylist() == [3]
    world.node.call("DELETE", "/piped")


def test_scores_and_scrolls_are_the_callers_own(world):
    rule = {"dls": json.dumps({"term": {"team": "red"}}), "allowed_actions": ["indices:data/read/search*"]}
    world.add_user("scroller", [reads("staff-*") | rule], cluster=["indices:data/read/scroll*"])
    query = {"match": {"name": "person 7 130"}}
    hits = world.search("scroller", "staff-2", query)
    with world.client("scroller") as client:
        scored = client.scan("staff-2", columns=["_id", "_score"], query=query).to_table()
        assert dict(zip(*scored.to_pydict().values(), strict=True)) == pytest.approx(
            {hit["_id"]: hit["_score"] for hit in hits}
        )
        assert client.scan("staff-*").to_table().num_rows == len(world.search("scroller", "staff-*"))
