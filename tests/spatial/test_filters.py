"""The request's `spatial`: its answers, its cost, and what it refuses."""

import json
import subprocess
import sys

import geopandas
import numpy as np
import pytest
import shapely

import shardflight
from shardflight import InvalidRequest
from tests.spatial.relate import wrong_answers
from tests.spatial.shapes import (
    IN_A_CELL,
    ON_GRID,
    RELATIONS,
    Answers,
    filtered,
    geojson,
    index_of,
    joined,
    lattice_points,
    lattice_shapes,
    rows,
)

READS = ["local", "rest"]
SQUARE = "POLYGON ((0 0, 4 0, 4 4, 0 4, 0 0))"


def index_with(make, kind, values, **options):
    return make({"n": "integer", "g": kind}, [{"n": n, "g": g} for n, g in enumerate(values)], **options)


@pytest.mark.parametrize("read", READS)
@pytest.mark.parametrize("side", ["points", "shapes"])
def test_every_relation_agrees_with_the_matrix(sf, world, side, read):
    for number, relation in enumerate(RELATIONS):
        expected = world.answers(side, "others")[relation]
        busiest = np.bincount([0, *(j for _, j in expected)]).argmax()
        for j in (busiest, number + 12 * (read == "rest")):
            found = filtered(sf, world.indexes[side], relation, world.lists["others"][j], read=read)
            assert found == [i for i, other in expected if other == j], (relation, j)


def test_points_that_share_a_cell_of_the_grid_are_told_apart(server, make_index):
    points, shapes = lattice_points(IN_A_CELL, 4), lattice_shapes(6, 2, IN_A_CELL, 4, ["polygon", "line"])
    index, answers = index_of(make_index, "geo_point", points), Answers(points, shapes)
    with shardflight.connect(server.uri) as client:
        for read in READS:
            for relation in ("st_within", "st_touches", "disjoint"):
                for j, shape in enumerate(shapes):
                    expected = [i for i, other in answers[relation] if other == j]
                    assert filtered(client, index, relation, shape, read=read) == expected


def test_shapes_that_the_grid_would_change(sf, make):
    a, (b,) = lattice_shapes(7, 30, IN_A_CELL, 3), lattice_shapes(8, 1, IN_A_CELL, 3, ["box"])
    text = [shapely.to_wkt(each, rounding_precision=30) for each in (*a, b)]
    cases = [{"a": text[n], "b": text[-1], "matrix": each.relate(b)} for n, each in enumerate(a)]
    assert list(wrong_answers(sf, make, cases)) == []


@pytest.mark.parametrize("read", READS)
def test_cost_follows_the_matches_and_source_is_opened_only_near_an_edge(sf, server3, make_index3, read):
    places = np.random.default_rng(3).uniform(0, 40, (3000, 2)).tolist()
    index = index_with(make_index3, "geo_point", [*places, [2.3, 4], [2.3, 4.00000001]])
    inside = [n for n, (x, y) in enumerate(places) if x < 4 and y < 4] + [3000]

    def cost(relation, expected):
        names = ["shardflight_spatial_candidates_total", "shardflight_spatial_fetches_total"]
        before = [*map(server3.metric, names)]
        assert filtered(sf, index, relation, SQUARE, read=read) == expected
        return [server3.metric(name) - was for name, was in zip(names, before, strict=True)]

    assert cost("intersects", inside) == [len(inside) + 1, 2]
    assert cost("disjoint", sorted(set(range(3002)) - set(inside))) == [len(inside) + 1, 2]


