from contextlib import closing
from pathlib import Path

import pytest

from flight_server.demo.server import Server, running_server
from tests.support.indexes import Indexes

# It runs under SQLAlchemy's own plugin, in a process that test_sqlalchemy_versions.py starts.
collect_ignore = ["dialect_suite"]

RESPONSE = {"properties": {"status": {"type": "short"}}}
WEB_MAPPING = {
    "@timestamp": "date",
    "n": "integer",
    "bytes": "long",
    "serial": "unsigned_long",
    "took": "double",
    "cached": "boolean",
    "message": "text",
    "tags": "keyword",
    "labels": "flat_object",
    "place": "geo_point",
    "http": {"properties": {"method": {"type": "keyword"}, "response": RESPONSE}},
    "items": {"type": "nested", "properties": {"sku": {"type": "keyword"}}},
}


def web_document(n):
    return {
        "@timestamp": f"2025-01-{1 + n // 20:02}T{n % 20:02}:30:00Z",
        "n": n,
        "bytes": 2**60 + n,
        "serial": 2**64 - 1 - n,
        "took": n / 10,
        "cached": n % 2 == 0,
        "message": "Slow: 100% of 'it'?" if n == 7 else "fine",
        "tags": ["a", f"t{n}"],
        "labels": {"team": "red"},
        "place": [1, 2],
        "http": {"method": "POST" if n % 3 else "GET", "response": {"status": 500 if n % 10 == 0 else 200}},
        "items": [{"sku": "x"}],
    }


@pytest.fixture(scope="session")
def web(node3):
    """The name of an index of 60 requests in three days. It has an alias, whose name ends in `-all`."""
    with closing(Indexes(node3)) as indexes:
        index = indexes(WEB_MAPPING, [*map(web_document, range(60))], shards=2)
        index.call("PUT", f"/_alias/{index.name}-all")
        yield index.name


@pytest.fixture(scope="session")
def folder_server(tmp_path_factory):
    """A server of `folder_server.py`, with its `folder`."""
    server = Server(None, state_dir=tmp_path_factory.mktemp("state"))
    server.folder = tmp_path_factory.mktemp("tables")
    server.program = [Path(__file__).with_name("folder_server.py"), server.folder]
    with running_server(server):
        yield server
