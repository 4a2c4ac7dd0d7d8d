import json
import random
import re

import numpy as np
import pyarrow as pa
import pytest
import shapely

from flight_server.core.geometry import (
    point_wkb,
    points_from_coordinates,
    points_from_json,
    shape_wkb,
    shapes_from_json,
)
from shardflight.errors import DataError
from tests.support.conversion import converted
from tests.support.spellings import POINT_SPELLINGS, spell_point, spell_shape


def wkb(wkt):
    return wkt and shapely.to_wkb(shapely.from_wkt(wkt), byte_order=1, flavor="iso")


def minified(values):
    return pa.array([json.dumps(value, separators=(",", ":")) for value in values], pa.string())


def geojson(kind, coordinates, **more):
    return {"type": kind, "coordinates": coordinates, **more}


# As written, and longitude and latitude under ignore_malformed. Every row is also put to the real nodes.
POINTS = [
    ({"lat": "2", "lon": " 1.5e0 "}, "1.5 2"),
    ({"lat": -0.0, "lon": 180}, "180 0"),
    ([1, "2"], "1 2"),
    ("2d,0x1p3", "8 2"),
    ("2,1,", "1 2"),
    ("s", "0 0"),
    ({"geohash": "u4"}, "0 56.25"),
    ("000000000000 and more", "-180 -90"),
    ("Point(1 2) # home", "1 2"),
    ("POINT EMPTY", "0 0"),
    ([190, 10], "-170 10"),
    ([-540, 0], "180 0"),
    ({"lat": 100, "lon": 10}, "-170 80"),
    ("-460,10", "-170 -80"),
    ("POINT (190 10)", None),
    ("POINT Z (1 2 3)", None),
    ("MULTIPOINT (1 2)", None),
    ("NaN,1", None),
    ("1_0,1", None),
    ("1,2,3,4", None),
    ("2,", None),
    ("U4", None),
    ("", None),
    ({"lat": 1}, None),
    ({"lat": 1, "lon": 2, "z": 3}, None),
    ({"lat": True, "lon": 2}, None),
    (geojson("Point", ["1", "2"]), None),
    (geojson("LineString", [1, 2]), None),
    (7, None),
    (True, None),
]

SQUARE = [[0, 0], [4, 0], [4, 4], [0, 4], [0, 0]]
SQUARE_WKT = "POLYGON ((0 0, 4 0, 4 4, 0 4, 0 0))"
# As written, and as WKT under ignore_malformed. Every row is also put to the real nodes.
SHAPES = [
    (geojson("pOlYgOn", [SQUARE], crs="ignored"), SQUARE_WKT),
    (geojson("Polygon", [SQUARE], orientation="CW"), SQUARE_WKT),
    (geojson("Polygon", [SQUARE[::-1]]), "POLYGON ((0 0, 0 4, 4 4, 4 0, 0 0))"),
    (geojson("envelope", [[0, 4], [4, 0]]), SQUARE_WKT),
    ("bbox(0, 4, 4, 0)", SQUARE_WKT),
    (
        "BBOX (170, -170, 1, 0)",
        "MULTIPOLYGON (((170 0, 180 0, 180 1, 170 1, 170 0)), ((-180 0, -170 0, -170 1, -180 1, -180 0)))",
    ),
    ("LINESTRING (1 2 3, 4 5 6) trailing", "LINESTRING (1 2, 4 5)"),
    ("LINESTRING (170 0, 190 0)", "LINESTRING (170 0, 190 0)"),
    ("POLYGON ((170 0, -170 0, -170 9, 175 5, 170 9, 170 0))",) * 2,
    (geojson("Point", [190, -0.0]), "POINT (-170 0)"),
    ("POINT EMPTY", "POINT EMPTY"),
    ("GEOMETRYCOLLECTION (POINT (1 2), LINESTRING EMPTY)",) * 2,
    (
        {"type": "GeometryCollection", "geometries": geojson("Point", [1, 2])},
        "GEOMETRYCOLLECTION (POINT (1 2))",
    ),
    ("MULTIPOLYGON (((0 0, 4 0, 4 4, 0 0)), ((1 0, 5 0, 5 4, 1 0)))",) * 2,
    ("POLYGON EMPTY", None),
    ("POLYGON ((0 0, 4 4, 4 0, 0 4, 0 0))", None),
    ("POLYGON ((0 0, 4 0, 4 0, 4 4, 0 0))", None),
    ("POLYGON ((0 0, 4 0, 0 0))", None),
    ("POLYGON ((0 0, 4 0, 4 4, 0 4))", None),
    ("POLYGON ((0 0, 4 0, 4 4, 0 0), (8 8, 9 8, 9 9, 8 8))", None),
    ("BBOX (0, 4, 0, 4)", None),
    ("BBOX (0, 0, 4, 0)", None),
    ("BBOX (0, 190, 4, 0)", None),
    ("MULTIPOINT ((1 2), (3 4))", None),
    ("LINESTRING (1 2)", None),
    ("LINESTRING (1 2, 3 4 5)", None),
    ("CIRCLE (1 2 3)", None),
    ("2,1", None),
    (geojson("MultiPoint", []), None),
    (geojson("Point", [1, 2], orientation="left"), None),
    (geojson("Point", ["1", "2"]), None),
    (geojson("Polygon", SQUARE), None),
    ({"type": "GeometryCollection", "geometries": []}, None),
    ({"type": "Feature", "geometry": geojson("Point", [1, 2])}, None),
    ({"lat": 2, "lon": 1}, None),
]