@pytest.mark.parametrize("read", READS)
def test_null_empty_lists_collections_envelopes_and_holes(server, make_index, read):
    ring = [[-1, -1], [5, -1], [5, 5], [-1, 5], [-1, -1]]
    values = [
        None,
        [],
        "GEOMETRYCOLLECTION EMPTY",
        ["POINT (1 1)", "POINT (9 9)"],
        ["POLYGON ((0 0, 2 0, 2 4, 0 4, 0 0))", "POLYGON ((2 0, 4 0, 4 4, 2 4, 2 0))"],
        "GEOMETRYCOLLECTION (POINT (1 1), LINESTRING (1 2, 3 2))",
        {"type": "envelope", "coordinates": [[0, 4], [4, 0]]},
        {"type": "Polygon", "coordinates": [ring, [[0, 0], [0, 4], [4, 4], [4, 0], [0, 0]]]},
        "POINT (9 9)",
    ]
    # With doc values, OpenSearch takes neither a list of shapes nor an empty one.
    index = index_with(make_index, {"type": "geo_shape", "doc_values": False}, values)
    with shardflight.connect(server.uri) as client:
        for relation, geometry, expected in [
            ("intersects", SQUARE, [3, 4, 5, 6, 7]),
            ("disjoint", SQUARE, [2, 8]),
            ("equals", SQUARE, [4, 6]),
            ("st_within", SQUARE, [4, 5, 6]),
            ("st_touches", SQUARE, [7]),
            ("st_crosses", SQUARE, [3]),
            ("st_contains", "POINT (2 1)", [4, 6]),
            ("intersects", "POINT EMPTY", []),
            ("covers", "POINT EMPTY", []),
            ("disjoint", "POINT EMPTY", [2, 3, 4, 5, 6, 7, 8]),
            ("equals", "POLYGON EMPTY", [2]),
        ]:
            assert filtered(client, index, relation, geometry, read=read) == expected, (relation, geometry)
        assert joined(client, index, "equals", index, read=read, where="n < 5") == [
            (2, 2),
            (3, 3),
            (4, 4),
            (4, 6),
        ]


@pytest.mark.parametrize("read", READS)
def test_the_plane_ends_at_the_antimeridian(sf, make_index3, read):
    values = [
        "POLYGON ((170 0, -170 0, -170 10, 170 10, 170 0))",  # which OpenSearch takes to cross it
        "POLYGON ((-170 0, 170 0, 170 10, -170 10, -170 0))",
        "BBOX (170, -170, 10, 0)",
        "LINESTRING (170 5, -170 5)",
        "POLYGON ((170 0, 190 0, 190 10, 170 10, 170 0))",
    ]
    shapes = index_with(make_index3, "geo_shape", values)
    assert filtered(sf, shapes, "covers", "POINT (0 5)", read=read) == [0, 1, 3]
    assert filtered(sf, shapes, "disjoint", "POINT (0 5)", read=read) == [2, 4]
    assert filtered(sf, shapes, "intersects", "POINT (175 5)", read=read) == [2, 4]
    assert filtered(sf, shapes, "intersects", "POINT (-175 5)", read=read) == [2]
    points = index_with(make_index3, "geo_point", [[180, 5], [-180, 5], [0, 5], [180, 90], [-180, -90]])
    assert filtered(sf, points, "intersects", "BBOX (170, -170, 10, 0)", read=read) == [0, 1]
    assert filtered(sf, points, "equals", "POINT (180 5)", read=read) == [0]
    assert filtered(sf, points, "st_touches", "BBOX (-180, 180, 90, -90)", read=read) == [0, 1, 3, 4]
    assert joined(sf, points, "st_within", shapes, read=read) == [(0, 4), (2, 0), (2, 1), (2, 3)]


@pytest.mark.parametrize("read", READS)
def test_a_shape_that_passes_a_pole_is_found_where_it_was_written(sf, make_index3, read):
    values = [
        "LINESTRING (10 70, 10 95)",
        "POLYGON ((0 70, 20 70, 20 95, 0 95, 0 70))",
        "POLYGON ((0 -70, 10 -93, 20 -70, 0 -70))",
        "LINESTRING (10 -70, 10 -90.000001)",
    ]
    shapes = index_with(make_index3, "geo_shape", values)
    assert filtered(sf, shapes, "intersects", "POINT (10 88)", read=read) == [0, 1]
    assert filtered(sf, shapes, "disjoint", "POINT (10 -89)", read=read) == [0, 1]
    points = index_with(make_index3, "geo_point", [[10, 88], [10, -89], [-170, 88]])
    assert joined(sf, shapes, "covers", points, read=read) == [(0, 0), (1, 0), (2, 1), (3, 1)]


