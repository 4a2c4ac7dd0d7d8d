"""Repositories that real nodes write, and what those nodes answered when each snapshot was taken."""

import json
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from random import Random

import pyarrow as pa

from tests.support.indexes import unique_name

ELASTICSEARCH = "7.17.28"
FIELDS = {
    "n": "long",
    "at": "date",
    "team": "keyword",
    "tags": "keyword",
    "price": "double",
    "ip": "ip",
    "note": "text",
    "place": "geo_point",
    "items": {"type": "nested", "properties": {"sku": {"type": "keyword"}, "count": {"type": "integer"}}},
}
QUERIES = [
    {"match_phrase": {"note": "note of"}},
    {"range": {"at": {"gte": "2024-01-03", "lt": "2024-01-09"}}},
    {"bool": {"must": {"term": {"team": "b"}}, "must_not": {"prefix": {"tags": "x"}}}},
    {"nested": {"path": "items", "query": {"range": {"items.count": {"gte": 7}}}}},
    {"term": {"ip": "10.0.1.0/24"}},
]


class Writer:
    """A folder repository that is registered with a node. `path` is its location with its base path."""

    def __init__(self, node, **settings):
        self.node, self.name = node, unique_name("repository")
        self.root = node.repository_path / self.name
        self.path = self.root / settings.get("base_path", "")
        body = {"type": settings.pop("type", "fs"), "settings": {"location": str(self.root), **settings}}
        node.call("PUT", f"/_snapshot/{self.name}", body)

    def snapshot(self, name, *indexes, **body):
        body = {
            "indices": ",".join(getattr(it, "name", it) for it in indexes),
            "include_global_state": False,
            **body,
        }
        return self.node.call("PUT", f"/_snapshot/{self.name}/{name}", body, wait_for_completion=True)[
            "snapshot"
        ]

    def delete(self, name):
        self.node.call("DELETE", f"/_snapshot/{self.name}/{name}")

    def close(self):
        self.node.call("DELETE", f"/_snapshot/{self.name}")
        shutil.rmtree(self.root)


@dataclass
class Moment:
    """An index at one time: its documents and the ids for each of QUERIES by `_search`, and its table."""

    documents: dict
    matches: list
    table: pa.Table


def document(rng, n):
    values = {
        "at": f"2024-01-{rng.randint(1, 20):02}T{rng.randrange(24):02}:00:00Z",
        "team": rng.choice("abc"),
        "tags": sorted(rng.sample(["x1", "x2", "y", "z"], 2)),
        "price": rng.randrange(10_000) / 100,
        "ip": f"10.0.{rng.randrange(3)}.{rng.randrange(256)}",
        "note": rng.choice(["a note of ", "of note "]) + rng.randbytes(20).hex(),
        "place": {"lat": rng.randrange(-80, 80), "lon": rng.randrange(-170, 170)},
        "items": [{"sku": rng.choice("pqr"), "count": rng.randrange(10)} for _ in range(rng.randint(1, 3))],
    }
    return {"n": n} | {name: value for name, value in values.items() if rng.random() < 0.9}


def live_through(index, writers, live, seed, rounds=3):
    """Writes, updates, deletes and merges, with a snapshot `s0`, `s1`... after each round."""
    rng, ids, moments = Random(seed), [], {}
    for number in range(rounds):
        for _ in range(3):
            new = range(n := 1000 * number + len(ids), n + rng.randint(40, 150))
            index.add({str(n): document(rng, n) for n in new})
            ids += map(str, new)
            index.update({each: {"team": rng.choice("abcd")} for each in rng.sample(ids, 15)})
            index.delete(gone := rng.sample(ids, 10))
            ids = [each for each in ids if each not in gone]
            index.refresh()
        if number == 1:
            index.forcemerge()
            index.refresh()
        for writer in writers:
            writer.snapshot(f"s{number}", index)
        documents = {hit["_id"]: hit["_source"] for hit in _hits(index, {"match_all": {}})}
        matches = [{hit["_id"] for hit in _hits(index, query)} for query in QUERIES]
        moments[f"s{number}"] = Moment(documents, matches, whole(live, index.name, read="rest"))
    return moments


def whole(client, name, **options):
    return client.scan(name, columns=["_id", "*"], **options).to_table().sort_by("_id")


def check(client, name, moment):
    assert whole(client, name).equals(moment.table)
    sources = client.scan(name, columns=["_id", "_source"], partitions=5).to_table().to_pylist()
    assert len(sources) == len(moment.documents)
    assert {row["_id"]: json.loads(row["_source"]) for row in sources} == moment.documents
    for query, ids in zip(QUERIES, moment.matches, strict=True):
        assert 0 < len(ids) < len(sources)
        assert sorted(
            client.scan(name, columns=["_id"], query=query).to_table()["_id"].to_pylist()
        ) == sorted(ids)
    dear = [each for each in moment.documents.values() if each.get("price", 0) > 50 and "team" in each]
    teams = client.sql(
        f'SELECT team, sum(n)::BIGINT FROM "{name}" WHERE price > 50 AND team IS NOT NULL GROUP BY 1'
    )
    assert dict(zip(*teams.to_table().to_pydict().values(), strict=True)) == {
        team: sum(each["n"] for each in dear if each["team"] == team)
        for team in {each["team"] for each in dear}
    }
    top = client.scan(name, columns=["n", "note"], sort=["n:desc"], limit=7).to_table()
    best = sorted(moment.documents.values(), key=lambda each: -each["n"])[:7]
    assert top.to_pylist() == [{"n": each["n"], "note": each.get("note")} for each in best]


def _hits(index, query):
    return index.call("POST", "/_search", {"size": 10_000, "query": query})["hits"]["hits"]


def upload(system, folder, target):
    """Copies a folder into a store, as `aws s3 sync` would."""
    files = [path for path in Path(folder).rglob("*") if path.is_file()]

    def put(path):
        with system.open_output_stream(f"{target}/{path.relative_to(folder)}") as file:
            file.write(path.read_bytes())

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(put, files))
