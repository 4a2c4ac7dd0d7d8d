"""What the keys of a write mean."""

import datetime as dt
import json
import math
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import flight

import shardflight
from tests.support.indexes import unique_name
from tests.write.stored import data_stream, field_types, hits, sources, values


def failures(result):
    return [(error.row, error.id, error.status) for error in result.errors]


def test_plain_flight_is_enough(server, missing):
    table = pa.table({"key": ["a", None, "c"], "n": [1, 2, 3]})
    request = {"index": missing.name, "id": "key", "on_error": "collect", "refresh": True}
    with flight.connect(server.uri) as channel:
        writer, reports = channel.do_put(
            flight.FlightDescriptor.for_command(json.dumps(request)), table.schema
        )
        writer.write_table(table)
        writer.done_writing()
        report = json.loads(reports.read().to_pybytes())
        writer.close()
    assert (report["written"], report["failed"], missing.count()) == (2, 1, 2)
    assert [(error["row"], error["id"], error["status"]) for error in report["errors"]] == [(1, None, 400)]


def test_the_five_operations(client, make_index):
    index = make_index({"a": "long", "b": "long"}, {1: {"a": 1, "b": 1}, 2: {"a": 2, "b": 2}})

    def write(op, ids, a):
        return failures(client.write(index.name, pa.table({"_id": ids, "a": a}), op=op, on_error="collect"))

    assert write("create", [1, 3, 3], [10, 30, 31]) == [(0, "1", 409), (2, "3", 409)]
    assert write("update", [1, 4], [None, 40]) == [(1, "4", 404)]
    assert write("upsert", [3, 5, 6], [33, 50, 60]) == []
    assert write("index", [2], [20]) == []
    assert write("delete", [6, 7], [0, 0]) == []
    assert sources(index) == {"1": {"a": None, "b": 1}, "2": {"a": 20}, "3": {"a": 33}, "5": {"a": 50}}


def test_routing_and_external_versions(client, make_index):
    index = make_index(shards=3)
    table = pa.table(
        {"k": ["a", "a", "a", "b", "c"], "r": ['x"', 'x"', 'x"', None, "y"], "v": [5, 9, 7, 1, -1]}
    )
    result = client.write(index.name, table, id="k", routing="r", version="v", on_error="collect")
    assert failures(result) == [(2, "a", 409), (4, "c", 400)]
    found = {hit["_id"]: (hit.get("_routing"), hit["_version"]) for hit in hits(index)}
    assert found == {"a": ('x"', 9), "b": (None, 1)}


def test_the_last_write_of_an_id_wins(client3, make_index3):
    index = make_index3(shards=3)
    table = pa.table({"_id": [n % 50 for n in range(5000)], "n": range(5000)})
    client3.write(index.name, table.to_reader(max_chunksize=70), duplicates="last")
    assert values(index) == list(range(4950, 5000))


def test_targets_from_a_column(client3, make_index3):
    first, second, fallback = (make_index3.adopt(unique_name()) for _ in range(3))
    table = pa.table({"to": [first.name, second.name, None, "Not a name", first.name], "n": range(5)})
    result = client3.write(fallback.name, table, index_column="to", on_error="collect")
    assert [(error.row, error.status) for error in result.errors] == [(3, 400)]
    assert [values(index) for index in (first, second, fallback)] == [[0, 4], [1], [2]]


def test_an_alias_takes_rows_into_its_write_index(client, make_index):
    alias = unique_name("alias")
    old = make_index(aliases={alias: {}})
    new = make_index(shards=3, aliases={alias: {"is_write_index": True, "index_routing": "r"}})
    client.write(alias, pa.table({"n": range(5)}))
    assert (values(old), [hit["_routing"] for hit in hits(new)]) == ([], ["r"] * 5)


def test_a_data_stream_is_created_and_appended_to_across_a_rollover(client, node):
    def row(n):
        return pa.table({"_id": [n], "@timestamp": [dt.datetime(2023, 1, n)], "n": [n]})

    with data_stream(node) as stream:
        client.write(stream.name, row(1))
        stream.call("POST", "/_rollover")
        client.write(stream.name, row(2))
        assert [(found.name, found.kind) for found in client.list(stream.name)] == [
            (stream.name, "data_stream")
        ]
        client.write(stream.name, row(3))
        assert sorted(client.scan(stream.name).to_table()["n"].to_pylist()) == [1, 2, 3]
        with pytest.raises(shardflight.InvalidRequest, match="only new rows"):
            client.write(stream.name, row(1), op="delete")


def test_a_pipeline_and_a_template_apply(client3, node3, missing3):
    name = missing3.name
    node3.call(
        "PUT", f"/_ingest/pipeline/{name}", {"processors": [{"set": {"field": "seen", "value": True}}]}
    )
    template = {"mappings": {"properties": {"title": {"type": "text"}}}}
    node3.call("PUT", f"/_index_template/{name}", {"index_patterns": [name], "template": template})
    try:
        client3.write(name, pa.table({"title": ["a"], "n": pa.array([1], pa.int8())}), pipeline=name)
    finally:
        node3.call("DELETE", f"/_ingest/pipeline/{name}")
        node3.call("DELETE", f"/_index_template/{name}")
    assert field_types(missing3) == {"title": "text", "n": "byte", "seen": "boolean"}


