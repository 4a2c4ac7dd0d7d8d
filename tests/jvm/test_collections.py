"""The connector reads an external collection, and pushes into it."""

import json
from datetime import date

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely

import shardflight.spark
from tests.external.conftest import external_client, external_root, external_server, files  # noqa: F401
from tests.jvm.frames import request, rows

pytestmark = [pytest.mark.full, pytest.mark.jvm]


def test_a_collection_is_a_table(load, files, external_server):  # noqa: F811
    for year in (2019, 2020):
        lines = (
            f'{{"n": {n}, "day": "{year}-01-31", "user": {{"age": {n % 7}, "tags": ["a"]}}}}'
            for n in range(300)
        )
        files.write(f"year={year}/a.json", "\n".join(lines))
    frame = load(files.define(), uri=external_server.uri, partitions=3)
    assert (frame.rdd.getNumPartitions(), frame.count()) == (3, 600)
    narrowed = frame.where("year = 2020 AND n < 3").selectExpr("user.age", "string(day)")
    assert sorted(map(tuple, narrowed.collect())) == [(n, "2020-01-31") for n in range(3)]
    assert dict(frame.groupBy("year").sum("n").collect()) == {2019: 44850, 2020: 44850}


def test_parquets_types_are_read_and_compared_as_spark_does(spark, load, files, external_server):  # noqa: F811
    columns = {f"u{bits}": pa.array([1, 2**bits - 1, None], f"uint{bits}") for bits in (8, 16, 32)}
    columns["code"] = pa.array([b"ab", None, b"cd"], pa.binary(2))
    columns["day"] = [date(2020, 1, 1), date(2020, 1, 2), None]
    columns["local"] = pa.array([1, 2, None], pa.timestamp("us"))
    pq.write_table(pa.table(columns), path := files.path("a.parquet"), row_group_size=1)
    ours, theirs = load(name := files.define(), uri=external_server.uri), spark.read.parquet(str(path))
    without_jar = shardflight.spark.read(spark, external_server.uri, name)
    for frame in ours, without_jar:
        assert (frame.dtypes, rows(frame)) == (theirs.dtypes, rows(theirs))
    shardflight.spark.release(without_jar)
    for condition in (
        "u8 > -1 AND u16 = 65535 AND u32 > 2147483648",
        "day > DATE '2020-01-01'",
        "day IN (DATE '2020-01-01', DATE '1500-01-01')",
        "local <= TIMESTAMP_NTZ '1970-01-01 00:00:00.000001'",
    ):
        pushed = ours.where(condition)
        assert "Filter" not in pushed._jdf.queryExecution().sparkPlan().nodeName()
        assert set(request(pushed)["where"]) & set("<>'")
        assert rows(pushed) == rows(theirs.where(condition))
        assert rows(pushed).total() == 1
    totals = ["max(u8)", "max(u16)", "sum(u32)", "max(code)"]
    for some in totals[:3], totals:
        assert rows(ours.selectExpr(*some)) == rows(theirs.selectExpr(*some))


def test_spark_joins_places_to_a_collections_regions(load, files, external_server, make_index3):  # noqa: F811
    geo = {"version": "1.0.0", "primary_column": "area", "columns": {"area": {"encoding": "WKB"}}}
    areas = pa.table({"name": ["west"], "area": [shapely.box(0, 0, 2, 2).wkb]})
    pq.write_table(areas.replace_schema_metadata({"geo": json.dumps(geo)}), files.path("a.parquet"))
    index = make_index3({"n": "long", "at": "geo_point"}, {n: {"n": n, "at": [n + 0.5, 1]} for n in range(4)})
    places, regions = (load(name, uri=external_server.uri) for name in (index.name, files.define()))
    pairs = places.crossJoin(regions).where("ST_Within(at, area)").select("n", "name")
    assert sorted(map(tuple, pairs.collect())) == [(0, "west"), (1, "west")]
