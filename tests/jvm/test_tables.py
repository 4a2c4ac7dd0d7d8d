"""The catalog, options, RDDs, credentials and the page's examples."""

import base64
import json
from datetime import date
from decimal import Decimal
from pathlib import Path

import pytest
import trustme
from pyarrow import flight

from tests.client import corpus
from tests.jvm.frames import request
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
        ({"query": "{"}, "'query' is not valid JSON"),
        ({"columns": "byts"}, "nearest valid name is 'bytes'"),
        ({"uri": "ftp"}, "must be grpc://"),
        ({"timeout": "soon"}, "whole number of seconds"),
        ({"pushdown": "maybe"}, "true or false"),
    ],
)
def test_a_bad_option_is_named(load, logs, options, message):
    with pytest.raises(Exception, match=message):
        load(logs, **options).collect()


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


class Gate(flight.ServerMiddlewareFactory):
    def start_call(self, info, headers):
        if headers.get("authorization") != ["Basic " + base64.b64encode("reader:sésame".encode()).decode()]:
            raise flight.FlightUnauthenticatedError("Wrong password.")


class TlsRelay(flight.FlightServerBase):
    """A real server behind TLS and a password."""

    def __init__(self, upstream, authority):
        issued = authority.issue_cert("127.0.0.1")
        pair = (issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes())
        super().__init__("grpc+tls://127.0.0.1:0", tls_certificates=[pair], middleware={"gate": Gate()})
        self.upstream, self.streams = flight.connect(upstream), 0

    def get_schema(self, context, descriptor):
        return self.upstream.get_schema(descriptor)

    def get_flight_info(self, context, descriptor):
        return self.upstream.get_flight_info(descriptor)

    def do_get(self, context, ticket):
        self.streams += 1
        return flight.RecordBatchStream(self.upstream.do_get(ticket).read_all())

    def do_action(self, context, action):
        return self.upstream.do_action(action)


def test_tls_and_a_password_that_no_plan_shows(load, server3, logs, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    with TlsRelay(server3.uri, authority) as relay:
        options = {"uri": f"grpc+tls://127.0.0.1:{relay.port}", "user": "reader", "password": "sésame"}
        frame = load(logs, ca=str(ca), **options).select("bytes")
        assert len(frame.collect()) == corpus.LOG_ROWS
        assert relay.streams == 2  # the endpoints' own addresses have no TLS
        assert request(frame) == {"index": logs, "columns": ["bytes"]}
        assert "sésame" not in frame._jdf.queryExecution().toString()
        with pytest.raises(Exception, match="Wrong password"):
            load(logs, ca=str(ca), **options | {"password": "other"})
        with pytest.raises(Exception, match="SSLHandshakeException"):
            load(logs, **options)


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
