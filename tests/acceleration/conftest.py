from contextlib import closing

import pytest

import shardflight
from flight_server.demo.server import running_server
from tests.acceleration.support import Definer, builder_for
from tests.query.conftest import world_of  # noqa: F401


@pytest.fixture(scope="session")
def builder(node3, tmp_path_factory):
    with running_server(builder_for(node3, tmp_path_factory.mktemp("state"))) as server:
        yield server


@pytest.fixture
def client(builder):
    with shardflight.connect(builder.uri) as client:
        yield client


@pytest.fixture
def define(client):
    with closing(Definer(client)) as definer:
        yield definer


@pytest.fixture
def world(node3, world_of):  # noqa: F811
    return world_of(node3)