@pytest.mark.parametrize(("written", "expected"), POINTS, ids=str)
def test_right_points(written, expected):
    expected = expected and wkb(f"POINT ({expected})")
    assert point_wkb(written, ignore_malformed=True) == expected
    assert points_from_json(minified([written]))[0].as_py() in (None, expected)


@pytest.mark.parametrize(("written", "expected"), SHAPES, ids=str)
def test_right_shapes(written, expected):
    assert shape_wkb(written, ignore_malformed=True) == wkb(expected)
    assert shapes_from_json(minified([written]), ignore_malformed=True)[0].as_py() in (None, wkb(expected))


def test_options():
    assert point_wkb([190, 10]) is None
    assert point_wkb([1, 2, 3]) == wkb("POINT (1 2)")
    assert point_wkb([1, 2, 3], ignore_z_value=False) is None
    assert shape_wkb("POINT (1 2 3)", ignore_z_value=False) is None
    assert shape_wkb(geojson("Polygon", [SQUARE[:-1]]), coerce=True) == wkb(SQUARE_WKT)


@pytest.mark.parametrize("wkt", ["POLYGON ((0 0, 4 4, 4 0, 0 4, 0 0))", "MULTILINESTRING EMPTY"])
def test_a_shape_that_the_cluster_has_accepted_is_not_judged_again(wkt):
    assert shape_wkb(wkt) == wkb(wkt)


def points_of(value):
    mapping = {"place": {"type": "geo_point", "ignore_malformed": True}}
    return converted(mapping, [{"place": value}], arrays=["place"])["place"][0].as_py()


def test_lists_of_points():
    assert points_of([1, 2.5]) == [wkb("POINT (1 2.5)")]
    assert points_of([[1, 2], "4,3", [1, 2]]) == [wkb(f"POINT ({xy})") for xy in ("1 2", "3 4", "1 2")]
    assert points_of([[1, 2], "odd"]) == [None, None]
    assert points_of([]) == []


def test_deep_collections_are_refused_quickly():
    with pytest.raises(DataError, match="more than 100 deep"):
        shape_wkb("GEOMETRYCOLLECTION (" * 900 + "POINT (1 2)" + ")" * 900)


def test_points_from_coordinates():
    lon, lat = np.array([1.5, 0.0, -180.0]), np.array([2.0, 0.0, 90.0])
    expected = [wkb("POINT (1.5 2)"), None, wkb("POINT (-180 90)")]
    assert points_from_coordinates(lon, lat, lon != 0).to_pylist() == expected
    assert points_from_coordinates(lon[::2], lat[::2], None).to_pylist() == expected[::2]


@pytest.mark.parametrize("convert", [points_from_json, shapes_from_json])
@pytest.mark.parametrize("texts", [[], [None], ['""', None, "[]", "{}"]])
def test_columns_without_geometry(convert, texts):
    assert convert(pa.array(texts, pa.string())).equals(pa.nulls(len(texts), pa.binary()))


def test_common_points_are_vectorised():
    spellings = [write for name, write in POINT_SPELLINGS.items() if "height" not in name]
    texts = minified(["sliced off", "odd", *(write(-1.25, 1e-05) for write in spellings), [[1, 2]]])[1:]
    assert points_from_json(texts).to_pylist() == [None, *[wkb("POINT (-1.25 1e-05)")] * len(spellings), None]


@pytest.mark.parametrize("ignore_malformed", [False, True])
def test_common_shapes_are_vectorised(ignore_malformed):
    rings = "((0 0, 9 0, 9 9, 0 0), (5 1, 6 1, 6 2, 5 1))"
    texts = [
        "POINT (1 -2)",
        "LINESTRING (1 2, 3 4)",
        "MULTILINESTRING ((1 2, 3 4), (5 6, 7 8))",
        "MULTIPOINT (1 2, 3 4)",
    ]
    texts += [f"POLYGON {rings}", f"MULTIPOLYGON ({rings}, {rings})"]
    values = ["sliced off", "odd", *texts, *(shapely.from_wkt(text).__geo_interface__ for text in texts)]
    result = shapes_from_json(minified(values)[1:], ignore_malformed=ignore_malformed)
    assert result.to_pylist() == [None, *map(wkb, texts * 2)]


def damage(rng, value):
    """Another JSON value with nearly the same text."""
    text = json.dumps(value, separators=(",", ":"))
    while True:
        number = rng.choice(list(re.finditer(r"-?[\d.]+|\w", text)))
        start, end = (
            number.span() if rng.random() < 0.5 else (at := rng.randrange(len(text)), at + rng.randrange(2))
        )
        try:
            return json.loads(
                text[:start] + rng.choice(["", "-0", "200", "-91", "1e1", " ", ",", "1,1"]) + text[end:]
            )
        except ValueError:
            continue