def test_shapes_that_are_folded_far_back_are_found(server, make_index):
    draw = np.random.default_rng(5)
    shapes = [shapely.from_wkt("LINESTRING (10 80, 10 110)"), shapely.box(0, 80, 20, 110)]
    while len(shapes) < 150:
        x = draw.uniform(-120, 120) + draw.uniform(-1, 1, 3) * draw.choice([2, 59])
        corners = np.column_stack([x, draw.uniform(-1, 1, 3) * draw.choice([130, 400])])
        shapes.append(shapely.Polygon(corners) if len(shapes) % 2 else shapely.LineString(corners[:2]))
    index = index_of(make_index, "geo_shape", shapes)
    on_globe = shapely.intersection(shapes[2:14], shapely.box(-180, -84, 180, 84))
    centres = shapely.point_on_surface(on_globe[~shapely.is_empty(on_globe)])
    boxes = [shapely.box(9, 82, 11, 84), *shapely.envelope(shapely.buffer(centres, 0.5))]
    expected = [(i, j) for i, a in enumerate(boxes) for j, b in enumerate(shapes) if a.intersects(b)]
    assert {(0, 0), (0, 1)} <= set(expected)
    with shardflight.connect(server.uri) as client:
        for number, box in enumerate(boxes):
            meeting = [j for i, j in expected if i == number]
            assert filtered(client, index, "intersects", box, read=READS[number % 2]) == meeting
        one = index_of(make_index, "geo_shape", boxes[:1])
        apart = [j for j in range(len(shapes)) if (0, j) not in expected]
        for read in READS:
            assert filtered(client, index, "disjoint", boxes[0], read=read) == apart
            pairs = joined(client, index, "intersects", one, read=read)
            assert pairs == [(j, i) for i, j in expected if i == 0]


def test_a_shape_far_beyond_a_pole_is_not_written(sf, make_index3):
    index = index_with(make_index3, "geo_shape", [])
    frame = geopandas.GeoDataFrame({"n": [1], "g": [shapely.box(10, 70, 20, 100)]}, geometry="g")
    with pytest.raises(shardflight.errors.ShardflightError, match="latitude far beyond 90"):
        sf.write(index.name, frame)


@pytest.mark.parametrize(
    "options",
    [{"null_value": [1, 1]}, {"index": False}, {"doc_values": False}, {"ignore_malformed": True}],
    ids=lambda options: next(iter(options)),
)
def test_mappings_whose_index_differs_from_the_documents(sf, make_index3, options):
    values = [[1, 1], [9, 9], None, [0.1, 4]] + ["nonsense!"] * ("ignore_malformed" in options)
    index = index_with(make_index3, {"type": "geo_point", **options}, values)
    for read in READS:
        assert filtered(sf, index, "intersects", SQUARE, read=read) == [0, 3]
        assert filtered(sf, index, "disjoint", SQUARE, read=read) == [1]
        assert filtered(sf, index, "disjoint", "POINT (50 50)", read=read) == [0, 1, 3]


