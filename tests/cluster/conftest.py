from contextlib import ExitStack, closing

import pytest
from pyarrow import flight

import shardflight
from flight_server.demo.server import running_server
from tests.cluster.helpers import assert_nothing_left, load
from tests.support.indexes import Indexes

SHORT_TTL = "3"
_EVEN = {"routing.allocation.total_shards_per_node": 2}


@pytest.fixture(autouse=True)
def small_buffers(monkeypatch):
    """On a slow machine gRPC widens its window until it holds a whole stream, and no fault comes halfway."""
    client = flight.FlightClient

    def connect(uri, generic_options=(), **options):
        return client(uri, generic_options=[*generic_options, ("grpc.http2.bdp_probe", 0)], **options)

    monkeypatch.setattr(flight, "FlightClient", connect)
    monkeypatch.setattr(flight, "connect", connect)


@pytest.fixture(scope="package")
def shared_indexes(session_cluster):
    with closing(Indexes(session_cluster.nodes[0])) as indexes:
        yield indexes
        session_cluster.heal()


@pytest.fixture(scope="package")
def _still(shared_indexes):
    return load(shared_indexes, settings=_EVEN)


@pytest.fixture(scope="package")
def _busy(shared_indexes):
    return load(shared_indexes, settings=_EVEN)


@pytest.fixture
def still(_still, cluster):
    """Three shards with a replica each, two on each node, which no test writes to."""
    _still.wait_green()
    return _still


@pytest.fixture
def busy(_busy, cluster):
    """Like `still`, for tests that write."""
    _busy.wait_green()
    return _busy


@pytest.fixture(scope="package")
def _brief(session_cluster):
    with running_server(session_cluster.another_server("--lease-ttl", SHORT_TTL)) as server:
        yield server


@pytest.fixture
def brief(_brief, cluster):
    """A coordinator beside no node, whose leases lapse within seconds."""
    if not _brief.running:
        _brief.start()
    cluster.wait_served(_brief)
    return _brief


@pytest.fixture
def another(cluster):
    """another(*flags, beside=node, ...): `Cluster.another_server`, started, for this test alone."""
    with ExitStack() as stack:
        yield lambda *flags, **options: stack.enter_context(
            running_server(cluster.another_server(*flags, **options))
        )


@pytest.fixture
def connect():
    with ExitStack() as stack:
        yield lambda server, **options: stack.enter_context(shardflight.connect(server.uri, **options))


@pytest.fixture
def settings(cluster):
    """settings({...}) changes the cluster's own until the test ends."""
    changed = set()

    def put(values):
        changed.update(values)
        cluster.nodes[0].call("PUT", "/_cluster/settings", {"transient": values})

    yield put
    if changed:
        put(dict.fromkeys(changed))
        # With every node past the high watermark the cluster blocks new indexes, and may never lift that.
        cluster.nodes[0].call("GET", "/_cluster/health", wait_for_events="languid")
        unblocked = {"cluster.blocks.create_index": None}
        cluster.nodes[0].call("PUT", "/_cluster/settings", {"persistent": unblocked, "transient": unblocked})


@pytest.fixture
def tidy(cluster, _brief):
    """Checks that the test leaves no lease, reader, stream, thread or search context."""
    yield
    assert_nothing_left(cluster, _brief)
