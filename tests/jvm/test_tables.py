"""The catalog, options, RDDs and the page's examples."""

import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest

from tests.client import corpus
from tests.support.examples import examples_of
from tests.test_docs import sample  # noqa: F401

pytestmark = [pytest.mark.full, pytest.mark.jvm]


def test_the_catalog_lists_and_reads(spark, logs):
    assert logs in {row.tableName for row in spark.sql("SHOW TABLES IN search").collect()}
    found = spark.sql(
        f"SELECT _id, _index, _source, _seq_no >= 0, _version FROM search.`{logs}` WHERE bytes = 7"
    )
    [(key, index, source, *rest)] = found.collect()
    assert (key, index, json.loads(source), rest) == ("7", logs, corpus.log_documents()[7], [True, 1])
    timeouts = spark.read.option("query", '{"match": {"message": "timeout"}}').table(f"search.`{logs}`")
    assert timeouts.count() == 20
    assert all(row[0] > 0 for row in timeouts.select("_score").collect())
    with pytest.raises(Exception, match="TABLE_OR_VIEW_NOT_FOUND"):
        spark.table("search.no_such_index")


def test_statistics_let_spark_broadcast_a_small_index(spark, load, logs):
    frame = load(logs).select("bytes")
    assert frame._jdf.queryExecution().optimizedPlan().stats().sizeInBytes() == 16 * corpus.LOG_ROWS
    joined = spark.range(10**9).withColumnRenamed("id", "bytes").join(frame, "bytes")
    assert "BroadcastHashJoin" in joined._jdf.queryExecution().sparkPlan().toString()


def test_a_statement_is_a_table(load, logs):
    items = (
        "bytes, CAST([bytes, 0.5] AS FLOAT[2]) AS v, -1.25 AS d, DATE '2024-03-01' AS day, MAP {'a': 1} AS m"
    )
    frame = load(sql=f'SELECT {items} FROM "{logs}" WHERE bytes < 5').filter("bytes = 3")
    assert list(map(tuple, frame.collect())) == [(3, [3, 0.5], Decimal("-1.25"), date(2024, 3, 1), {"a": 1})]


def test_rdds(spark, server3, logs):
    entry, options = spark._jvm.shardflight.spark.ShardflightRDD, {"uri": server3.uri, "where": "bytes < 3"}
    pairs = entry.documents(spark._jsparkSession, logs, options).collect()
    assert {each._1(): json.loads(each._2()) for each in pairs} == {
        str(number): corpus.log_documents()[number] for number in range(3)
    }
    assert entry.rows(spark._jsparkSession, logs, options).count() == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"opensearch.query": "?q=a"}, "Unknown option 'opensearch.query'"),
        ({"option.uri": "as CREATE TABLE gives it"}, "CREATE TEMPORARY VIEW"),
        ({"query": "{"}, "'query' is not valid JSON"),
        ({"columns": "byts"}, "nearest valid name is 'bytes'"),
        ({"uri": "ftp"}, "must be grpc://"),
        ({"timeout": "soon"}, "whole number of seconds"),
        ({"pushdown": "maybe"}, "true or false"),
        ({"password": "alone"}, "needs the option 'user'"),
        ({"user": "reader", "token": "abc"}, "only one of"),
        ({"token": "Bearer abc"}, "the token alone"),
        ({"ca": "absent.pem"}, "neither PEM text nor a file"),
    ],
)
def test_a_bad_option_is_named(load, logs, options, message):
    with pytest.raises(Exception, match=message):
        load(logs, **options).collect()


def test_a_metadata_column_joins_the_rest_without_pushdown(load, logs):
    frame = load(logs, columns="-message", pushdown=False).select("_id", "bytes").where("bytes = 7")
    assert list(map(tuple, frame.collect())) == [("7", 7)]


def test_a_column_that_changed_its_shape_fails_the_read(load, make_index3):
    index = make_index3({"n": "long"}, {1: {"n": 1}})
    frame = load(index.name)
    index.add({2: {"n": [2, 3]}})
    with pytest.raises(Exception, match="load the table again"):
        frame.collect()


def test_grpc_does_not_take_sparks_netty_for_its_own(spark):
    versions = spark._jvm.shardflight.shaded.io.netty.util.Version.identify()
    theirs = {each.artifactVersion() for each in spark._jvm.io.netty.util.Version.identify().values()}
    assert theirs
    assert theirs.isdisjoint(each.artifactVersion() for each in versions.values())


@pytest.mark.usefixtures("sample")
def test_the_examples_run(spark, server3, make_index3, capsys):
    page, names = "docs/spark.md", {"spark": spark}
    examples = examples_of(page, (Path(__file__).parents[2] / page).read_text())
    assert examples
    for example in examples:
        for name in example.creates:
            make_index3.adopt(name).call("DELETE", ignore_unavailable=True)
        exec(example.pointed_at({"8815": f"127.0.0.1:{server3.port}"}), names)
        assert set(example.promised) <= set(capsys.readouterr().out.splitlines()), str(example)
