"""A seeded duel with a real PostGIS."""

import numpy as np
import pytest
import shapely

from benchmarks.postgis import running_postgis
from tests.spatial.shapes import (
    DECIMAL,
    FUNCTIONS,
    IN_A_CELL,
    OFF_GRID,
    ON_GRID,
    STANDARD,
    filtered,
    index_of,
    joined,
    lattice_points,
    lattice_shapes,
    rows,
)

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def postgis():
    with running_postgis() as database:
        yield database


# Not DECIMAL for points: PostGIS can say that one just beside an edge both intersects and is disjoint.
@pytest.mark.parametrize(
    ("kind", "lattice"),
    [("geo_point", OFF_GRID), ("geo_shape", DECIMAL), ("geo_point", IN_A_CELL), ("geo_shape", ON_GRID)],
)
def test_every_standard_relation(postgis, sf, cramped, make_index3, kind, lattice):
    strange = [None, shapely.GeometryCollection()]
    left = (
        [*lattice_points(lattice), None]
        if kind == "geo_point"
        else [*lattice_shapes(11, 150, lattice), *strange]
    )
    right = [*lattice_shapes(12, 100, lattice), *strange]
    postgis.load("a", left)
    postgis.load("b", right)
    shapes = {"type": "geo_shape", "doc_values": False}  # which could not hold the empty one
    a = index_of(make_index3, shapes if kind == "geo_shape" else kind, left, shards=2)
    b = index_of(make_index3, shapes, right)
    for number, relation in enumerate(STANDARD):
        on = f"{FUNCTIONS[relation]}(a.g, b.g)"
        expected = rows(postgis.table(f"SELECT a.n AS i, b.n AS j FROM a JOIN b ON {on}"))
        assert expected or (kind, relation) in (("geo_point", "st_overlaps"), ("geo_point", "st_crosses"))
        assert joined(sf, a, relation, b, read="local") == expected, relation
        assert joined(cramped, a, relation, b, read=("local", "rest")[number % 2]) == expected, relation
        for j in (number, 11 * number, 101):
            found = filtered(sf, a, relation, right[j], read=("local", "rest")[j % 2])
            assert found == [i for i, other in expected if other == j], (relation, j)


def test_distances_are_those_of_geography(postgis, sf, make_index3):
    points = shapely.points(np.random.default_rng(4).uniform([-180, -90], [180, 90], (300, 2)))
    postgis.load("a", points)
    index = index_of(make_index3, "geo_point", points)
    for centre, metres in (("POINT (179 10)", 3e6), ("POINT (20 -80)", 2e6), ("POINT (0 55)", 3.5e6)):
        sql = f"SELECT n, ST_Distance({{g}}, '{centre}') FROM {{a}} "
        sql += f"WHERE ST_DWithin({{g}}, '{centre}', {metres})"
        expected = rows(postgis.table(sql.format(g="g::geography", a="a")))
        found = rows(sf.sql(sql.format(g="g", a=f'"{index.name}"')))
        assert found == [pytest.approx(row, abs=1e-6) for row in expected] != []
