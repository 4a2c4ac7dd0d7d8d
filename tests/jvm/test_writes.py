"""Frames into indexes."""

import json
from datetime import date

import pytest
import shapely

from tests.jvm.frames import rows
from tests.support.indexes import unique_name

pytestmark = [pytest.mark.full, pytest.mark.jvm]


@pytest.fixture
def target(make_index3):
    return make_index3.adopt(unique_name())


@pytest.fixture
def save(server3, target):
    def save(frame, **options):
        frame.write.format("shardflight").options(uri=server3.uri, **options).mode("append").save(target.name)

    return save


def test_a_copy_reads_back_the_same(load, typed, save, target):
    source = load(typed).select("_id", "*").drop("extra", "u64")
    save(source, refresh=True)
    assert target.count() == source.count()
    assert rows(load(target.name).select(*(f"`{name}`" for name in source.columns))) == rows(source)
    assert (
        target.call("GET", "/_mapping")[target.name]["mappings"]["properties"]["point"]["type"] == "geo_shape"
    )


def test_types_that_no_index_gives(spark, save, target, client):
    items = ["map('a', 1) AS m", "1.25 AS d", "DATE '2024-03-01' AS day", "ST_Point(1, 2) AS place"]
    save(spark.range(1).selectExpr(*items), geometry="place")
    [row] = client.scan(target.name).to_table().to_pylist()
    assert (json.loads(row["m"]), row["d"], row["day"]) == ({"a": 1}, 1.25, date(2024, 3, 1))
    assert shapely.from_wkb(row["place"]) == shapely.Point(1, 2)


def test_a_task_that_is_run_again_makes_no_duplicates(spark, save, target, client, tmp_path):
    marker = tmp_path / "failed once"

    def fail_once(batches):
        yield from batches
        if not marker.exists():
            marker.touch()
            raise RuntimeError("the task fails after more than one batch")

    frame = spark.range(0, 45_000, numPartitions=1).union(spark.range(45_000, 45_010, numPartitions=2))
    save(frame.mapInArrow(fail_once, frame.schema))
    assert marker.exists()
    assert sorted(client.scan(target.name).to_table()["id"].to_pylist()) == [*range(45_010)]


def test_a_row_that_fails_fails_the_job(spark, save, target):
    target.call("PUT", "", {"mappings": {"properties": {"units": {"type": "long"}}}})
    with pytest.raises(Exception, match=r"1 rows of this task failed.*many"):
        save(spark.sql("SELECT 'many' AS units"))


def test_sql_creates_and_inserts_and_an_empty_frame_makes_its_index(spark, load, save, target, make_index3):
    table = f"search.`{make_index3.adopt(unique_name()).name}`"
    spark.sql(f"CREATE TABLE {table} AS SELECT 'a' AS sku, 1 AS units")
    spark.sql(f"INSERT INTO {table} VALUES ('b', 2)")
    assert sorted(map(tuple, spark.table(table).collect())) == [("a", 1), ("b", 2)]
    save(spark.range(0))
    assert load(target.name).dtypes == [("id", "bigint")]
