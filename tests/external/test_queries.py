"""Requests and SQL on collections, against DuckDB on the same files."""

import datetime
import json
import math
import random

import duckdb
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from shardflight import InvalidRequest

WORDS = ["plain", "with, comma", 'say "hi"', "two\nlines", "Zürich", "zebra", None]
READERS = {"parquet": "read_parquet", "csv": "read_csv", "ndjson": "read_json"}


def month_of_rows(draw, first):
    count = draw.randint(150, 400)
    start = datetime.datetime(2020, 1, 1)
    return pa.table(
        {
            "id": range(first, first + count),
            "stars": [draw.choice([1, 2, 3, 4, 5, None]) for _ in range(count)],
            "price": [draw.randint(1, 4000) / 8 + 0.0625 for _ in range(count)],
            "text": draw.choices(WORDS, k=count),
            "ok": [draw.random() < 0.5 for _ in range(count)],
            "day": [(start + datetime.timedelta(days=first // 100 + i // 50)).date() for i in range(count)],
            "at": [start + datetime.timedelta(seconds=first + i) for i in range(count)],
        }
    )


def write_months(files, file_format):
    draw = random.Random(1)
    for number, (year, month) in enumerate((y, m) for y in (2019, 2020) for m in ("Jan", "Feb", "Mar")):
        rows = month_of_rows(draw, number * 1000)
        path = files.path(f"year={year}/month={month}/part.{file_format}")
        if file_format == "parquet":
            pq.write_table(rows, path, row_group_size=64)
        elif file_format == "csv":
            pyarrow.csv.write_csv(rows, path)
        else:
            path.write_text("".join(json.dumps(row, default=str) + "\n" for row in rows.to_pylist()))
    peer = duckdb.connect(config={"threads": 1})
    peer.execute(f"CREATE TABLE t AS FROM {READERS[file_format]}('{files.folder}/*/*/*')")
    return files.define(file_format), peer


def condition(draw, depth=0):
    if depth < 2 and draw.random() < 0.5:
        joined = f" {draw.choice(['AND', 'OR'])} ".join(condition(draw, depth + 1) for _ in range(2))
        return f"{draw.choice(['', '', 'NOT '])}({joined})"
    sign, number = (
        draw.choice(["=", "<", "<=", ">", ">=", "<>"]),
        draw.randint(0, 5) * 1000 + draw.choice([0, 63, 64]),
    )
    return draw.choice(
        [
            f"id {sign} {number}",
            f"{number}.5 {sign} id",
            f"id BETWEEN {number} AND {number + 64}",
            f"id IN ({number}, 127, 2128)",
            f"year {sign} 2020",
            f"month {sign} 'Jan'",
            "year + id > 4000",
            f"stars IS {draw.choice(['', 'NOT '])}NULL",
            f"price {sign} 490",
            f"text {sign} 'zebra'",
            f"day {sign} '2020-01-12'",
            f"\"at\" {sign} TIMESTAMP '2020-01-01 00:17:43'",
            "ok",
        ]
    )


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


@pytest.mark.parametrize("file_format", READERS)
def test_requests_and_sql_equal_duckdb(files, file_format):
    name, peer = write_months(files, file_format)
    draw = random.Random(2)

    def expected(sql):
        return peer.sql(sql).to_arrow_table().to_pylist()

    assert by_id(files.rows(name, partitions=7)) == expected("FROM t ORDER BY id")
    for _ in range(30 if file_format == "parquet" else 6):
        where = condition(draw)
        found = files.rows(name, where=where, columns=["id", "month"], partitions=draw.randint(1, 3))
        assert by_id(found) == expected(f"SELECT id, month FROM t WHERE {where} ORDER BY id"), where
    for sql in (
        "SELECT count(*) FROM {}",
        "SELECT count(*) FROM {} WHERE year = 2020 AND stars > 3",
        "SELECT count(*) FROM {} WHERE year = 1999",
        "SELECT year, text, avg(price), count(DISTINCT stars) FROM {} GROUP BY ALL ORDER BY ALL",
        "SELECT id, price * 2 AS twice FROM {} ORDER BY price DESC, id LIMIT 9 OFFSET 2",
        "SELECT id, day FROM {} ORDER BY day DESC, id",
        "SELECT (SELECT count(*) FROM {0}) AS n, count(*) FROM {0} a JOIN {0} b ON a.id = b.id + 1000",
    ):
        found = files.client.sql(sql.format(name), partitions=3).to_table().to_pylist()
        assert found == expected(sql.format("t")), sql
    assert len(files.rows(name, limit=5, partitions=3)) == 5


def test_explain_counts_what_is_listed_kept_and_read(files):
    name, _ = write_months(files, "parquet")
    sizes = {
        path.relative_to(files.folder).parts[:2]: path.stat().st_size
        for path in files.folder.rglob("*.parquet")
    }
    scan = files.client.scan(name, columns=["id"], where="year = 2020 AND month <> 'Feb' AND id < 3064")
    explanation = scan.explain()
    (counts,) = explanation["collections"]
    assert (counts["folders_pruned"], counts["files_listed"], counts["files_kept"]) == (2, 2, 2)
    assert counts["bytes_kept"] == sizes["year=2020", "month=Jan"] + sizes["year=2020", "month=Mar"]
    assert (counts["files_read"], counts["row_groups_read"]) == (1, 1)
    assert counts["bytes_read"] < sizes["year=2020", "month=Jan"] / 2
    assert [each["verdict"] for each in explanation["filters"]] == ["exact", "exact", "inexact"]
    with files.client.scan(name).partitions() as plan:
        assert (plan[0].files, plan[0].bytes, plan.rows) == (6, sum(sizes.values()), len(plan[0].to_table()))


def test_nan_is_the_greatest_number_in_conditions_and_sorts(files):
    for number, values in enumerate([[1.0, math.nan, 2.0, None], [9.0, math.nan, 3.0, 0.5]]):
        pq.write_table(pa.table({"x": values}), files.path(f"{number}.parquet"))
    name = files.define()

    def texts(**options):
        return [str(row["x"]) for row in files.rows(name, partitions=2, **options)]

    assert texts(where="x > 100") == texts(sort=[{"field": "x", "order": "desc"}], limit=2) == ["nan"] * 2
    assert texts(sort=[{"field": "x"}]) == ["0.5", "1.0", "2.0", "3.0", "9.0", "nan", "nan", "None"]


def test_sql_joins_and_unions_a_collection_with_an_index(files, make_index3):
    index = make_index3(
        {"id": "long", "city": "keyword"}, [{"id": 1, "city": "Oslo"}, {"id": 3, "city": "Rome"}]
    )
    files.write("year=2019/a.csv", "id,city\n1,Lima\n2,Bern\n")
    files.write("year=2020/a.csv", "id,city\n3,Kyiv\n")
    name = files.define("csv")
    joined = (
        f'SELECT i.city, f.city AS was FROM "{index.name}" i JOIN {name} f USING (id) WHERE f.year = 2019'
    )
    assert files.client.sql(joined).to_table().to_pylist() == [{"city": "Oslo", "was": "Lima"}]
    assert files.client.sql(joined).explain()["collections"][0]["files_listed"] == 1
    both = f'SELECT city FROM "{index.name}" UNION ALL SELECT city FROM {name} ORDER BY city'
    assert files.client.sql(both).to_table()["city"].to_pylist() == ["Bern", "Kyiv", "Lima", "Oslo", "Rome"]


def test_members_of_structs_and_the_file_are_columns(files):
    files.write(
        "a.json",
        '{"_id": "x", "user": {"name": "Ann", "age": 3}, "tags": [{"k": 1, "v": 2}]}\n{"_id": "y"}\n',
    )
    name = files.define()
    assert files.rows(name, columns=["_id", "user.age", "_file"], where="user.name = 'Ann'") == [
        {"_id": "x", "user.age": 3, "_file": "a.json"}
    ]
    assert files.rows(name, columns=["-user.age", "-tags.v", "-_id"], arrays=["tags"], limit=1) == [
        {"user": {"name": "Ann"}, "tags": [{"k": 1}]}
    ]


def test_geoparquet_takes_a_spatial_filter(files):
    import geopandas
    import shapely

    points = geopandas.GeoDataFrame({"n": [1, 2]}, geometry=shapely.points([[1, 1], [9, 9]]), crs=4326)
    points.to_parquet(files.path("a.parquet"))
    near = {"field": "geometry", "geometry": "POLYGON ((0 0, 2 0, 2 2, 0 2, 0 0))"}
    assert files.client.scan(files.define(), spatial=near).to_geopandas()["n"].tolist() == [1]


def test_keys_that_mean_nothing_for_files_are_refused(files):
    files.write("a.csv", "id,text\n1,x\n")
    name = files.define()
    for options, cause in [
        ({"query": {"match_all": {}}}, "Query DSL needs an index"),
        ({"where": "match(text, 'x')"}, "A search needs an index"),
        ({"columns": ["_id"]}, "no column '_id'.*nearest valid name is 'id'"),
        ({"columns": ["_seq_no"]}, "no column '_seq_no'"),
        ({"where": "txet = 'x'"}, "nearest valid name is 'text'"),
        ({"values": "indexed"}, "'values' means nothing"),
        ({"read": "local"}, "'read' means nothing"),
        ({"arrays": ["id"]}, "cannot make 'id' a list"),
    ]:
        with pytest.raises(InvalidRequest, match=cause):
            files.rows(name, **options)
    with pytest.raises(InvalidRequest, match="join it in 'sql'"):
        files.client.scan(name).spatial_join(name, on=["id", "id"]).to_table()
