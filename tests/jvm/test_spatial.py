"""The ST_ functions at the server, in Spark and in Shapely."""

import json
import random
from collections import Counter

import pytest
import shapely

from tests.jvm.frames import request, requests, rows

pytestmark = [pytest.mark.full, pytest.mark.jvm]

RELATIONS = {
    name: getattr(shapely, name.replace("by", "_by"))
    for name in ["intersects", "disjoint", "equals", "covers", "coveredby", "contains", "within", "touches"]
} | {"overlaps": shapely.overlaps, "crosses": shapely.crosses}
BOX = shapely.box(1, 1, 3, 3)


def shapes(seed, count):
    """On a small grid, so that boundaries meet."""
    chance, found = random.Random(seed), [BOX, None]
    while len(found) < count:
        x, y, width, height = *chance.choices(range(4), k=2), *chance.choices([1, 2, 3], k=2)
        line = shapely.LineString([(x, y), (x + width, y + height)])
        found.append(chance.choice([shapely.Point(x, y), line, line.envelope]))
    return found


LEFT, RIGHT = shapes(1, 60), shapes(2, 12)


@pytest.fixture(scope="module")
def indexes(shared_indexes):
    def make(found):
        documents = {n: {"n": n, "shape": each and each.wkt} for n, each in enumerate(found)}
        return shared_indexes({"n": "long", "shape": "geo_shape"}, documents, shards=2).name

    return make(LEFT), make(RIGHT)


@pytest.fixture(scope="module")
def query(spark, load, indexes):
    """query(sql): its frames with pushdown and without, over the tables `a` and `b`."""
    tables = [
        {name: load(index, pushdown=on).select("_id", "*") for name, index in zip("ab", indexes, strict=True)}
        for on in (True, False)
    ]
    return lambda sql: [
        spark.sql(sql, **{name: frame for name, frame in each.items() if f"{{{name}}}" in sql})
        for each in tables
    ]


def counted(tuples):
    return Counter(map(repr, tuples))


@pytest.mark.parametrize("name", RELATIONS)
def test_a_relation_as_a_filter_and_as_a_join(query, name):
    holds = RELATIONS[name]
    on, off = query(f"SELECT n FROM {{a}} WHERE ST_{name}(ST_MakeEnvelope(1, 1, 3, 3), shape)")
    assert request(on)["columns"] == ["n"]
    assert rows(on) == rows(off) == counted((n,) for n, each in enumerate(LEFT) if holds(BOX, each))

    on, off = query(f"SELECT l.n, r.n FROM {{a}} l JOIN {{b}} r ON ST_{name}(l.shape, r.shape)")
    assert (request(on)["join"]["columns"], len(requests(off))) == (["n"], 2)
    pairs = ((i, j) for i, a in enumerate(LEFT) for j, b in enumerate(RIGHT) if holds(a, b))
    assert rows(on) == rows(off) == counted(pairs)


@pytest.mark.parametrize(
    ("condition", "pushed"),
    [
        (f"NOT ST_Within(shape, '{BOX.wkt}') OR n < 9", True),
        ("ST_Intersects(shape, ST_Point(1.0000000000000002, 1)) AND n > 3", True),
        (f"ST_Within(shape, ST_GeomFromText('{BOX.wkt}')) OR n * n < 9", False),
        ("ST_Within(shape, ST_MakeEnvelope(-500, -500, 2, 2))", False),
        ("ST_Disjoint(shape, 'POINT EMPTY')", False),
    ],
)
def test_conditions(query, condition, pushed):
    on, off = query(f"SELECT n FROM {{a}} WHERE {condition}")
    assert ("ST_" in request(on).get("where", "")) == pushed
    assert rows(on) == rows(off) != Counter()


@pytest.mark.parametrize(
    ("select", "pushed"),
    [
        (
            "* FROM {b} r JOIN {a} l ON ST_Covers(r.shape, l.shape) AND l.n > r.n "
            "WHERE l.n % 2 = 0 AND r.n < 9",
            True,
        ),
        ("l._id, r._id FROM {a} l LEFT JOIN {b} r ON ST_Within(l.shape, r.shape) AND r.n < 5", True),
        ("l.n, r.n FROM {a} l RIGHT JOIN {b} r ON ST_Contains(l.shape, r.shape) WHERE r.n % 2 = 1", True),
        ("count(*) FROM {a} l, {a} r WHERE ST_Touches(l.shape, r.shape)", True),
        ("r.n, count(*) FROM {a} l JOIN {b} r ON ST_Intersects(l.shape, r.shape) GROUP BY 1", True),
        ("l.n, r.n FROM {a} l LEFT JOIN {b} r ON ST_Within(l.shape, r.shape) AND l.n < 9", False),
        ("l.n, r.n FROM {a} l LEFT JOIN {b} r ON ST_Within(l.shape, r.shape) AND r.n % 2 = 0", False),
        ("l.n, r.n FROM {a} l FULL JOIN {b} r ON ST_Within(l.shape, r.shape)", False),
    ],
)
def test_joins(query, indexes, select, pushed):
    on, off = query(f"SELECT {select}")
    assert ("join" in requests(on)[0]) == pushed
    if pushed and "RIGHT" not in select:
        assert request(on)["index"] == indexes[0]  # the larger
    assert rows(on) == rows(off) != Counter()


def test_the_servers_requests_are_tables(load, indexes):
    within = load(
        indexes[0], spatial=json.dumps({"field": "shape", "relation": "st_within", "geometry": BOX.wkt})
    )
    assert within.filter("n > 0").count() == sum(shapely.within(LEFT[1:], BOX))
    join = {"index": indexes[1], "on": ["shape", "shape"], "relation": "equals", "columns": ["n"]}
    pairs = load(indexes[0], columns="n", join=json.dumps(join)).filter("n_right = 0")
    assert rows(pairs) == counted((n, 0) for n, each in enumerate(LEFT) if shapely.equals(each, BOX))
