"""One secured node for the session, its users, and servers that run under the documented role alone."""

from contextlib import closing

import pytest

from tests.security import secured
from tests.security.world import World


@pytest.fixture(scope="session")
def world():
    with secured.secured_node() as node, closing(World(node)) as world:
        world.start()
        yield world


@pytest.fixture
def authority(tmp_path):
    return secured.Authority(tmp_path / "certificates")
