"""The ST_ functions, and spatial joins in SQL."""

import duckdb
import pyarrow as pa
import pytest
import shapely

from shardflight import InvalidRequest
from tests.spatial.shapes import FUNCTIONS, RELATIONS, rows


@pytest.fixture
def sql(sf, world):
    names = {name: f'"{index.name}"' for name, index in world.indexes.items()}
    return lambda text, **options: sf.sql(text.format(**names), **options)


@pytest.mark.parametrize("relation", RELATIONS)
def test_a_relation_means_the_same_in_every_place(sql, world, relation):
    function, pairs = FUNCTIONS[relation], world.answers("shapes", "others")[relation]
    assert rows(sql(f"SELECT a.n, b.n FROM {{shapes}} a JOIN {{others}} b ON {function}(a.g, b.g)")) == pairs
    assert rows(sql(f"SELECT a.n, b.n FROM {{others}} b, {{shapes}} a WHERE {function}(a.g, b.g)")) == pairs
    i, j = pairs[0]
    constant = f"ST_GeomFromWKB(from_hex('{world.lists['others'][j].wkb_hex}'))"
    true = [(own,) for own, other in pairs if other == j]
    assert rows(sql(f"SELECT n FROM {{shapes}} WHERE {function}(g, {constant}) OR n < 0")) == true
    listed = rows(sql(f"SELECT n, {function}(g, {constant}) FROM {{shapes}}"))
    assert listed == [*((own, (own,) in true) for own in range(50)), (50, None)]
    false = [(own,) for own in range(50) if (own,) not in true]
    assert rows(sql(f"SELECT n FROM {{shapes}} WHERE NOT {function}(g, {constant})")) == false
    constant = f"ST_GeomFromWKB(from_hex('{world.lists['shapes'][i].wkb_hex}'))"
    true = [(other,) for own, other in pairs if own == i]
    assert rows(sql(f"SELECT n FROM {{others}} WHERE {function}({constant}, g)")) == true


# In the peer, `{on}` looks the pair up in a list of the right answers.
@pytest.mark.parametrize(
    "statement",
    [
        "SELECT b.n, count(*) FROM {points} a JOIN {others} b ON {on} GROUP BY 1 HAVING min(a.n) > 2",
        "SELECT count(*) FROM {points} a JOIN {others} b ON {on}",
        "SELECT b.n, count(a.n) FROM {others} b LEFT JOIN {points} a ON {on} AND a.n > 20 GROUP BY b.n",
        "SELECT a.n, b.n FROM {points} a JOIN {others} b ON {on} AND a.n < b.n WHERE a.n > 3 AND b.n <> 9",
        "SELECT a.n - b.n FROM {points} a JOIN {others} b ON {on} ORDER BY a.n DESC, b.n LIMIT 9 OFFSET 2",
        "SELECT a.n FROM {points} a LEFT JOIN {others} b ON {on} AND b.n < 9 WHERE b.n IS NULL",
        "SELECT median(a.n), count(DISTINCT b.n) FROM {points} a JOIN {others} b ON {on}",
        "SELECT a.n, b.n FROM {points} a LEFT JOIN {others} b ON {on} AND a.n < b.n WHERE a.n < 40",
        "SELECT a.n, rank() OVER (PARTITION BY a.n ORDER BY b.n) FROM {points} a JOIN {others} b ON {on}",
        "WITH t AS (SELECT a.n FROM {points} a JOIN {others} b ON {on}) SELECT sum(n) FROM t",
        "SELECT a.n, b.n, c.n FROM {points} a JOIN {others} b ON {on} JOIN {shapes} c ON c.n = a.n + b.n",
        "SELECT * EXCLUDE (a.g, b.g) FROM {points} a, {others} b WHERE {on} AND a.n IN (SELECT 3)",
    ],
    ids=range(12),
)
def test_statements_over_a_join_use_the_index_and_agree_with_duckdb(sql, world, statement):
    scan = sql(statement.replace("{on}", "ST_Touches(a.g, b.g)"))
    assert "BKD" in scan.explain()["steps"][0]
    pairs = world.answers("points", "others")["st_touches"]
    with duckdb.connect() as peer:
        for name, shapes in world.lists.items():
            peer.register(name, pa.table({"g": [0] * len(shapes), "n": range(len(shapes))}))
        on = f"list_contains({[i * 1000 + j for i, j in pairs]}, a.n * 1000 + b.n)"
        expected = peer.sql(statement.format(on=on, **{name: name for name in world.lists})).to_arrow_table()
    assert rows(scan) == rows(expected) != []


def test_chains_subqueries_and_stars(sql, world):
    first, second = (
        world.answers("points", "others")["st_within"],
        world.answers("shapes", "others")["equals"],
    )
    chain = "FROM {points} a JOIN {others} b ON ST_Within(a.g, b.g) JOIN {shapes} c ON ST_Equals(c.g, b.g)"
    expected = sorted((i, j, k) for i, j in first for k, other in second if other == j)
    assert rows(sql(f"SELECT a.n, b.n, c.n {chain}")) == expected != []
    assert rows(sql("SELECT a.n, b.n FROM {points} a JOIN (FROM {others}) b ON ST_Within(a.g, b.g)")) == first
    stars = sql("SELECT b.*, a.n AS m FROM {points} a JOIN {others} b ON ST_Within(a.g, b.g)").to_table()
    assert stars.column_names == ["g", "n", "m"]
    assert rows(stars.select([2, 1])) == first
    counting = sql("SELECT count(*) FROM {others} b JOIN {points} a ON ST_Contains(b.g, a.g)").explain()
    assert counting["steps"][0].startswith(f"Each shard of '{world.points.name}'")
    assert "Each shard aggregates" in counting["steps"][1]


