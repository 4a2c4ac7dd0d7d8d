"""Query DSL means on both paths what it means to the cluster."""

import json
import time
from random import Random

import pytest

from shardflight.errors import InvalidRequest, ShardflightError
from tests.query.world import FIELDS, PATHS, WORDS, seeds
from tests.support.indexes import unique_name

_KEYWORDS = ["word", "capped", "folded", "filled", "taker", "title", "title.raw", "tags", "shop.city", "team"]
_SCORED_TYPES = ["match", "match_phrase", "match_phrase_prefix", "match_bool_prefix"]


def text_query(random):
    words = " ".join(random.sample(WORDS, random.randint(1, 3)))
    first, second = random.sample(WORDS[:8], 2)
    return random.choice(
        [
            *[{random.choice(_SCORED_TYPES[:2]): {"body": words}}] * 3,
            {"match": {"body": {"query": words, "operator": "and", "boost": 2.5}}},
            {"match_phrase": {"body": {"query": words, "slop": 2}}},
            {"multi_match": {"query": f"{words} abc", "fields": ["body^2", "title"], "tie_breaker": 0.3}},
            {"query_string": {"query": f'body:({first} OR "{words}") -title:a'}},
            {"simple_query_string": {"query": f"{first} -{second}", "fields": ["body"]}},
            {"term": {"capped": random.choice(["a", "abc", "12"])}},
            {
                "span_near": {
                    "clauses": [{"span_term": {"body": w.lower()}} for w in (first, second)],
                    "slop": 1,
                }
            },
        ]
    )


def random_query(random, depth=2):
    def some(least=0):
        return [random_query(random, depth - 1) for _ in range(random.randint(least, 2))]

    if depth and random.random() < 0.5:
        clauses = {"must": some(), "should": some(), "must_not": some()[:1]}
        return random.choice(
            [
                *[{"bool": {key: each for key, each in clauses.items() if random.random() < 0.7}}] * 3,
                {"bool": {"should": some(2), "filter": some(), "minimum_should_match": random.randint(0, 2)}},
                {"dis_max": {"queries": some(1)}},
                {"constant_score": {"filter": some(1)[0]}},
                {"boosting": {"positive": some(1)[0], "negative": some(1)[0], "negative_boost": 0.5}},
                {"function_score": {"query": some(1)[0], "functions": [{"filter": some(1)[0], "weight": 2}]}},
            ]
        )
    name = random.choice([name for name, (_, values) in FIELDS.items() if values and name != "lenient"])
    values = [value for value in FIELDS[name][1] if value != ""]
    bounds = {random.choice(pair): random.choice(values) for pair in (("gt", "gte"), ("lt", "lte"))}
    keyword, word = random.choice(_KEYWORDS), random.choice(WORDS)
    size = {"range": {"parts.size": {"gt": random.randint(-1, 7)}}}
    zone = random.choice(["+05:30", "America/New_York"])
    return random.choice(
        [
            *[
                text_query(random),
                {"range": {name: dict(random.sample([*bounds.items()], random.randint(1, 2)))}},
            ]
            * 3,
            {"term": {name: random.choice(values)}},
            {"terms": {name: random.choices(values, k=3)}},
            {"exists": {"field": random.choice([name, "shop", "body", "unmapped"])}},
            {"prefix": {keyword: {"value": "A", "case_insensitive": random.random() < 0.5}}},
            {"wildcard": {keyword: random.choice(["a*", "?b*", "*e*"])}},
            {"regexp": {"word": "[a-c]+d?"}},
            {"fuzzy": {"body": f"{word}s"}},
            {random.choice(_SCORED_TYPES): {"body": f"{word} {random.choice(WORDS)[:2]}"}},
            {"ids": {"values": [str(random.randrange(3200)) for _ in range(40)]}},
            {
                "nested": {
                    "path": "parts",
                    "query": {"bool": {"must": [size, {"term": {"parts.kind": word}}]}},
                }
            },
            size,
            {"range": {"millis": {"gte": "2024-03-01||-1d/d", "lte": "2024-02-29||/d", "time_zone": zone}}},
            {"range": {"nanos": {"gt": "now-50y/y"}}},
            {"term": {"ip": "10.0.0.0/29"}},
            {"intervals": {"body": {"match": {"query": f"{word} data", "max_gaps": 1, "ordered": True}}}},
            {"wildcard": {"_index": "*-a"}},
        ]
    )


