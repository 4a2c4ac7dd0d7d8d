"""Seeded geometry that is rich in shared edges and vertices, and answers that owe the product nothing."""

import random
import re
from functools import cache

import numpy as np
import pyarrow as pa
import shapely

# The standard's own definitions, as patterns of the DE-9IM matrix.
_PATTERNS = {
    "intersects": ["T********", "*T*******", "***T*****", "****T****"],
    "disjoint": ["FF*FF****"],
    "covers": ["T*****FF*", "*T****FF*", "***T**FF*", "****T*FF*"],
    "covered_by": ["T*F**F***", "*TF**F***", "**FT*F***", "**F*TF***"],
    "equals": ["T*F**FFF*"],
    "st_contains": ["T*****FF*"],
    "st_within": ["T*F**F***"],
    "st_touches": ["FT*******", "F**T*****", "F***T****"],
}
STANDARD = [*_PATTERNS, "st_overlaps", "st_crosses"]
RELATIONS = [*STANDARD, "within", "contains"]
FUNCTIONS = {name: "ST_" + name.removeprefix("st_").replace("_", "") for name in STANDARD}
FUNCTIONS |= {"within": "lucene_within", "contains": "lucene_contains"}

# A lattice, as its step and its origin. The first lies on Lucene's grid; no vertex of the second does.
ON_GRID = (45 / 64, (0.0, 0.0))
OFF_GRID = (1 / 8, (-0.25, 50.5))
# Few of its coordinates are exact in binary, so a vertex on a slanted edge lies just beside it.
DECIMAL = (0.1, (-0.3, 50.7))
# Several steps fit into one cell of the grid.
IN_A_CELL = (2**-26, (11.0, -7.0))


def traits(shape):
    """Its dimension, and whether it is a lone point."""
    return int(shapely.get_dimensions(shape)), len({*map(tuple, shapely.get_coordinates(shape))}) == 1


@cache
def by_matrix(relation, matrix, first_traits, second_traits):
    (own, _), (other, lone) = first_traits, second_traits
    if relation == "within":
        patterns = _PATTERNS["covered_by"]
    elif relation == "contains":
        patterns = _PATTERNS["covers"] if lone else ["T**FF*FF*"]
    elif relation == "st_overlaps":
        patterns = [] if own != other else ["1*T***T**" if own == 1 else "T*T***T**"]
    elif relation == "st_crosses":
        patterns = (
            ["T*T******"] if own < other else ["T*****T**"] if own > other else ["0********"] * (own == 1)
        )
    else:
        patterns = _PATTERNS[relation]
    return any(re.fullmatch(each.replace("*", ".").replace("T", "[012]"), matrix) for each in patterns)


def _matrix(a, b):
    """GEOS is sure of a collection of overlapping polygons only as its first argument."""
    if b.geom_type != "GeometryCollection":
        return a.relate(b)
    transposed = b.relate(a)
    return transposed[0::3] + transposed[1::3] + transposed[2::3]


class Answers:
    """Every pair of two lists, by brute force. None is a document with no geometry."""

    def __init__(self, left, right):
        left, right = ([(n, g, traits(g)) for n, g in enumerate(side) if g] for side in (left, right))
        self._pairs = [(i, j, _matrix(a, b), x, y) for i, a, x in left for j, b, y in right]

    def __getitem__(self, relation):
        return [(i, j) for i, j, *case in self._pairs if by_matrix(relation, *case)]


def lattice_points(lattice, size=6):
    """Every vertex of the lattice, and the points halfway between."""
    halves = np.arange(2 * size + 1) / 2
    return [_placed(shapely.Point(x, y), lattice) for x in halves for y in halves]


def lattice_shapes(seed, count, lattice, size=6, kinds=None):
    draw = random.Random(seed)

    def vertices(number):
        return [(draw.randint(0, size), draw.randint(0, size)) for _ in range(number)]

    def box():
        (west, east), (south, north) = (sorted(draw.sample(range(size + 1), 2)) for _ in "xy")
        return shapely.box(west, south, east, north)

    makers = {
        "point": lambda: shapely.Point(*vertices(1)),
        "points": lambda: shapely.MultiPoint(vertices(2)),
        "line": lambda: shapely.LineString(vertices(draw.randint(2, 3))),
        "edge": lambda: shapely.LineString(box().exterior.coords[: draw.randint(2, 5)]),
        "lines": lambda: shapely.MultiLineString([vertices(2), vertices(2)]),
        "box": box,
        "polygon": lambda: shapely.Polygon(vertices(draw.randint(3, 4))),
        "holed": lambda: shapely.Polygon(shapely.box(0, 0, size, size).exterior, [box().exterior]),
        "polygons": lambda: shapely.MultiPolygon([box(), box()]),
        "collection": lambda: shapely.GeometryCollection(
            [box(), makers[draw.choice(["box", "edge", "point"])]()]
        ),
    }
    found = []
    while len(found) < count:
        names = kinds or [*makers]
        plain = makers[names[len(found) % len(names)]]()
        shape = _placed(plain, lattice)
        steps = np.diff(shapely.get_coordinates(shape), axis=0)
        if plain.is_valid and shape.is_valid and steps.any(axis=1).all():
            found.append(shape)
    return found


def _placed(shape, lattice):
    step, origin = lattice
    return shapely.transform(shape, lambda xy: xy * step + origin)


def geojson(shape):
    """Or WKT for an empty shape, which OpenSearch takes in no other way."""
    return None if shape is None else shape.wkt if shape.is_empty else shape.__geo_interface__


def index_of(make, kind, shapes, **options):
    """The fields are `n`, each shape's position, and `g`."""
    documents = {n: {"n": n, "g": geojson(shape)} for n, shape in enumerate(shapes)}
    return make({"n": "integer", "g": kind}, documents, **options)


def table_of(shapes):
    return pa.table({"n": range(len(shapes)), "g": pa.array(shapely.to_wkb(shapes), pa.binary())})


def rows(scan):
    """Sorted tuples, with nulls first."""
    table = scan if isinstance(scan, pa.Table) else scan.to_table()
    found = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return sorted(found, key=lambda row: [(value is not None, value) for value in row])


def filtered(client, index, relation, geometry, **options):
    spatial = {"field": "g", "relation": relation, "geometry": geometry}
    return [n for (n,) in rows(client.scan(index.name, columns="n", spatial=spatial, **options))]


def joined(client, left, relation, right, how="inner", **options):
    join = {"index": right.name, "on": ["g", "g"], "relation": relation, "columns": ["n"], "how": how}
    return rows(client.scan(left.name, columns="n", join=join, **options))


def with_unmatched(pairs, count):
    matched = {i for i, _ in pairs}
    return sorted([*pairs, *((i, None) for i in range(count) if i not in matched)], key=lambda pair: pair[0])
