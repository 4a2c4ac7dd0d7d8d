import itertools

import pytest

import shardflight
from flight_server.demo.server import Server, running_server
from tests.external.defining import Collections


@pytest.fixture(scope="session")
def external_root(tmp_path_factory):
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="session")
def external_server(node3, external_root):
    with running_server(Server(node3.url, flags=["--external-root", external_root])) as server:
        yield server


@pytest.fixture(scope="session")
def external_client(external_server):
    with shardflight.connect(external_server.uri) as client:
        yield client


_NUMBERS = itertools.count()


@pytest.fixture
def files(external_server, external_client, external_root):
    logged = len(external_server.log())
    (folder := external_root / f"test-{next(_NUMBERS)}").mkdir()
    collections = Collections(external_client, folder)
    yield collections
    collections.close()
    print(*(line for line in external_server.log()[logged:].splitlines() if "Traceback" in line), sep="\n")