def searched(world, target, query, **params):
    """The score of each id; None if the cluster refuses the query."""
    body = {"query": query, "size": 10_000, "_source": False, "track_total_hits": True}
    params |= {"allow_partial_search_results": "false"}
    reply = world.node.http.post(f"/{target}/_search", json=body, params=params)
    return {hit["_id"]: hit["_score"] for hit in reply.json()["hits"]["hits"]} if reply.is_success else None


def test_random_queries_find_the_ids_that_the_cluster_finds(world):
    faults, found_some = [], 0
    for seed in seeds(40):
        random = Random(f"{seed} {world.node.version}")
        target, query = random.choice([world.plain, world.all]), random_query(random)
        if (expected := searched(world, target, query)) is None:
            continue
        found_some += bool(expected)
        for path in PATHS:
            try:
                table = world.client.scan(target, columns=["_id"], query=query, read=path).to_table()
                fault = sorted(table["_id"].to_pylist()) != sorted(expected) and (len(table), len(expected))
            except ShardflightError as error:
                fault = error
            faults += [f"{target} {path} {json.dumps(query)}: {fault}"] * bool(fault)
    assert not faults, "\n".join(faults)
    assert found_some > len(seeds(40)) / 2


def test_scores_are_those_of_dfs_query_then_fetch(world):
    for seed in seeds(8):
        random = Random(f"{seed} {world.node.version}")
        target = random.choice([world.plain, world.all])
        query = {"bool": {"should": [text_query(random) for _ in range(random.randint(1, 2))]}}
        expected = searched(world, target, query, search_type="dfs_query_then_fetch")
        best = sorted(expected.values(), reverse=True)[:10]
        for path in PATHS:
            request = {"columns": ["_id", "_score"], "query": query, "read": path}
            table = world.client.scan(target, **request).to_table()
            assert dict(zip(*table.to_pydict().values(), strict=True)) == pytest.approx(expected, rel=1e-6)
            top = world.client.scan(target, sort="_score:desc", limit=10, **request).to_table().to_pydict()
            assert top["_score"] == pytest.approx(best, rel=1e-6), (path, query)
            assert [expected[each] for each in top["_id"]] == pytest.approx(best, rel=1e-6)


@pytest.mark.parametrize("path", PATHS)
def test_a_condition_does_not_change_scores(world, path):
    query = {"match": {"body": "big fox"}}
    expected = searched(world, world.all, query, search_type="dfs_query_then_fetch")
    where = f"_index = '{world.other}' AND id BETWEEN 2000 AND 2100"
    sql = f"SELECT _id, _score FROM \"{world.all}\" WHERE match(body, 'big fox') AND {where}"
    scan = world.client.scan(world.all, columns=["_id", "_score"], query=query, where=where, read=path)
    for table in (scan.to_table(), world.client.sql(sql, read=path).to_table()):
        kept = {key: score for key, score in expected.items() if 2000 <= int(key) <= 2100}
        assert dict(zip(*table.to_pydict().values(), strict=True)) == pytest.approx(kept, rel=1e-6)


@pytest.mark.parametrize("path", PATHS)
def test_searches_mix_with_any_condition_in_sql(world3, path):
    def ids(query):
        return {*map(int, searched(world3, world3.plain, query))}

    everything, phrase = ids({"match_all": {}}), ids({"match_phrase": {"body": "big data"}})
    fox, low = ids({"match": {"body": "fox"}}), ids({"range": {"i8": {"lt": 2}}})
    even = {each for each in everything if each % 2 == 0}
    for where, expected in {
        "match_phrase(body, 'big data') AND NOT query_string('body:fox')": phrase - fox,
        "MATCH(body, 'fox') OR id % 2 = 0": fox | even,
        """NOT (dsl('{"range": {"i8": {"lt": 2}}}') AND id % 2 = 0) AND match(body, 'fox')""": fox
        - (low & even),
        "CASE WHEN match(body, 'fox') THEN id % 2 = 0 ELSE match_phrase(body, 'big data') END": (fox & even)
        | (phrase - fox),
    }.items():
        table = world3.client.sql(f'SELECT id FROM "{world3.plain}" WHERE {where}', read=path).to_table()
        assert sorted(table["id"].to_pylist()) == sorted(expected), where


_NOW = 1_700_000_000_000
_RECENT = {"range": {"at": {"gt": "now-2s", "lte": "now"}}}


