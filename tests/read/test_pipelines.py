"""An index's default search pipeline: its filter holds on every path, and nothing else of it does."""

import pytest

import shardflight
from flight_server.demo.server import Server, running_server
from tests.support.http_proxy import HttpProxy, Reply
from tests.support.indexes import unique_name
from tests.support.plain_flight import numbers
from tests.support.reading import PATHS, read, read_both

FIELDS = {"n": "long", "t": "text"}
TRIMMING = {
    "request_processors": [{"script": {"source": "ctx._source['size'] = 1"}}],
    "response_processors": [
        {"rename_field": {"field": "t", "target_field": "u"}},
        {"truncate_hits": {"target_size": 1}},
    ],
}


def at_least(least):
    return {"filter_query": {"query": {"range": {"n": {"gte": least}}}}}


@pytest.fixture
def piped(node, make_index):
    """Makes an index of ten documents from `first` on, with a pipeline of its own if one is given."""
    names = []

    def make(pipeline=None, first=0, **options):
        documents = {n: {"n": n, "t": f"text {n}"} for n in range(first, first + 10)}
        index = make_index(FIELDS, documents, shards=2, **options)
        if pipeline is not None:
            names.append(index.name)
            node.call("PUT", f"/_search/pipeline/{index.name}", pipeline)
            index.call("PUT", "/_settings", {"index.search.default_pipeline": index.name})
        index.refresh()
        return index

    yield make
    for name in names:
        node.call("DELETE", f"/_search/pipeline/{name}")


def searched(node, target):
    return sorted(
        hit["_source"]["n"] for hit in node.call("GET", f"/{target}/_search", size=99)["hits"]["hits"]
    )


def test_every_read_shows_what_a_search_does(node, server, client, piped):
    stem, alias = unique_name(), unique_name("alias")
    not_five = {"filter_query": {"query": {"bool": {"must_not": {"match": {"t": "5"}}}}}}
    below = {alias: {"filter": {"range": {"n": {"lt": 8}}}}}
    index = piped({"request_processors": [at_least(3), not_five]}, name=f"{stem}-a", aliases=below)
    plain = piped(first=-5, name=f"{stem}-b")
    other = piped({"request_processors": [at_least(25)]}, first=20)
    assert searched(node, index.name) == [3, 4, 6, 7, 8, 9]
    for target in (index.name, alias, f"{stem}-*", plain.name, f"{index.name},{other.name}"):
        shown = searched(node, target)
        for path in PATHS:
            for columns in (["n"], ["n", "_score"]):
                assert numbers(read(server, target, columns=columns, read=path)) == shown, (target, path)
            totals = client.sql(f'SELECT count(*), sum(n) FROM "{target}"', read=path).to_table()
            assert [each[0].as_py() for each in totals.columns] == [len(shown), sum(shown)]
            count = client.sql(f'SELECT count(*) AS n FROM "{target}"', read=path).to_table()
            assert numbers(count) == [len(shown)]
    assert numbers(read_both(server, index, ["n"], sort="n", limit=2)) == [3, 4]


def test_a_pipeline_that_trims_or_rewords_changes_no_row(node, server, piped):
    index = piped(TRIMMING)
    assert len(searched(node, index.name)) == 1
    # A score makes REST scroll.
    for columns in (["*"], ["*", "_score"]):
        table = read_both(server, index, columns, query={"match_all": {}})
        assert table.select(["n", "t"]).to_pylist() == [{"n": n, "t": f"text {n}"} for n in range(10)]


def test_few_rights_and_older_clusters(node, piped):
    index = piped({"request_processors": [at_least(7)]})
    unknown = Reply.error(400, "illegal_argument_exception", "unrecognized parameter: [verbose_pipeline]")
    with HttpProxy(node.url) as proxy, running_server(Server(proxy.url)) as server:

        def cannot_trace(request):
            return unknown if "verbose_pipeline" in request.params else proxy.forward(request)

        proxy.forbid(f"GET /{index.name}$|/_search/pipeline")
        assert numbers(read(server, index)) == [7, 8, 9]
        proxy.rule("POST .*/_search$", cannot_trace)
        with pytest.raises(shardflight.PermissionDenied, match="pipeline hides documents"):
            read(server, index)
        proxy.reset()
        proxy.rule("POST .*/_search$", cannot_trace)
        assert numbers(read(server, index)) == [7, 8, 9]
        proxy.forbid("/_search/pipeline")
        with pytest.raises(shardflight.PermissionDenied, match="search/pipeline/get"):
            read(server, index)