def test_a_field_that_was_mapped_late_nested_aliased_or_mapped_in_some_indexes(sf, make_index3):
    late = make_index3({"n": "integer"}, [{"n": 0, "g": [1, 1]}], mappings={"dynamic": False})
    late.call("PUT", "/_mapping", {"properties": {"g": {"type": "geo_point"}}})
    shapes = make_index3({"n": "integer", "g": "geo_shape"}, [{"n": 1, "g": SQUARE}])
    bare = make_index3({"n": "integer"}, [{"n": 2}])
    stops = {"type": "nested", "properties": {"at": {"type": "geo_point"}}}
    trips = make_index3(
        {"n": "integer", "stops": stops, "home": "geo_point", "g": {"type": "alias", "path": "home"}},
        [
            {"n": 3, "home": [1, 1], "stops": [{"at": [1, 1]}, {"at": [9, 9]}]},
            {"n": 4, "stops": [{"at": [9, 9]}]},
        ],
    )
    everything = make_index3.adopt(",".join(each.name for each in (late, shapes, bare, trips)))
    for read in READS:
        assert filtered(sf, everything, "covered_by", SQUARE, read=read) == [0, 1, 3]
        assert filtered(sf, everything, "disjoint", "POINT (50 50)", read=read) == [0, 1, 3]
        for relation, expected in (("intersects", 3), ("disjoint", 4)):
            spatial = {"field": "stops.at", "relation": relation, "geometry": SQUARE}
            assert rows(sf.scan(trips.name, columns="n", spatial=spatial, read=read)) == [(expected,)]


def test_it_works_with_the_other_keys(sf, world):
    shape = shapely.box(-0.25, 50.5, 0, 50.75)
    inside = [n for n, point in enumerate(world.lists["points"]) if shape.intersects(point)]
    spatial = {"field": "g", "relation": "intersects", "geometry": shape}

    def scan(**options):
        return sf.scan(world.points.name, spatial=spatial, **options)

    assert rows(scan(columns="n", where="n % 2 = 0 OR n = 1")) == [
        (n,) for n in inside if n % 2 == 0 or n == 1
    ]
    assert scan(sort="n:desc", limit=3).to_table()["n"].to_pylist() == inside[:-4:-1]
    assert scan(columns=[], partitions=6).to_table().num_rows == len(inside)
    assert rows(scan(columns=["n", "_score"], read="rest")) == [(n, 1.0) for n in inside]
    assert rows(scan(columns=["n", "g"])) == [(n, world.lists["points"][n].wkb) for n in inside]
    assert scan().to_polars().filter(n=inside[1]).select("n").collect().rows() == [(inside[1],)]
    assert [each["verdict"] for each in scan().explain()["filters"]] == ["inexact"]
    on_grid = rows(sf.scan(world.points.name, columns=["n", "g"], values="indexed"))
    moved = [(n,) for n, wkb in on_grid if wkb and shape.intersects(shapely.from_wkb(wkb))]
    assert rows(scan(columns="n", values="indexed")) == moved != rows(scan(columns="n", values="source"))


@pytest.mark.parametrize("relation", ["within", "contains"])
def test_the_legacy_names_agree_with_opensearch_on_its_grid(sf, make_index3, relation):
    kinds = ["box", "polygon", "holed", "point"]
    shapes = lattice_shapes(9, 60, ON_GRID, 4, [*kinds, "line"])
    # OpenSearch refuses to look within a line.
    others = lattice_shapes(10, 30, ON_GRID, 4, kinds if relation == "within" else [*kinds, "line"])
    index, queries = (index_of(make_index3, "geo_shape", each) for each in (shapes, others))
    index.refresh()
    theirs = set()
    for j, other in enumerate(others):
        query = {"geo_shape": {"g": {"shape": geojson(other), "relation": relation}}}
        hits = index.call("POST", "/_search", {"query": query, "size": 100})["hits"]["hits"]
        theirs |= {(hit["_source"]["n"], j) for hit in hits}
    ours = set(joined(sf, index, relation, queries))
    # The two kinds of pair that Lucene loses, against its own definition. docs/spatial.md names them.
    if relation == "within":
        lost = {(i, j) for i, j in ours if shapes[i].intersects(shapely.get_interior_ring(others[j], 0))}
    else:
        lost = {(i, j) for i, j in ours if shapes[i].geom_type == others[j].geom_type == "LineString"}
    assert theirs == ours - lost
    assert len(theirs) > 100


@pytest.fixture(scope="module")
def square(make):
    return index_with(make, "geo_shape", [SQUARE, "POINT (1 1)"])


