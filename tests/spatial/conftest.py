from contextlib import closing
from functools import cache
from types import SimpleNamespace

import pytest

import shardflight
from flight_server.demo.server import Server, running_server
from tests.spatial.shapes import OFF_GRID, Answers, index_of, lattice_points, lattice_shapes
from tests.support.indexes import Indexes


@pytest.fixture(scope="session")
def sf(server3):
    with shardflight.connect(server3.uri) as client:
        yield client


@pytest.fixture(scope="module")
def cramped_server(node3):
    """It serves partitions and coordinates, and joins block by block unless the right side is tiny."""
    with running_server(Server(node3.url, beside=node3, flags=["--join-rows", "25"])) as server:
        yield server


@pytest.fixture(scope="module")
def cramped(cramped_server):
    with shardflight.connect(cramped_server.uri) as client:
        yield client


@pytest.fixture(scope="module")
def make(node3):
    with closing(Indexes(node3)) as indexes:
        yield indexes


@pytest.fixture(scope="module")
def world(make):
    """Indexes of `points`, `shapes` and `others` on one lattice, and the `answers` for any two."""
    lists = {
        "points": [*lattice_points(OFF_GRID, 4), None],
        "shapes": [*lattice_shapes(1, 50, OFF_GRID, 4), None],
        "others": [*lattice_shapes(2, 30, OFF_GRID, 4), None],
    }
    indexes = {
        name: index_of(make, "geo_point" if name == "points" else "geo_shape", shapes, shards=2)
        for name, shapes in lists.items()
    }
    answers = cache(lambda left, right: Answers(lists[left], lists[right]))
    return SimpleNamespace(lists=lists, indexes=indexes, answers=answers, **indexes)