def test_writers_give_the_shapes_that_were_read(sql):
    table = sql("SELECT g, ST_AsBinary(g), ST_AsText(g), ST_AsGeoJSON(g) FROM {others}").to_table()
    readers = (shapely.from_wkb, shapely.from_wkb, shapely.from_wkt, shapely.from_geojson)
    shapes, *written = (read(each.to_pylist()).tolist() for read, each in zip(readers, table, strict=True))
    assert len({each.geom_type for each in shapes if each}) > 1
    assert written == [shapes] * 3


def test_constructors_accessors_and_the_crs(sql, world):
    table = sql(
        """SELECT ST_X(g), ST_Y(g), ST_MakePoint(1, 2), ST_SetSRID(ST_Point(1, 2), 4326),
        ST_GeomFromText('POINT (1 2)', 4326), ST_GeomFromGeoJSON('{{"type":"Point","coordinates":[1,2]}}'),
        'POINT (1 2)'::GEOMETRY, ST_AsText(ST_MakeEnvelope(0, 1, 2, 3, 4326)) FROM {points} WHERE n = 1"""
    ).to_table()
    ((x, y, *made, box),) = rows(table)
    assert (x, y) == world.lists["points"][1].coords[0]
    assert made == [shapely.Point(1, 2).wkb] * 5
    assert shapely.from_wkt(box).equals(shapely.box(0, 1, 2, 3))
    own = sql("SELECT g FROM {points}").schema.field(0).metadata
    assert [table.field(number).metadata for number in range(2, 7)] == [own] * 5
    assert sql("SELECT DISTINCT g FROM {points}").to_table().field(0).metadata == own
    nulls = "SELECT ST_X(g), ST_Disjoint(g, 'POINT (1 1)'), ST_Distance(g, g) FROM {points} WHERE g IS NULL"
    assert rows(sql(nulls)) == [(None, None, None)]


def test_distances_are_metres_on_the_spheroid_and_use_the_index(sf, make_index3):
    places = [[179.9, 0], [-179.9, 0], [179, 0], [0, 89.9], [180, 89.9], [0, 0]]
    index = make_index3({"n": "integer", "g": "geo_point"}, [{"n": n, "g": g} for n, g in enumerate(places)])
    # A degree of the equator, and the meridian's quadrant, of WGS 84.
    lengths = "SELECT ST_Distance(ST_Point(0, 0), ST_Point(1, 0)), ST_Distance('POINT (0 0)', 'POINT (0 90)')"
    assert rows(sf.sql(lengths)) == [pytest.approx((111_319.491, 10_001_965.729), abs=0.001)]
    for where, expected in [
        ("ST_DWithin(g, ST_Point(179.9, 0), 22264)", [0, 1]),
        ("ST_DWithin(g, ST_Point(179.9, 0), 22263)", [0]),
        ("ST_Distance(ST_Point(0, 89.9), g) < 23000", [3, 4]),
        ("23000 >= ST_Distance(g, ST_MakePoint(0, 89.9))", [3, 4]),
    ]:
        scan = sf.scan(index.name, columns="n", where=where)
        assert rows(scan) == [(n,) for n in expected]
        assert scan.explain()["filters"][0]["verdict"] == "inexact"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("SELECT n FROM {points} WHERE ST_Within(g, 'POLYGON ((0 0, 2 2, 2 0, 0 2, 0 0))')", "Self-inter"),
        ("SELECT n FROM {points} WHERE ST_Within(g, ST_GeomFromText('POINT (1 1)', 3857))", "3857.*to_crs"),
        ("SELECT n FROM {points} WHERE ST_Within(g, ST_SetCRS('POINT (1 1)', 'EPSG:3857'))", "3857.*to_crs"),
        ("SELECT n FROM {points} WHERE ST_Within(g, ST_MakeEnvelope(0, 0, 5e5, 4e6))", "to_crs"),
        ("SELECT ST_Distance(g, g) FROM {shapes}", "^ST_Distance or ST_DWithin takes one point.*points.$"),
        ("SELECT n FROM {points} a JOIN {others} b ON ST_Within(a.g, b.g)", "Both tables.*write a.n"),
        ("SELECT b.m FROM {points} a JOIN {others} b ON ST_Within(a.g, b.g)", "no column 'm'"),
        ("SELECT 1 FROM {points} a, {others} b WHERE ST_Within(a.g, b.g) AND query_string('1')", "one index"),
        ("SELECT ST_Buffer(g, 1) FROM {points}", "st_buffer.*apply it to the result"),
        ("SELECT count(*) FROM {points} a JOIN {others} r ON ST_Within(a.g, r.geom)", "no column 'geom'"),
        ("SELECT ST_X(geom), rank() OVER () FROM {points}", "no column 'geom'"),
        ("SELECT ST_X(s.h), ST_X(s.geom) FROM (SELECT g AS h FROM {points}) s", "no column 'geom'"),
        ("SELECT n FROM {points} WHERE ST_Within(n, 'POINT (1 1)')", r"geo_point.*ST_Point\(lon, lat\)"),
    ],
    ids=range(13),
)
def test_refusals(sql, text, message):
    with pytest.raises(InvalidRequest, match=message):
        sql(text).to_table()