def test_many_streams_race_to_create_one_index(client3, missing3):
    tables = [pa.table({"n": range(start, start + 200)}) for start in range(0, 1200, 200)]
    with ThreadPoolExecutor(6) as pool:
        assert [
            result.written for result in pool.map(lambda it: client3.write(missing3.name, it), tables)
        ] == [200] * 6
    assert values(missing3) == list(range(1200))


def test_no_rows_still_create_the_index(client3, missing3):
    assert client3.write(missing3.name, pa.schema({"n": pa.int16()}).empty_table()).written == 0
    assert field_types(missing3) == {"n": "short"}


def test_values_that_cannot_be_stored_fail_only_their_rows(client3, missing3):
    table = pa.table(
        {
            "_id": ["ok", "inf", "json", "x" * 513, '"}}\n{"delete":{'],
            "f": [[1.0], [2.0, math.inf], [], None, None],
            "j": pa.array(["{}", "{}", '{}, "f": 9', "{}", None], pa.json_()),
        }
    )
    result = client3.write(missing3.name, table, on_error="collect")
    assert [(error.row, error.reason.split()[3]) for error in result.errors] == [
        (1, "'f'"),
        (2, "'j'"),
        (3, "null,"),
    ]
    assert sources(missing3) == {"ok": {"f": [1.0], "j": {}}, '"}}\n{"delete":{': {}}


def test_one_update_that_the_cluster_cannot_parse_fails_alone(client, make_index):
    index = make_index()
    table = pa.table({"_id": [1] * 4, "_source": ['{"a":1}', '{"b":1}', '{"a":2,"a":3}', '{"c":1}']})
    assert failures(client.write(index.name, table, op="upsert", on_error="collect")) == [(2, "1", 400)]
    assert sources(index) == {"1": {"a": 1, "b": 1, "c": 1}}


def test_a_failed_row_stops_the_write_with_a_true_account(client3, make_index3, tmp_path):
    index = make_index3({"n": "long"})
    texts = ["heavy" if n == 150 else str(n) for n in range(200_000)]
    with pytest.raises(shardflight.WriteError, match=r"Row 150 .*heavy") as caught:
        client3.write(index.name, pa.table({"n": texts}).to_reader(100), failed_rows=tmp_path / "f.parquet")
    result = caught.value.result
    assert isinstance(caught.value.cause, shardflight.DataError)
    assert (result.failed, result.unknown) == (1, 0)
    assert sorted(map(int, values(index))) == [n for n in range(result.written + 1) if n != 150]
    [saved] = pq.read_table(tmp_path / "f.parquet").to_pylist()
    assert (saved["_id"], saved["n"], saved["_error"]["row"]) == (result.errors[0].id, "heavy", 150)


def test_an_error_of_the_source_is_raised_with_the_account(client3, missing3):
    def batches():
        yield pa.record_batch({"n": [1, 2]})
        raise ZeroDivisionError("no more")

    with pytest.raises(shardflight.WriteError, match=r"no more\. 2 rows were written") as caught:
        client3.write(
            missing3.name, pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches())
        )
    assert isinstance(caught.value.cause, ZeroDivisionError)
    assert values(missing3) == [1, 2]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"n": [1]}, {"opp": "index"}, "nearest valid name is 'op'"),
        ({"n": [1]}, {"op": "insert"}, "nearest valid name is 'upsert'"),
        ({"key": [1]}, {"id": "Key"}, "nearest valid name is 'key'"),
        ({"n": [1.5]}, {"id": "n"}, "no one spelling"),
        ({"n": [1]}, {"op": "upsert"}, "needs ids"),
        ({"n": pa.nulls(1, pa.month_day_nano_interval())}, {}, "no field holds"),
        ({"_source": ["{}"], "n": [1]}, {}, "'n' would be lost"),
        ({"n": [1]}, {"failed_rows": "rows.csv"}, "must end in"),
        ({"n": [1]}, {"resume": "12"}, "resume token"),
        (None, {}, "not Arrow data"),
    ],
)
def test_a_refusal_names_its_cause_and_creates_nothing(client3, missing3, data, options, message):
    with pytest.raises(shardflight.InvalidRequest, match=message):
        client3.write(missing3.name, pa.table(data) if data else [{"n": 1}], **options)
    assert missing3.node.http.head(f"/{missing3.name}").status_code == 404


def test_an_earlier_file_of_failed_rows_is_never_replaced(client3, missing3, tmp_path):
    path = tmp_path / "failed.ndjson"
    client3.write(missing3.name, pa.table({"n": [1]}), failed_rows=path)
    assert not path.exists()
    path.write_text("earlier")
    with pytest.raises(shardflight.InvalidRequest, match="exists"):
        client3.write(missing3.name, pa.table({"n": [2]}), failed_rows=path)
    assert (path.read_text(), values(missing3)) == ("earlier", [1])


def test_a_clusters_own_address_takes_writes(node3, missing3):
    with shardflight.connect(node3.url) as client:
        client.write(missing3.name, pa.table({"n": [1]}))
    assert values(missing3) == [1]
