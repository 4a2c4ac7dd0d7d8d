"""The shared fixtures. docs/development.md describes them."""

import os
from collections import Counter
from contextlib import ExitStack, closing
from functools import cache

import pytest

import shardflight
from benchmarks.engines import ENGINES
from flight_server.demo.engine import LATEST
from flight_server.demo.server import Server, running_server
from tests.support import matrix, suites
from tests.support.cluster import running_cluster
from tests.support.http_proxy import HttpProxy
from tests.support.indexes import Indexes
from tests.support.kept import keep_directory, kept_node
from tests.support.nodes import own_nodes
from tests.support.s3 import running_s3

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
# On indexes this small, the optimising compiler costs more than it saves.
Server.jvm_options = ["-XX:TieredStopAtLevel=1"]

SERVERS = pytest.StashKey[list]()
RULED_OUT = pytest.StashKey[Counter]()


def pytest_addoption(parser):
    parser.addoption(
        "--engine", action="append", default=[], choices=ENGINES, help="run only the tests of `node`, on this"
    )
    parser.addoption("--form", choices=("short", "whole"), help="with --engine, its part of the matrix")
    parser.addoption("--secured", choices=ENGINES, help="run tests/security on this OpenSearch")


def pytest_generate_tests(metafunc):
    if "engine_version" in metafunc.fixturenames:
        versions = metafunc.config.getoption("engine") or [LATEST]
        metafunc.parametrize("engine_version", versions, indirect=True, scope="session")


def pytest_configure(config):
    config.stash[SERVERS] = []
    config.stash[RULED_OUT] = Counter()
    config.addinivalue_line("markers", "only_on(*versions): a test of what only these engines have")


def pytest_ignore_collect(collection_path, config):
    """Spares a form the time to import the files that it has no test in."""
    if not (name := config.getoption("form")) or not collection_path.match("test_*.py"):
        return None
    file = collection_path.relative_to(config.rootpath).as_posix()
    tests = [test for version in config.getoption("engine") for test in matrix.form(name, version)]
    return None if any(file.startswith(test.partition("::")[0]) for test in tests) else True


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Picks the tests of the engines that were asked for, and marks those of the longer suites."""
    kept = []
    for item in items:
        version = item.callspec.params.get("engine_version") if hasattr(item, "callspec") else None
        if not _is_asked_for(config, item, version):
            continue
        if version and (reason := matrix.why_not(matrix.without_version(item.nodeid, version), version)):
            config.stash[RULED_OUT][version, reason] += 1
            continue
        kept.append(item)
        if item.nodeid.startswith(suites.FULL + suites.LONG):
            item.add_marker(pytest.mark.full)
        if item.nodeid.startswith(suites.LONG):
            item.add_marker(pytest.mark.long)
    items[:] = kept


def _is_asked_for(config, item, version):
    if (only := item.get_closest_marker("only_on")) and version not in only.args:
        return False
    if not config.getoption("engine"):
        return True
    if not (version and (name := config.getoption("form"))):
        return bool(version)
    return matrix.without_version(item.nodeid, version).startswith(matrix.form(name, version))


def pytest_terminal_summary(terminalreporter, config):
    for (version, reason), count in sorted(config.stash[RULED_OUT].items()):
        terminalreporter.write_line(f"Deselected on {version}: {count}, as {reason}.")


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") == "true" and reporter and reporter.stats.get("skipped"):
        reporter.write_line("\nA skipped test fails the run when CI=true.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Show with a failure what the servers logged during the test."""
    servers = item.config.stash[SERVERS]
    starts = {server: _log_size(server) for server in servers}
    try:
        return (yield)
    except BaseException:
        for server in servers:
            if _log_size(server) > (start := starts.get(server, 0)):
                text = server.log_path.read_bytes()[start:][-20_000:].decode(errors="replace")
                item.add_report_section("call", f"log of {server.uri}", text)
        raise


def _log_size(server):
    return server.log_path.stat().st_size if server.log_path.exists() else 0


def _serve(stack, config, server):
    config.stash[SERVERS].append(server)
    return stack.enter_context(running_server(server))


@pytest.fixture(scope="session")
def node_of():
    """node_of(version): the session's node, started on first use."""
    with ExitStack() as stack:

        @cache
        def start(version):
            if directory := keep_directory():
                return kept_node(directory, version)
            return stack.enter_context(own_nodes(version))[0]

        yield start


@pytest.fixture(scope="session")
def server_of(pytestconfig):
    """server_of(node, local): the session's server for a node, started on first use and if it has died."""
    with ExitStack() as stack:

        @cache
        def start(node, local):
            return _serve(stack, pytestconfig, Server(node.url, beside=node if local else None))

        def running(node, local=True):
            server = start(node, local)
            if not server.running:
                server.start()
            return server

        yield running


@pytest.fixture(scope="session")
def engine_version(request):
    return request.param


@pytest.fixture(scope="session")
def node(engine_version, node_of):
    return node_of(engine_version)


@pytest.fixture(scope="session")
def node3(node_of):
    return node_of(LATEST)


@pytest.fixture(scope="session")
def server(node, server_of):
    return server_of(node)


@pytest.fixture(scope="session")
def server3(node3, server_of):
    return server_of(node3)


@pytest.fixture(scope="session")
def rest_server(node, server_of):
    return server_of(node, local=False)


@pytest.fixture(scope="session")
def rest_server3(node3, server_of):
    return server_of(node3, local=False)


@pytest.fixture
def client(server):
    with shardflight.connect(server.uri) as client:
        yield client


@pytest.fixture
def client3(server3):
    with shardflight.connect(server3.uri) as client:
        yield client


@pytest.fixture
def start_server(pytestconfig):
    """start_server(cluster_url, beside=node, flags=[...], env={...}): a server for this test alone."""
    with ExitStack() as stack:
        yield lambda cluster_url, **options: _serve(stack, pytestconfig, Server(cluster_url, **options))


@pytest.fixture
def make_index(node):
    with closing(Indexes(node)) as indexes:
        yield indexes


@pytest.fixture
def make_index3(node3):
    with closing(Indexes(node3)) as indexes:
        yield indexes


@pytest.fixture
def proxy(node):
    with HttpProxy(node.url) as proxy:
        yield proxy


@pytest.fixture
def proxy3(node3):
    with HttpProxy(node3.url) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def session_cluster(pytestconfig):
    with running_cluster() as cluster:
        pytestconfig.stash[SERVERS] += cluster.servers
        yield cluster


@pytest.fixture
def cluster(session_cluster):
    """Three nodes with a server beside each. What a test kills is started again for the next."""
    session_cluster.heal()
    return session_cluster


@pytest.fixture
def make_cluster_index(cluster):
    with closing(Indexes(cluster.nodes[0])) as indexes:
        yield indexes
        cluster.heal()


@pytest.fixture(scope="session")
def s3():
    with running_s3() as store:
        yield store
