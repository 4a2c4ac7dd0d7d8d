"""Hosted services, which cannot be installed: a proxy gives a real node the replies that they document."""

import json

import pyarrow as pa
import pytest

import shardflight
from flight_server.connectors.cluster.api.connection import Connection, Transport
from flight_server.connectors.cluster.api.discovery import AccountDiscovery
from flight_server.connectors.cluster.rest.hits import source_option
from flight_server.demo.server import Server, running_server
from shardflight.errors import InvalidRequest
from tests.support.http_proxy import HttpProxy, Reply
from tests.support.reading import read

DOCUMENTS = {f"{n:02}": {"n": n, "t": f"text {n}", "o": {"n": [n, 0] if n == 7 else n}} for n in range(40)}
FIELDS = {"n": "long", "t": "text"}


@pytest.fixture(scope="module")
def proxied(node3):
    with HttpProxy(node3.url) as proxy, running_server(Server(proxy.url)) as server:
        yield proxy, server


@pytest.fixture
def service(proxied):
    proxied[0].reset()
    return proxied


def engine_behind(proxy):
    return AccountDiscovery(Connection(Transport([proxy.url]))).engine()


def test_amazons_compatibility_mode_is_opensearch(proxy3):
    def pretend(root):
        root["version"]["number"] = "7.10.2"
        del root["version"]["distribution"]

    proxy3.rewrite("^GET /$", pretend)
    assert (engine_behind(proxy3).elasticsearch, engine_behind(proxy3).major) == (False, 3)
    proxy3.forbid("^GET /_nodes")
    assert not engine_behind(proxy3).elasticsearch


def test_elastic_serverless_is_newer_than_it_says(proxy3):
    proxy3.answer("^GET /$", {"version": {"number": "8.11.0", "build_flavor": "serverless"}})
    assert source_option(engine_behind(proxy3)) == {"exclude_vectors": False}


def test_routes_that_elastic_serverless_lacks_are_done_without(service, make_index3):
    proxy, server = service
    gone = Reply.error(410, "api_not_available_exception", "not available when running in serverless mode")
    refused = proxy.rule("/_(search_shards|stats|cluster|nodes|flush)", lambda _: gone)
    index = make_index3(FIELDS, DOCUMENTS, shards=2)
    assert read(server, index, columns=["_id", "n"])["n"].to_pylist() == list(range(40))
    assert refused.hits


@pytest.mark.parametrize("shards", [0, 6])
def test_amazon_serverless_is_refused_and_not_read_as_empty(service, make_index3, shards):
    proxy, server = service
    proxy.answer("/_(search_shards|stats|cluster|nodes)", {}, 404)
    proxy.rewrite("/_search$", lambda page: page["_shards"].update(total=shards, successful=shards))
    with pytest.raises(InvalidRequest, match="Serverless cannot be read"):
        read(server, make_index3(FIELDS, DOCUMENTS))


def test_a_row_in_the_failure_store_has_failed(service, make_index3):
    def divert(request):
        assert "items.*.failure_store" in request.params["filter_path"]
        reply = proxy.forward(request).json()
        for item in reply["items"]:
            if item["index"].pop("error", None):
                item["index"] |= {"status": 201, "failure_store": "used"}
        return Reply.of(reply | {"errors": False})

    proxy, server = service
    index = make_index3({"at": "ip"})
    proxy.rule("/_bulk$", divert)
    with shardflight.connect(server.uri) as client:
        result = client.write(index.name, pa.table({"at": ["::1", "nowhere", "::2"]}), on_error="collect")
    assert (result.written, [(it.row, "failure store" in it.reason) for it in result.errors]) == (
        2,
        [(1, True)],
    )


def test_an_index_without_sequence_numbers_is_never_asked_for_them(service, make_index3):
    def disable(described):
        for each in described.values():
            each["settings"]["index.disable_sequence_numbers"] = "true"

    def search(request):
        assert '"_seq_no"' not in request.body.decode()
        page = proxy.forward(request).json()
        for hit in page.get("hits", {}).get("hits", ()):
            hit |= {"_seq_no": -2, "_primary_term": 0}
        return Reply.of(page)

    proxy, server = service
    index = make_index3(FIELDS, DOCUMENTS, shards=2)
    proxy.rewrite(f"^GET /{index.name}$", disable)
    proxy.rule("/_search$", search)
    for is_scrolled in (False, True):
        if is_scrolled:
            proxy.forbid("point_in_time")
        table = read(server, index, columns=["_id", "*", "o.n"], partitions=6)
        assert (table["n"].to_pylist(), table["o.n"][7].as_py()) == (list(range(40)), [7, 0])
        best = read(server, index, columns=["n", "t"], sort="n:desc", limit=2)
        assert best.to_pylist() == [{"n": n, "t": f"text {n}"} for n in (39, 38)]
    with pytest.raises(InvalidRequest, match="keeps no sequence numbers"):
        read(server, index, since="start")


@pytest.mark.only_on("3.8.0")
def test_dynamic_properties_are_warned_of_and_exported(client, make_index):
    mappings = {"dynamic_properties": {"*_i": {"type": "long"}}}
    index = make_index({"n": "long"}, [{"n": 1, "count_i": 2, "o": {"a": 3, "size_i": 4}}], mappings=mappings)
    for path in ("local", "rest"):
        assert "_unmapped" in "".join(client.scan(index.name, read=path).explain()["warnings"])
        [row] = client.scan(index.name, values="source", read=path).to_table().to_pylist()
        assert json.loads(row["_unmapped"]) == {"count_i": 2, "o": {"size_i": 4}}