@pytest.mark.parametrize(
    "request_",
    [
        {"query": _RECENT},
        {"query": {"constant_score": {"filter": {"bool": {"must": _RECENT}}}}},
        {"query": {"function_score": {"query": {"dis_max": {"queries": [_RECENT]}}}}},
        {"query": {"range": {"own": {"gt": "now-2s", "lt": "2023/11/14 22:13:21"}}}},
        {"query": {"query_string": {"query": "at:{now-2s TO now]"}}},
        {"query": {"query_string": {"query": "at:>now-2s AND at:<=now"}}},
        {"query": {"bool": {"should": [{"term": {"at": "now"}}, {"terms": {"at": ["now-1s"]}}]}}},
        {"where": '"at" > now() - INTERVAL 2 SECOND AND "at" <= current_timestamp'},
    ],
    ids=str,
)
def test_now_is_one_moment_on_every_path(client3, make_index3, request_):
    times = [_NOW + 1000 * n for n in range(-5, 5)]
    documents = [{"n": n, "at": each, "own": each} for n, each in enumerate(times)]
    own = {"type": "date", "format": "yyyy/MM/dd HH:mm:ss||epoch_millis"}
    index = make_index3({"n": "long", "at": "date", "own": own}, documents, shards=2)
    for path in PATHS:
        table = client3.scan(index.name, columns=["n"], now=_NOW, read=path, **request_).to_table()
        assert sorted(table["n"].to_pylist()) == [4, 5], path


def test_now_does_not_move_while_a_plan_is_read(client3, make_index3):
    start = time.time_ns() // 10**6
    index = make_index3({"at": "date"}, [{"at": start + 20 * n} for n in range(-5, 6000)], shards=2)
    for path in PATHS:
        scan = client3.scan(index.name, query={"range": {"at": {"lte": "now"}}}, read=path)
        with scan.partitions() as plan:
            before = [each.to_table().num_rows for each in plan]
            time.sleep(0.2)
            assert [each.to_table().num_rows for each in plan] == before != [0, 0]


@pytest.mark.parametrize("path", PATHS)
def test_indexes_that_cannot_match_are_skipped(client, make_index, path):
    prefix = unique_name()
    for day in (1, 2, 3):
        documents = [{"at": f"2024-01-0{day}T0{hour}:00:00Z"} for hour in range(6)]
        make_index({"at": "date"}, documents, name=f"{prefix}-{day}")
    for request in (
        {"query": {"range": {"at": {"gte": "2024-01-02T01:00:00Z", "lt": "2024-01-02T03:00:00Z"}}}},
        {"where": "\"at\" BETWEEN '2024-01-02 01:00:00' AND '2024-01-02 02:00:00'"},
    ):
        scan = client.scan(f"{prefix}-*", read=path, **request)
        explained = scan.explain()
        assert [each["index"] for each in explained["partitions"]] == [f"{prefix}-2"]
        assert "2 of 3 shards cannot match" in explained["notes"][0]
        assert scan.to_table().num_rows == 2


def test_what_needs_the_cluster_goes_to_rest(world, make_index):
    chosen = make_index({"ids": "long"}, {"few": {"ids": [1, 2, 19]}})
    chosen.refresh()
    for query, expected in [
        ({"script": {"script": "doc['id'].value % 700 == 1"}}, [1, 701, 1401]),
        ({"terms": {"id": {"index": chosen.name, "id": "few", "path": "ids"}}}, [1, 2]),
    ]:
        scan = world.client.scan(world.plain, columns=["id"], query=query)
        assert sorted(scan.to_table()["id"].to_pylist()) == expected
        partitions = scan.explain()["partitions"]
        assert {(each["path"], "needs the node" in each["reason"]) for each in partitions} == {("rest", True)}
        with pytest.raises(InvalidRequest, match="cannot be read from disk"):
            world.client.scan(world.plain, query=query, read="local").partitions()


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ({"mtach": {"body": "x"}}, "mtach"),
        ({"range": {"i32": {"gte": "many"}}}, "many"),
        ({"range": {"millis": {"gte": "yesterday"}}}, "yesterday"),
        ({"query_string": {"query": "body:(a AND"}}, "parse"),
        ({"bool": {"must": [{"term": {}}]}}, "field name"),
        ({"nested": {"path": "shop", "query": {"match_all": {}}}}, "nested"),
    ],
)
def test_a_bad_query_is_refused_at_planning(world, query, cause):
    for path in ("auto", *PATHS):
        with pytest.raises(InvalidRequest, match=cause):
            world.client.scan(world.all, columns=["id"], query=query, read=path).partitions()