@pytest.mark.parametrize("ignore_malformed", [False, True])
def test_vectorised_and_scalar_agree(ignore_malformed):
    rng = random.Random(1)
    options = {"ignore_malformed": ignore_malformed}
    for spell, one, many in (
        (spell_point, point_wkb, points_from_json),
        (spell_shape, shape_wkb, lambda texts: shapes_from_json(texts, **options)),
    ):
        written, expected = zip(*(spell(rng) for _ in range(500)), strict=True)
        assert tuple(one(value, **options) for value in written) == expected
        values = [*written, *(damage(rng, value) for value in written * 2)]
        vouched = [
            (value, cell)
            for value, cell in zip(values, many(minified(values)).to_pylist(), strict=True)
            if cell
        ]
        assert len(vouched) > len(values) / 4
        for value, cell in vouched:
            assert one(value, **options) == cell, value


@pytest.mark.parametrize("keys", [("lat", "lon"), ("lon", "lat")])
def test_a_column_of_plain_objects_agrees_with_each_point(keys):
    rng = random.Random(2)
    odd = [0, -0.0, 1e-300, 91, -181, 10**30, "1", "1,", None, True, [1], [1, 2], {"a": 1, keys[1]: 2}]
    for _ in range(300):
        values = [{key: round(rng.uniform(-90, 90), rng.randrange(17)) for key in keys} for _ in range(6)]
        assert points_from_json(minified(values)[1:]).to_pylist() == [*map(point_wkb, values[1:])]
        other = rng.choice([{keys[0]: 1}, {keys[0]: 1, "lot": 2}, dict.fromkeys(keys[::-1], 3), [1, 2]])
        changed = [other, damage(rng, values[0]), values[0] | {rng.choice([*keys, "z"]): rng.choice(odd)}]
        for _ in range(rng.randrange(1, 3)):
            values[rng.randrange(6)] = rng.choice(changed)
        for value, cell in zip(values, points_from_json(minified(values)).to_pylist(), strict=True):
            assert cell is None or cell == point_wkb(value, ignore_malformed=True), value


def index_each(make_index, mapping, values, **search):
    """Each value's hit, or None where the node refused the whole document."""
    index = make_index({"place": {**mapping, "ignore_malformed": True}})
    index.add({row: {"place": value} for row, value in enumerate(values)}, check=False)
    index.refresh()
    hits = index.call("POST", "/_search", {"size": len(values), "stored_fields": ["place"], **search})
    by_row = {int(hit["_id"]): hit for hit in hits["hits"]["hits"]}
    return [by_row.get(row) for row in range(len(values))]


def test_points_duel_with_opensearch(make_index):
    rng = random.Random(2)
    spelled = [spell_point(rng).written for _ in range(300)]
    values = [*(written for written, _ in POINTS), *spelled, *(damage(rng, value) for value in spelled * 2)]
    values += [[[1, 2], "4,3"], [[1, 2], "odd"], [[1, 2], None], [[1, 2], [190, 0]]]

    compared = 0
    # A stored point is the text "lat, lon" of the very doubles that were parsed, before the grid.
    for value, hit in zip(
        values, index_each(make_index, {"type": "geo_point", "store": True}, values), strict=True
    ):
        if hit is None:
            continue
        points = filter(None, points_of(value) or [])
        stored = [tuple(map(float, text.split(",")))[::-1] for text in hit.get("fields", {}).get("place", [])]
        assert [shapely.from_wkb(point).coords[0] for point in points] == stored, value
        compared += 1
    assert compared > 0.8 * len(values)


@pytest.mark.parametrize("coerce", [False, True])
def test_shapes_duel_with_opensearch(make_index, coerce):
    rng = random.Random(3)
    spelled = [spell_shape(rng, coerce=coerce) for _ in range(200)]
    for written, expected in spelled:
        assert shape_wkb(written, coerce=coerce, ignore_malformed=True) == expected
    sound = [written for written, _ in spelled]
    # Where rings cross, whether Lucene can index a polygon is not something that can be foreseen.
    damaged = [damage(rng, value) for value in sound * 3 if "polygon" not in str(value).lower()]
    # The node cuts a line each time it crosses the date line, until it runs out of memory.
    damaged = [value for value in damaged if not re.search(r"\d[eE]\+?\d|(?<![.\d])\d{5}", json.dumps(value))]
    values = [*sound, *(written for written, _ in SHAPES), *damaged]

    hits = index_each(make_index, {"type": "geo_shape", "coerce": coerce}, values)
    assert all(hits[: len(sound)])
    assert sum(hit is not None for hit in hits) > 0.8 * len(values)
    for value, hit in zip(values, hits, strict=True):
        if hit:
            is_malformed = shape_wkb(value, coerce=coerce, ignore_malformed=True) is None
            assert is_malformed == ("_ignored" in hit), value
