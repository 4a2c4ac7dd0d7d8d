"""Whatever a mapping has been through, a read gives what was written: from disk, over REST and profiled."""

from collections import Counter
from random import Random

import pytest

import shardflight
from shardflight.errors import DataError
from tests.query.world import seeds
from tests.support.reading import PATHS, column, read, read_both
from tests.support.waiting import eventually

WORDS = ["a", "bb", "ccc", "dddddd", "eeeeeeeeee", "Bb"]
LEAVES = {"k": "keyword", "t": "text", "n": "long", "x": "double", "o.k": "keyword", "o.n": "long"}
LEAVES |= {"tags": "keyword", "giver": "keyword", "count": "long"}
COPIES = {"giver": ["k", "o.k", "t", "tags"], "count": ["n", "o.n"]}
TESTS = {
    "{} = 'dddddd'": lambda value: value == "dddddd",
    "{} IN ('a', 'eeeeeeeeee')": lambda value: value in ("a", "eeeeeeeeee"),
    "{} <> 'bb'": lambda value: value not in (None, "bb"),
    "{} LIKE '%ee%'": lambda value: "ee" in (value or ""),
    "{} >= 'c'": lambda value: (value or "") >= "c",
}
NUMBER_TESTS = {
    "{} > 700": lambda value: (value or 0) > 700,
    "{} NOT BETWEEN 5 AND 900": lambda value: value is not None and not 5 <= value <= 900,
}
NULL_TESTS = {"{} IS NULL": lambda value: value is None, "{} IS NOT NULL": lambda value: value is not None}


