"""A server warms up on a shard of its own, and then reads as any other does."""

import pytest

from tests.support.reading import read

pytestmark = pytest.mark.full


def test_the_warm_up_succeeds_and_leaves_nothing_behind(node, make_index, start_server):
    # The sample shard has fields of these names, with other values.
    documents = [{"status": 490 + n, "level": f"L{n}"} for n in range(20)]
    index = make_index({"status": "short", "level": "keyword"}, documents)
    server = start_server(node.url, beside=node, flags=["--warm-up"])
    log = server.log_path.read_text()
    assert "Warmed up" in log, log
    assert not [*server.state_dir.glob(f"warm-up-{server.pid}-*")]
    table = read(server, index, columns=["status", "level"], where="status >= 500", read="local")
    assert table.sort_by("status").to_pylist() == documents[10:]
