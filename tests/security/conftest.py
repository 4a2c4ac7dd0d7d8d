"""One secured node for the session, its users, and servers that run under the documented role alone."""

from contextlib import closing

import pytest

from tests.security import secured
from tests.security.world import TOTALS, World


@pytest.fixture(scope="session")
def world(pytestconfig):
    version = pytestconfig.getoption("secured") or secured.VERSION
    with secured.secured_node(version) as node, closing(World(node)) as world:
        world.start()
        yield world


@pytest.fixture(scope="session")
def defined(world):
    """Every user may search the names that begin with "shared_"."""
    (world.files / "one.ndjson").write_text('{"n": 7}\n')
    with world.client("admin", world.coordinator) as client:
        for prefix in ("shared", "private"):
            client.define("materialized_view", f"{prefix}_totals", sql=TOTALS)
            client.define("external_collection", f"{prefix}_files", uri=str(world.files))
        client.define("covering_index", "covering", index="staff-1", columns=["n", "email"])
        client.define("skipping_index", "skipping", index="staff-1", columns={"n": "min_max"})


@pytest.fixture
def authority(tmp_path):
    return secured.Authority(tmp_path / "certificates")