class History:
    """An index whose mapping takes a random legal change before each round of writes."""

    def __init__(self, make_index, rng):
        self.rng, self.documents, self.mapped = rng, {}, {}
        self.index = make_index(shards=rng.randint(1, 2), mappings={"dynamic": False})

    def change_mapping(self, paths):
        rng = self.rng
        for path in paths:
            old, new = self.mapped.get(path, {}), {"type": LEAVES[path]}
            limit = rng.choice([{}, {"ignore_above": 2}, {"ignore_above": 7}])
            if new["type"] == "keyword":
                new |= limit
            elif new["type"] != "text":
                new |= {"ignore_malformed": rng.random() < 0.3, "coerce": rng.random() < 0.7}
            elif "fields" in old or rng.random() < 0.6:
                new["fields"] = {"raw": {"type": "keyword", **limit}}
            if path in COPIES and rng.random() < 0.5:
                new["copy_to"] = [rng.choice(COPIES[path])]
            self.mapped[path] = new
            self.index.call("PUT", "/_mapping", {"properties": {path: new}})

    def write(self, count):
        rng, written = self.rng, {}
        for key in rng.sample(range(2500), count):
            paths = [path for path in LEAVES if rng.random() < 0.85]
            row = {
                p: rng.choice(WORDS) if LEAVES[p] in ("keyword", "text") else rng.randrange(999)
                for p in paths
            }
            if "tags" in row:
                row["tags"] = rng.sample(WORDS, rng.randint(1, 3))
            self.documents[f"{key:04}"] = row
            inner = {path[2:]: value for path, value in row.items() if path.startswith("o.")}
            written[f"{key:04}"] = {p: value for p, value in row.items() if "." not in p} | {"o": inner}
        self.index.add(written)
        doomed = rng.sample(sorted(self.documents), count // 20)
        self.index.delete(doomed)
        for key in doomed:
            del self.documents[key]
        rng.choice([self.index.flush, self.index.forcemerge, self.index.refresh])()

    def values(self, path):
        return {key: self.documents[key].get(path) for key in sorted(self.documents)}


def check(client, history, path):
    name, rng = history.index.name, history.rng

    def scan(**request):
        return client.scan(name, read=path, **request).to_table()

    whole = scan(columns=["_id", "*"]).sort_by("_id").flatten()
    for leaf in LEAVES:
        assert dict(zip(*whole.select(["_id", leaf]).to_pydict().values(), strict=True)) == history.values(
            leaf
        )
    for leaf in ("k", "t", "o.k", "n", "o.n", "x"):
        values, is_text = history.values(leaf), LEAVES[leaf] in ("keyword", "text")
        tests = (TESTS if is_text else NUMBER_TESTS) | NULL_TESTS
        for sql in rng.sample(sorted(tests), 2):
            kept = [key for key, value in values.items() if tests[sql](value)]
            assert sorted(scan(columns=["_id"], where=sql.format(leaf))["_id"].to_pylist()) == kept, (
                path,
                sql,
                leaf,
            )
        counted = client.sql(f'SELECT count(*) FROM "{name}" WHERE {sql.format(leaf)}', read=path).to_table()
        assert counted[0][0].as_py() == len(kept), (sql, leaf)
    groups = client.sql(f'SELECT k, sum(n) FROM "{name}" GROUP BY 1', read=path).to_table().to_pydict()
    sums = Counter()
    for row in history.documents.values():
        sums[row.get("k")] += row.get("n", 0)
    assert dict(zip(*groups.values(), strict=True)) == sums
    word = rng.choice(WORDS)
    tagged = scan(columns=["_id"], where=f"list_contains(tags, '{word}')")["_id"].to_pylist()
    assert sorted(tagged) == [key for key, tags in history.values("tags").items() if word in (tags or ())]
    for leaf, where, order in (("n", "true", "desc"), ("o.n", "t LIKE '%c%'", "asc")):
        rows = (row for row in history.documents.values() if where == "true" or "c" in row.get("t", ""))
        best = sorted((row[leaf] for row in rows if leaf in row), reverse=order == "desc")[:20]
        assert scan(columns=[leaf], where=where, sort=f"{leaf}:{order}", limit=20)[leaf].to_pylist() == best


@pytest.mark.parametrize("seed", seeds(2))
def test_disk_rest_and_model_agree_after_any_history(server, make_index, seed):
    history = History(make_index, rng := Random(seed))
    for _ in range(3):
        history.change_mapping(rng.sample(sorted(LEAVES), 4))
        history.write(rng.choice([30, 60, 1300]))
    history.change_mapping(LEAVES)
    history.write(1400)
    with shardflight.connect(server.uri) as client:
        for path in PATHS:
            check(client, history, path)
        eventually(lambda: not server.metric("shardflight_unprofiled_shards"))
        assert client.scan(history.index.name).explain()["structures"]
        check(client, history, "local")
        history.index.forcemerge()
        history.write(40)
        check(client, history, "local")


def test_values_from_before_their_field_was_mapped_count(server, client, make_index):
    index = make_index(documents={1: {"amount": 100}, 2: {"amount": 200}}, mappings={"dynamic": False})
    index.call("PUT", "/_mapping", {"dynamic": True, "properties": {"amount": {"type": "long"}}})
    index.add({3: {"amount": 5}})
    assert column(server, index, "amount", where="amount > 50") == [100, 200]
    for path in PATHS:
        assert (
            client.sql(f'SELECT sum(amount) FROM "{index.name}"', read=path).to_table()[0][0].as_py() == 305
        )


def test_a_limit_that_was_removed_hides_nothing(server, make_index):
    index = make_index({"sku": {"type": "keyword", "ignore_above": 5}}, {1: {"sku": "abcdefghij"}})
    index.call("PUT", "/_mapping", {"properties": {"sku": {"type": "keyword"}}})
    for values in ("exact", "source"):
        assert column(server, index, "sku", where="sku = 'abcdefghij'", values=values) == ["abcdefghij"]
    assert column(server, index, "sku", values="indexed") == [None]


@pytest.mark.parametrize("path", PATHS)
@pytest.mark.parametrize("where", ["k LIKE '%long%'", "k = 'a very long value'", "k > 'a' AND k < 'b'"])
def test_a_short_value_does_not_hide_a_long_one_beside_it(client, make_index, path, where):
    documents = [*({"k": "s", "n": n} for n in range(1100)), {"k": ["s", "a very long value"], "n": -1}]
    index = make_index({"k": {"type": "keyword", "ignore_above": 8}, "n": "long"}, documents)
    found = client.scan(index.name, columns=["n"], where=where, read=path).to_table()
    assert found["n"].to_pylist() == [-1]


def test_values_that_were_copied_in_are_none_of_the_fields(server, make_index):
    fields = {"giver": {"type": "long", "copy_to": "n"}, "n": "long"}
    index = make_index(fields, {1: {"giver": 9}, 2: {"giver": 8, "n": 1}, 3: {"n": 2}})
    index.call("PUT", "/_mapping", {"properties": {"giver": {"type": "long"}}})
    assert column(server, index, "n") == [None, 1, 2]
    assert column(server, index, "n", sort="n:desc", limit=1) == [2]


def test_a_clone_has_the_history_of_its_source(server, make_index):
    index = make_index(documents={1: {"n": 1}}, mappings={"dynamic": False})
    index.call("PUT", "/_mapping", {"properties": {"n": {"type": "long"}}})
    index.call("PUT", "/_settings", {"index.blocks.write": True})
    clone = make_index.adopt(f"{index.name}-clone")
    index.call("POST", f"/_clone/{clone.name}", {"settings": {"number_of_replicas": 0}})
    clone.wait_green()
    assert column(server, clone, "n", where="n = 1") == [1]


@pytest.mark.parametrize(
    ("written", "mapping"),
    [
        (3_000_000_000, {"type": "integer"}),
        ("soon", {"type": "date"}),
        (7, {"properties": {"a": {"type": "long"}}}),
    ],
)
def test_a_value_that_its_later_mapping_cannot_hold_fails_the_read(server, make_index, written, mapping):
    index = make_index(documents={"odd": {"f": written}}, mappings={"dynamic": False})
    index.call("PUT", "/_mapping", {"properties": {"f": mapping}})
    for path in PATHS:
        with pytest.raises(DataError, match=r"'odd'.*'f'.*types="):
            read(server, index, columns=["_id", "f"], read=path)
    assert read_both(server, index, types={"f": "VARCHAR"})["f"].to_pylist() == [str(written)]
    if "type" in mapping:
        index.call("PUT", "/_mapping", {"properties": {"f": mapping | {"ignore_malformed": True}}})
        assert column(server, index, "f") == [None]