@pytest.mark.parametrize(
    "geometry",
    [
        " polygon((0 0,4 0,4 4,0 4,0 0))\n",
        f"SRID=4326;{SQUARE}",
        "POLYGON Z ((0 0 1, 4 0 1, 4 4 1, 0 4 1, 0 0 1))",
        "bbox(0, 4, 4, 0)",
        {"type": "envelope", "coordinates": [[0, 4], [4, 0]]},
        {**geojson(shapely.box(0, 0, 4, 4)), "type": "polygon"},
        json.dumps({"type": "Feature", "geometry": geojson(shapely.box(0, 0, 4, 4))}),
        geopandas.GeoDataFrame(geometry=[shapely.box(0, 0, 2, 4), shapely.box(2, 0, 4, 4)], crs=4326),
        geopandas.GeoSeries([None, shapely.box(0, 0, 4, 4)]),
        shapely.set_srid(shapely.box(0, 0, 4, 4), 4326),
    ],
    ids=range(10),
)
def test_spellings_of_a_geometry(sf, square, geometry):
    assert filtered(sf, square, "equals", geometry) == [0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"geometry": "POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))"}, r"invalid: Self-intersection\[1 1\]"),
        ({"geometry": "POLYGON ((0 0, 2 2, 2 0, 0 2))"}, "closed"),
        ({"geometry": "POINT (1 1) and more"}, "not valid WKT"),
        ({"geometry": "POINT (nan 1)"}, "invalid"),
        ({"geometry": "CIRCULARSTRING (0 0, 1 1, 2 0)"}, "not valid WKT"),
        ({"geometry": {"type": "Polygon"}}, "not valid WKT or GeoJSON"),
        ({"geometry": "BBOX (0, 4, 0, 4)"}, "west, east, north, south"),
        ({"geometry": "POINT (40 -120)"}, "longitude first.*to_crs"),
        ({"geometry": "SRID=3857;POINT (1 1)"}, "EPSG:3857.*to_crs"),
        ({"geometry": geopandas.GeoSeries([shapely.Point(1, 1)], crs=4269)}, "EPSG:4269.*to_crs"),
        ({"geometry": shapely.set_srid(shapely.Point(1, 1), 4269)}, "EPSG:4269.*to_crs"),
        ({"geometry": "GEOMETRYCOLLECTION (" * 50_000}, "nested deeper"),
        ({"relation": "touches"}, "'st_touches'"),
        ({"field": "n"}, "integer, not a geo_point.*--create.*ST_Point.*'g'"),
        ({"field": "gg"}, "no column 'gg'.*'g'"),
    ],
    ids=range(15),
)
def test_refusals(sf, square, change, message):
    with pytest.raises(InvalidRequest, match=message):
        sf.scan(square.name, spatial={"field": "g", "geometry": SQUARE, **change}).to_table()


def test_a_ring_is_a_line_and_a_series_is_a_table(sf, square):
    box = shapely.box(0, 0, 4, 4)
    assert filtered(sf, square, "st_touches", box.exterior) == [0]
    pairs = sf.scan(square.name, columns="n").spatial_join(geopandas.GeoSeries([box]), "equals")
    assert rows(pairs) == [(0, box.wkb)]


def test_the_command_filters_and_joins(server3, square, tmp_path):
    (tmp_path / "area.geojson").write_text(json.dumps(geojson(shapely.box(0, 0, 2, 2))), encoding="utf-8-sig")
    join = json.dumps({"index": square.name, "on": ["g", "g"], "columns": ["n"]})
    options = ["--uri", server3.uri, "--no-id", "-c", "n", "--spatial", "g", "ST_Within", "@area.geojson"]
    command = [
        sys.executable,
        "-m",
        "shardflight",
        "export",
        square.name,
        "out.csv",
        *options,
        "--join",
        join,
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert sorted((tmp_path / "out.csv").read_text().replace('"', "").split()) == ["1,0", "1,1", "n,n_right"]
