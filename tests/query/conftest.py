from contextlib import ExitStack, closing
from functools import cache

import pytest

import shardflight
from tests.query.world import World
from tests.support.indexes import Indexes


@pytest.fixture(scope="session")
def world_of(node_of, server_of):
    with ExitStack() as stack:

        @cache
        def make(node):
            client = stack.enter_context(shardflight.connect(server_of(node).uri))
            return World(stack.enter_context(closing(Indexes(node))), client)

        yield make


@pytest.fixture
def world(node, server, world_of):
    return world_of(node)


@pytest.fixture
def world3(node3, server3, world_of):
    return world_of(node3)
