"""Where Elasticsearch differs from OpenSearch, on its real nodes."""

import datetime as dt

import pyarrow as pa
import pytest

import shardflight
from flight_server.demo.server import Server, running_server
from tests.support.http_proxy import HttpProxy
from tests.support.indexes import Index, unique_name
from tests.support.matrix import ELASTICSEARCH, ES8, ES9
from tests.support.reading import PATHS, column, explain, read, read_both
from tests.support.waiting import eventually

on_all = pytest.mark.only_on(*ELASTICSEARCH)
from_8 = pytest.mark.only_on(ES8, ES9)

SERIES = {
    "host": {"type": "keyword", "time_series_dimension": True},
    "sent": {"type": "long", "time_series_metric": "counter"},
}
SERIES_SETTINGS = {"mode": "time_series", "routing_path": "host"}


@pytest.fixture(scope="module")
def proxied(node):
    with HttpProxy(node.url) as proxy, running_server(Server(proxy.url)) as server:
        yield proxy, server
        proxy.reset()


@pytest.fixture
def watched(proxied):
    proxied[0].reset()
    return proxied


@on_all
def test_a_read_pages_through_its_points_in_time_and_closes_them(watched, make_index, node):
    def open_contexts():
        return node.call("GET", f"/{index.name}/_stats/search")["_all"]["total"]["search"]["open_contexts"]

    proxy, server = watched
    documents = {f"{n:03}": {"k": f"k{n}", "n": [n, 0], "t": f"text {n}"} for n in range(500)}
    properties = {"k": "keyword", "n": "long", "t": "text"}
    index = make_index(properties, documents, shards=2, settings={"max_result_window": 100})
    table = read(server, index, columns=["_id", "*"], partitions=5)
    assert table.drop_columns("_id").to_pylist() == list(documents.values())
    assert (proxy.count("POST /.*/_pit"), proxy.count("point_in_time|/scroll")) == (2, 0)
    eventually(lambda: not open_contexts())


@on_all
def test_a_lost_reply_to_rows_with_ids_of_their_own_is_recovered(watched, make_index):
    proxy, server = watched
    index = make_index({"n": "long"})
    lost = proxy.drop("/_bulk$", times=1)
    with shardflight.connect(server.uri) as client:
        result = client.write(index.name, pa.table({"n": range(5)}), id="n", op="create")
    index.refresh()
    assert (lost.hits, result.written, index.count()) == (1, 5, 5)


@on_all
def test_a_schema_has_the_lists_that_were_written_since_the_last_flush(client, make_index):
    index = make_index({"n": "long"}, [{"n": 1}])
    index.flush()
    index.add([{"n": [2, 3]}])
    assert client.scan(index.name).schema.field("n").type == pa.list_(pa.int64())


@on_all
def test_weeks_and_names_of_months_are_read_as_they_are_indexed(server, make_index, node):
    spellings = {
        "YYYY-ww-e": "2021-01-1",
        "YYYY-MM-dd": "2021-03-04",
        "week_date": "2021-W01-1",
        "strict_weekyear_week": "2021-W01",
        "strict_weekyear": "2021",
        "dd MMMM uuuu": "04 March 2021",
    }
    fields = {f"f{n}": {"type": "date", "format": format} for n, format in enumerate(spellings)}
    index = make_index(fields, [dict(zip(fields, spellings.values(), strict=True))])
    parsed, indexed = (read_both(server, index, list(fields), values=it) for it in ("source", "indexed"))
    assert parsed.to_pylist() == indexed.to_pylist()


@on_all
def test_times_before_1970_are_compared_to_the_millisecond(server, make_index):
    texts = ["-0044-03-15T12:00:00.001Z", "1969-12-31T23:59:59.998Z", "1969-12-31T23:59:59.999Z", "1970"]
    index = make_index({"at": "date"}, {n: {"at": text} for n, text in enumerate(texts)})
    late = "TIMESTAMPTZ '1969-12-31 23:59:59.999Z'"
    for where, ids in {f'"at" < {late}': "01", f'"at" >= {late}': "23"}.items():
        assert read_both(server, index, ["at"], where=where)["_id"].to_pylist() == list(ids)
    for path in PATHS:
        first = read(server, index, columns=["_id"], sort="at", limit=1, read=path, values="indexed")
        assert first["_id"].to_pylist() == ["0"]


