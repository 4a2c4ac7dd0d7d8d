"""JSON, geometry and twin names work at any depth."""

from contextlib import closing

import duckdb
import polars as pl
import pyarrow as pa
import pytest

from shardflight.errors import InvalidRequest
from tests.query.world import PATHS, rows
from tests.support.indexes import Indexes


@pytest.mark.parametrize("read", PATHS)
def test_a_json_member_of_an_object_goes_through_sql_and_polars(client3, make_index3, read):
    index = make_index3({}, [{"n": 1, "meta": {"k": "a", "extra": {}}}, {"n": 2, "meta": {"k": "b"}}])
    wanted = [{"meta": {"extra": "{}", "k": "a"}, "n": 1}, {"meta": {"extra": None, "k": "b"}, "n": 2}]
    for sql in ("FROM {} ORDER BY n", "FROM (FROM {}) ORDER BY n", "SELECT DISTINCT * FROM {} ORDER BY n"):
        assert client3.sql(sql.format(f'"{index.name}"'), read=read).to_table().to_pylist() == wanted
    assert client3.scan(index.name, read=read).to_polars().sort("n").collect().to_dicts() == wanted


def keywords(*names):
    return {"properties": {name: {"type": "keyword"} for name in names}}


MAPPING = {
    "n": "long",
    "Status": "keyword",
    "status": "long",
    "hdr": keywords("Host", "host", "via"),
    "hops": {"type": "nested", **keywords("Host", "host", "via")},
    "customer": keywords("city", "name"),
    "req": "flat_object",
    "life": {"properties": {"end": {"type": "date", "format": "epoch_millis"}}},
}
TWINS = {"Host": "UP", "host": "low", "via": "x"}
DOCUMENTS = [
    {
        "n": 1,
        "Status": "ok",
        "status": 200,
        "hdr": TWINS,
        "hops": [TWINS],
        "life": {"end": 2**62},
        "customer": {"city": "Köln", "name": "ann"},
        "req": {"tok": "z", "Tok": "Z", "size": 5.4, "ok": True, "deep": {"er": ["a", "b"]}},
    },
    {"n": 2, "life": {"end": 5}, "req": {"tok": "y", "size": "many", "deep": {"er": "a"}}},
]


@pytest.fixture(scope="module")
def index(node3):
    with closing(Indexes(node3)) as make:
        yield make(MAPPING, DOCUMENTS).name


@pytest.mark.parametrize(
    ("where", "expected"),
    [
        ("req.tok = 'z'", [1]),
        ("req.Tok = 'z' OR req['tok'] IN ('y', 'x')", [2]),
        ("req.tok LIKE 'z%' AND upper(req.tok) = req.Tok || ''", [1]),
        ("req.size > 5 AND req.size <> 5 AND req.ok = true", [1]),
        ("req.deep.er = 'a' AND req.missing IS NULL", [1, 2]),
        ("req.deep.er = 'b' AND req ->> 'tok' = 'z'", [1]),
    ],
)
def test_a_member_of_json_is_compared_by_its_value(client3, index, where, expected):
    scans = [client3.scan(index, columns=["n"], where=where, read=read) for read in PATHS]
    scans.append(client3.sql(f'SELECT n FROM (SELECT n, req FROM "{index}") WHERE {where}'))
    assert [sorted(each.to_table()["n"].to_pylist()) for each in scans] == [expected] * 3


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("SELECT unnest(customer), n FROM {t} WHERE n = 1", {"city": "Köln", "name": "ann", "n": 1}),
        ("SELECT name FROM (SELECT unnest(customer) FROM {t} WHERE n = 1)", {"name": "ann"}),
        (
            "SELECT hdr.host, hdr.Host AS up, Status FROM {t} WHERE n = 1",
            {"host": "low", "up": "UP", "Status": "ok"},
        ),
        (
            "SELECT hdr, hdr.via, hops.via AS vias FROM (SELECT hdr, hops FROM {t} WHERE n = 1)",
            {"hdr": TWINS, "via": "x", "vias": ["x"]},
        ),
        ("WITH x AS (SELECT hdr FROM {t} WHERE n = 1) SELECT hdr.host FROM x", {"host": "low"}),
        ("SELECT unnest(hops) AS hop FROM {t}", {"hop": TWINS}),
    ],
)
def test_objects_are_taken_apart(client3, index, sql, expected):
    assert client3.sql(sql.replace("{t}", f'"{index}"')).to_table().to_pylist() == [expected]


