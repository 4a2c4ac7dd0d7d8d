"""The time limits of calls to the cluster, and an address that is no cluster's."""

import time
from contextlib import closing

import pytest

from flight_server.cluster import connection
from shardflight.errors import TimedOut, Unavailable


@pytest.fixture
def slow(proxy3):
    proxy3.rule("GET /$", lambda request: time.sleep(0.6) or proxy3.forward(request))
    return [proxy3.url]


def test_a_reply_may_take_longer_than_connecting_may(slow, monkeypatch):
    monkeypatch.setattr(connection, "_CONNECT_SECONDS", 0.3)
    with closing(connection.Connection(slow)) as cluster:
        assert cluster.json("GET", "/")["version"]["number"].startswith("3.5.0")


def test_a_reply_has_a_limit_of_its_own(slow, monkeypatch):
    monkeypatch.setattr(connection, "_REPLY_SECONDS", 0.1)
    with closing(connection.Connection(slow)) as cluster, pytest.raises(TimedOut):
        cluster.json("GET", "/")


def test_a_flight_port_taken_for_a_cluster(server3):
    url = server3.uri.replace("grpc", "http")
    with closing(connection.Connection([url])) as cluster, pytest.raises(Unavailable, match="grpc://"):
        cluster.json("GET", "/")