@on_all
def test_a_fraction_of_a_negative_second_is_read_as_it_is_indexed(server, make_index, node):
    texts = ["-1.25", "-1.0005", "-7", "1.25"]
    fields = {"at": {"type": "date", "format": "yyyy-MM-dd||epoch_second"}}
    index = make_index(fields, {n: {"at": text} for n, text in enumerate(texts)})
    parsed, indexed = (read_both(server, index, ["at"], values=it)["at"] for it in ("source", "indexed"))
    assert parsed.to_pylist() == indexed.to_pylist()
    assert parsed.cast(pa.int64())[0].as_py() == (-750 if node.version.startswith("7") else -1250)


@pytest.mark.only_on(*ELASTICSEARCH, "3.8.0")
def test_a_time_before_1970_is_not_written_as_seconds_with_a_fraction(client, server, make_index):
    index = make_index({"at": {"type": "date", "format": "epoch_second||strict_date_time"}})
    times = pa.array([-1250, -2000, 1250, None], pa.timestamp("ms", "UTC"))
    client.write(index.name, pa.table({"_id": [*"abcd"], "at": times}))
    assert read_both(server, index, ["at"], values="indexed")["at"].to_pylist() == times.to_pylist()
    assert (
        '"1969-12-31T23:59:58.750Z"' in read(server, index, columns=["_id", "_source"])["_source"][0].as_py()
    )


@from_8
def test_a_value_that_logsdb_would_ignore_fails_its_row(client, make_index):
    index = make_index({"n": "integer"}, settings={"mode": "logsdb"})
    rows = pa.table({"@timestamp": ["2025-01-01T00:00:00Z"] * 2, "n": ["7", "many"]})
    result = client.write(index.name, rows, on_error="collect")
    assert (result.written, [error.row for error in result.errors]) == (1, [1])


@on_all
def test_a_runtime_field_does_not_stand_in_for_the_mapped_one(server, make_index):
    index = make_index({"n": "double"}, {1: {"n": 1.5}}, mappings={"runtime": {"n": {"type": "long"}}})
    assert column(server, index, "n", where="n > 1.2") == [1.5]


@from_8
def test_keywords_are_pushed_down_unless_the_index_may_lack_long_ones(server, make_index):
    documents = {1: {"k": "ab"}, 2: {"k": "a" * 9000}, 3: {"k": "b"}, 4: {}}
    for settings in ({}, {"mapping.ignore_above": 5}):
        index = make_index({"k": "keyword"}, documents, settings=settings)
        for where, ids in {"k LIKE 'a%'": "12", "k <> 'b'": "12", "k IS NULL": "4"}.items():
            assert read_both(server, index, ["k"], where=where)["_id"].to_pylist() == list(ids), settings
        assert ("'exact'" in str(explain(server, index, where="k LIKE 'a%'"))) == (not settings)


@from_8
def test_a_sub_field_is_as_written_although_the_node_indexed_its_escapes(server, make_index):
    twin = {"fields": {"raw": {"type": "keyword"}}}
    fields = {"k": {"type": "keyword", **twin}, "t": {"type": "text", **twin}}
    index = make_index(fields, [{"k": 'a"b', "t": 'a"b'}])
    for name in ("k", "k.raw", "t", "t.raw"):
        assert column(server, index, name, where=f"{name} = 'a\"b'") == ['a"b']


@from_8
def test_synthetic_source_keeps_the_milliseconds_of_a_date(server, make_index):
    fields = {"at": {"type": "date", "format": "yyyy-MM-dd HH:mm:ss||epoch_millis"}, "t": "text"}
    index = make_index(fields, [{"@timestamp": 0, "at": 1500, "t": "x"}], settings={"mode": "logsdb"})
    index.refresh()
    [hit] = index.call("GET", "/_search")["hits"]["hits"]
    assert hit["_source"]["at"] == "1970-01-01 00:00:01"
    for values in ("exact", "source"):
        assert read_both(server, index, values=values)["at"].cast(pa.int64()).to_pylist() == [1500]