@pytest.mark.parametrize(
    "sql",
    [
        "WITH x AS (SELECT hdr FROM {t} UNION ALL SELECT hdr FROM {t}) SELECT hdr.host FROM x",
        "SELECT hdr['host'] FROM {t}",
        "SELECT struct_extract_at(hdr, 2) FROM {t}",
        "SELECT hdr.* FROM {t}",
        "SELECT unnest(hdr) FROM {t}",
        "SELECT to_json(hdr) FROM {t}",
        "SELECT hops[1].host FROM {t}",
        "SELECT list_transform(hops, lambda h: h.host) FROM {t}",
        "SELECT list_reduce(hops, lambda a, b: a).host FROM {t}",
        "SELECT h.host FROM {t}, unnest(hops) AS u(h)",
        "SELECT unnest(hops, recursive := true) FROM {t}",
        "SELECT * FROM (FROM {t})",
    ],
)
def test_a_twin_is_never_given_the_values_of_the_other(client3, index, sql):
    with pytest.raises(InvalidRequest, match=r"'(\w+\.Host' and '\w+\.host|Status' and 'status)'"):
        client3.sql(sql.replace("{t}", f'"{index}"')).to_table()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT year(life.end) FROM {t}",
        "SELECT max(life.end) FROM {t}",
        "SELECT median(life.end) FROM {t}",
        "SELECT n FROM {t} WHERE year(life.end) > 0",
        "SELECT life FROM {t} UNION ALL SELECT life FROM {t}",
    ],
)
def test_a_date_beyond_duckdb_names_its_field(client3, index, sql):
    with pytest.raises(InvalidRequest, match=r"'life\.end' holds a date beyond"):
        client3.sql(sql.replace("{t}", f'"{index}"')).to_table()


def test_a_date_beyond_duckdb_is_selected_or_left_out(client3, index):
    plain = client3.sql(f'SELECT life.end FROM "{index}" ORDER BY 1').to_table()
    assert plain["end"].cast("int64").to_pylist() == [5, 2**62]
    near = client3.sql(f"SELECT year(life.end) FROM \"{index}\" WHERE life.end < '9999-01-01'")
    assert rows(near.to_table()) == [(1970,)]


def test_duckdb_in_the_client_is_refused_what_it_would_get_wrong(client3, index):
    dataset = client3.scan(index).to_dataset()
    assert duckdb.sql("SELECT customer.name FROM dataset WHERE n = 1").fetchall() == [("ann",)]
    for item, named in [
        ("hdr.host", "'hdr.Host' and 'hdr.host'"),
        ("status", "'Status' and 'status'"),
        ("count(life)", "'life.end' holds a date beyond"),
    ]:
        with pytest.raises(duckdb.Error, match=named):
            duckdb.sql(f"SELECT {item} FROM dataset").fetchall()
    assert dataset.to_table(["status", "hdr"]).to_pylist()[0] == {"status": 200, "hdr": TWINS}


def test_polars_joins_lone_null_rows_of_shapes_and_json_at_any_depth(client3, make_index3):
    inner = {"properties": {"at": {"type": "geo_point"}, "more": {"type": "flat_object"}}}
    mapping = {"points": "geo_point", "one": inner, "many": {"type": "nested", **inner}}
    member = {"at": [1, 2], "more": {"a": "b"}}
    full = {"points": [[1, 2], [3, 4]], "one": member, "many": [member]}
    index = make_index3(mapping, [{}, {}, full, full])
    scan = client3.scan(index.name, sort="_seq_no")
    table = scan.to_table()
    frames = [scan.to_polars().slice(at, length) for at, length in ((0, 1), (1, 1), (2, 2))]
    assert pl.concat(frames).collect().to_dicts() == table.to_pylist()


def test_duckdb_is_refused_the_same_as_a_stream(client3, index):
    assert pa.table(client3.scan(index, columns=["hdr", "life"], where="n = 1"))["hdr"].to_pylist() == [TWINS]
    for column, named in [("hdr", r"'hdr\.Host' and 'hdr\.host'"), ("life", r"'life\.end' holds a date")]:
        with duckdb.connect() as database, pytest.raises((duckdb.Error, InvalidRequest), match=named):
            database.from_arrow(client3.scan(index, columns=[column])).fetchall()
