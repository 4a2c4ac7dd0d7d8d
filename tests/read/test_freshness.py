"""`fresh` sees every acknowledged write, at the cost of few flushes; `committed` causes none."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import shardflight
from tests.support.plain_flight import numbers
from tests.support.reading import explain, read

NEVER_REFRESHED = {"refresh_interval": -1}


def caused(index):
    stats = index.call("GET", "/_stats/flush,refresh")["_all"]["primaries"]
    return stats["flush"]["total"], stats["refresh"]["external_total"]


@pytest.mark.parametrize("path", ["local", "rest"])
def test_committed_lags_and_causes_nothing_while_fresh_sees_all(server, make_index, path):
    index = make_index({"n": "long"}, [{"n": 1}], settings=NEVER_REFRESHED)
    index.flush()
    index.refresh()
    index.add([{"n": 2}])
    flushes, refreshes = caused(index)
    assert numbers(read(server, index, read=path, consistency="committed")) == [1]
    assert caused(index) == (flushes, refreshes)
    assert numbers(read(server, index, read=path)) == [1, 2]
    assert caused(index) == (flushes + (path == "local"), refreshes + (path == "rest"))


def test_an_idle_index_is_not_flushed_again(server3, make_index3):
    index = make_index3({"n": "long"}, [{"n": 1}], shards=2)
    read(server3, index, read="local")
    before = server3.metric("shardflight_flushes_total")
    read(server3, index, read="local")
    assert server3.metric("shardflight_flushes_total") == before


def test_many_plans_under_constant_indexing_are_fresh_and_share_flushes(server, make_index):
    index = make_index({"n": "long"}, shards=2, settings=NEVER_REFRESHED)
    acknowledged, stop = set(), threading.Event()

    def write(first):
        for start in range(first, 10**9, 60):
            if stop.is_set():
                return
            index.add({"n": n} for n in range(start, start + 20))
            acknowledged.update(range(start, start + 20))

    def check(_):
        wanted = acknowledged.copy()
        found = client.scan(index.name, read="local").to_table()["n"].to_pylist()
        assert len(found) == len(set(found))
        assert wanted <= set(found)
        return len(wanted)

    before, began = server.metric("shardflight_flushes_total"), time.monotonic()
    with shardflight.connect(server.uri) as client, ThreadPoolExecutor(15) as pool:
        writers = [pool.submit(write, first) for first in (0, 20, 40)]
        try:
            checked = list(pool.map(check, range(36)))
        finally:
            stop.set()
        for writer in writers:
            writer.result()
    assert max(checked) > 0
    assert 0 < server.metric("shardflight_flushes_total") - before <= time.monotonic() - began + 1


def test_a_refused_flush_sends_the_read_to_rest(node3, proxy3, start_server, make_index3):
    index = make_index3({"n": "long"}, [{"n": 1}], settings=NEVER_REFRESHED)
    proxy3.forbid("/_flush")
    server = start_server(proxy3.url, beside=node3)
    assert numbers(read(server, index)) == [1]
    [partition] = explain(server, index)["partitions"]
    assert (partition["path"], "could not be flushed" in partition["reason"]) == ("rest", True)
    assert server.metric("shardflight_fallbacks_total", reason="not_fresh") == 2
    with pytest.raises(shardflight.Unavailable, match="could not be flushed"):
        read(server, index, read="local")