@from_8
def test_a_time_series_takes_rows_without_ids_and_gives_its_counters(client, make_index):
    index = make_index(SERIES, shards=2, settings=SERIES_SETTINGS)
    times = [dt.datetime(2024, 1, 1, second=n, tzinfo=dt.UTC) for n in (0, 1, 1, 1)]
    columns = {
        "@timestamp": pa.array(times, pa.timestamp("ms", "UTC")),
        "host": [*"aabb"],
        "sent": [0, 1, 2, 2],
    }
    result = client.write(index.name, pa.table(columns), on_error="collect")
    assert (result.written, [(it.row in (2, 3), it.status) for it in result.errors]) == (3, [(True, 409)])
    for path in PATHS:
        found = client.scan(index.name, sort="sent", read=path).to_table()
        assert found.to_pylist() == pa.table(columns).slice(0, 3).to_pylist()


@from_8
def test_fields_past_the_limit_of_a_mapping_are_warned_of(server, make_index):
    settings = {"mapping.total_fields": {"limit": 1, "ignore_dynamic_beyond_limit": True}}
    index = make_index({"a": "long"}, [{"a": 1, "b": 2}], settings=settings)
    assert "_unmapped" in "".join(explain(server, index)["warnings"])
    assert read_both(server, index, values="source")["_unmapped"].to_pylist() == ['{"b":2}']


@from_8
def test_a_data_stream_is_read_by_its_name(server, node):
    name = unique_name("stream")
    template = {"settings": {"number_of_replicas": 0, "mode": "logsdb"}}
    body = {"index_patterns": [name], "data_stream": {}, "template": template}
    node.call("PUT", f"/_index_template/{name}", body)
    Index(node, name).bulk([{"create": {}}, {"@timestamp": 5, "n": 7}])
    assert column(server, name, "n") == [7]


@from_8
def test_a_field_and_its_dotted_namesake_are_written_as_source(client, server, make_index):
    index = make_index({"a": "long", "a.b": "long"}, mappings={"subobjects": False})
    client.write(index.name, pa.table({"_source": ['{"a": 1, "a.b": 2}']}))
    assert read_both(server, index).drop_columns("_id").to_pylist() == [{"a": 1, "a.b": 2}]


@from_8
@pytest.mark.parametrize("values", ["exact", "source", "indexed"])
def test_an_object_beside_a_leaf_of_its_name_holds_other_fields(server, make_index, values):
    documents = [
        {"t": 1, "t.max": 2, "k": "a", "k.n": 1},
        {"t": {"max": 4}, "k": {"n": 2}},
        {"t": [5, {"max": 6}], "k": ["b", {"n": 3}], "only": {"n": 7}},
    ]
    fields = {"t": "long", "t.max": "long", "k": "keyword", "only": "long"}
    index = make_index(fields, dict(enumerate(documents)), mappings={"subobjects": False})
    assert read_both(server, index, values=values).drop_columns("_id").to_pydict() == {
        "k": ["a", None, "b"],
        "k.n": [1, 2, 3],
        "only.n": [None, None, 7],
        "t": [1, None, 5],
        "t.max": [2, 4, 6],
        "only": [None] * 3,
    }
    assert column(server, index, "t.max", values=values) == [2, 4, 6]
    assert column(server, index, "t.max", where="t IS NULL", values=values) == [4]


@from_8
def test_unmapped_has_only_what_no_dotted_field_holds(server, make_index):
    documents = [
        {"t": 1, "t.max": 2, "host": {"name": "a"}, "at": "1,2", "at.floor": 3},
        {"t": {"max": 4, "min": 3}, "host.name": "b", "host.os": {"name": "c"}},
        {"host": 5},
    ]
    fields = {"t": "long", "t.max": "long", "host.name": "keyword", "at": "geo_point", "at.floor": "long"}
    index = make_index(fields, dict(enumerate(documents)), mappings={"subobjects": False, "dynamic": False})
    table = read_both(server, index, values="source")
    assert table["_unmapped"].to_pylist() == [None, '{"t.min":3,"host.os":{"name":"c"}}', '{"host":5}']
    assert table["at"].is_valid().to_pylist() == [True, False, False]
