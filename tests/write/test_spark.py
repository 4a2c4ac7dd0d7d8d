"""`shardflight.spark.write`, and the manual's example of it."""

import sys

import pytest

import shardflight
import shardflight.spark
from tests.write.manual import examples
from tests.write.stored import field_types, values

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def spark(node3):
    from pyspark.sql import SparkSession

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JAVA_HOME", str(node3.java_home))
        patch.setenv("PYSPARK_PYTHON", sys.executable)
        patch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
        builder = SparkSession.builder.master("local[2,2]").config("spark.ui.enabled", "false")
        with builder.config("spark.sql.execution.arrow.maxRecordsPerBatch", "100").getOrCreate() as session:
            yield session


def test_a_task_that_runs_again_duplicates_nothing(spark, server3, missing3, tmp_path):
    marker = tmp_path / "failed once"

    def fail_once(batches):
        import time

        for at, batch in enumerate(batches):
            if at == 15 and not marker.exists():
                marker.touch()
                time.sleep(3)  # the earlier rows reach the index
                raise RuntimeError("the executor is lost")
            yield batch

    rows = spark.range(4000, numPartitions=2).selectExpr("id AS n", "repeat('x', 200) AS pad")
    result = shardflight.spark.write(rows.mapInArrow(fail_once, rows.schema), server3.uri, missing3.name)
    assert (marker.exists(), result.written, values(missing3)) == (True, 4000, list(range(4000)))


def test_failed_rows_reach_the_driver(spark, server3, make_index3):
    index = make_index3({"n": "byte"})
    rows = spark.range(130, numPartitions=2).selectExpr("id AS n", "monotonically_increasing_id() AS row")
    result = shardflight.spark.write(rows, server3.uri, index.name, id="n", on_error="collect", refresh=True)
    assert (result.written, index.count()) == (128, 128)
    assert [(it.id, it.row) for it in result.errors] == [(str(it.n), it.row) for it in rows.tail(2)]
    with pytest.raises(shardflight.WriteError, match="out of range"):
        shardflight.spark.write(rows, server3.uri, index.name, id="n")


def test_an_empty_frame_creates_the_index(spark, server3, missing3):
    rows = spark.createDataFrame([], "n int, at timestamp, tags array<string>")
    assert shardflight.spark.write(rows, server3.uri, missing3.name).written == 0
    assert field_types(missing3) == {"n": "integer", "at": "date", "tags": "keyword"}


def test_the_manuals_example(spark, server3, missing3):
    [code] = [code for _, code in examples(server3.uri, missing3.name) if "shardflight.spark" in code]
    exec(code, {"spark": spark})
    assert missing3.count() == 1000
