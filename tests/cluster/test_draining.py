"""SIGTERM, `wait-drained`, and Lucenia's drain leases against a fake in front of a real node."""

import json
import signal
import socketserver
import subprocess
import sys
import threading

import pyarrow as pa
import pytest
from pyarrow import flight

from flight_server.demo.process import free_port
from shardflight.errors import Unavailable
from tests.cluster.helpers import (
    NARROW,
    WIDE,
    Halfway,
    assert_whole,
    locations,
    logged,
    on_lease,
    plan,
    redeem,
    release,
)
from tests.support.http_proxy import HttpProxy, Reply
from tests.support.waiting import eventually

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("tidy")]

FIRST_ZONE = {"attributes": {"zone": "zone-0"}}


def wait_drained(address, timeout):
    command = [sys.executable, "-m", "flight_server", "wait-drained", "--admin", address]
    return subprocess.Popen(
        [*command, "--timeout", str(timeout)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )


def outcome(process):
    output = process.communicate(timeout=120)[0]
    return process.returncode, output.strip()


def begin_draining(server):
    server.signal(signal.SIGTERM)
    eventually(lambda: server.admin.get("/readyz").status_code == 503)


def test_sigterm_takes_no_new_pins_finishes_its_leases_and_exits(cluster, still, another, connect):
    server = another(beside=cluster.nodes[0])
    coordinator = another(peers={"node-0": server.uri})
    with connect(coordinator).scan(still.name, columns=WIDE, prefer=FIRST_ZONE).partitions() as partitions:
        reading = Halfway(partitions[:1])
        begin_draining(server)
        hook = wait_drained(server.admin_address, 120)
        assert server.admin.get("/healthz").status_code == 200
        with pytest.raises(flight.FlightUnavailableError, match="shutting down"):
            plan(server, still)
        info = plan(coordinator, still, prefer=FIRST_ZONE, read="local")
        assert all(locations(endpoint)[0] != server.uri for endpoint in info.endpoints)
        assert any(locations(endpoint)[1] == server.uri for endpoint in info.endpoints)
        release(coordinator, info)
        assert_whole(pa.concat_tables([reading.finish(0), *(each.to_table() for each in partitions[1:])]))
        assert server.metric("shardflight_rows_total", path="local") and hook.poll() is None
    assert server.child.wait(60) == 0
    assert outcome(hook)[0] == 0


def test_at_its_deadline_a_server_frees_what_it_holds_and_its_streams_go_on_elsewhere(
    cluster, still, another, connect
):
    server = another("--drain-timeout", "0.5")
    cluster.wait_served(server)
    client = connect(server)
    by_rest = client.scan(still.name, columns=WIDE, read="rest").partitions()
    with by_rest, client.scan(still.name, columns=WIDE, sort="n").partitions() as merged:
        over_rest, merging = Halfway(by_rest), Halfway(merged)
        assert server.stop(60) == 0
        with pytest.raises(Unavailable, match="again"):
            over_rest.finish(0)
        assert_whole(merging.finish(0))
        del over_rest


def test_sigterm_waits_for_a_write_and_refuses_new_ones(cluster, make_cluster_index, another):
    index, server = make_cluster_index({"n": "long"}), another()
    table = pa.table({"n": [1, 2, 3]})
    descriptor = flight.FlightDescriptor.for_command(json.dumps({"index": index.name}))

    def has(rows):
        index.refresh()
        return index.count() == rows

    with flight.connect(server.uri) as client:
        writer, replies = client.do_put(descriptor, table.schema)
        eventually(lambda: writer.write_table(table) or not has(0))
        begin_draining(server)
        with pytest.raises(flight.FlightUnavailableError, match="shutting down"):
            client.do_put(descriptor, table.schema)[0].close()
        writer.write_table(table)
        writer.done_writing()
        while (reply := replies.read()) is not None:
            last = reply
        writer.close()
    assert has(json.loads(last.to_pybytes())["written"])
    assert server.child.wait(60) == 0


def test_wait_drained_counts_leases_that_read_the_node_over_rest(cluster, still, another):
    coordinator, address = another(), cluster.servers[0].admin_address
    info = plan(coordinator, still, read="rest", prefer=FIRST_ZONE)
    eventually(lambda: cluster.servers[0].admin.get("/leases").text == "1\n")
    assert outcome(wait_drained(address, 0)) == (1, "The node still holds 1 lease(s) after 0 s.")
    hook = wait_drained(address.removeprefix("127.0.0.1"), 120)
    release(coordinator, info)
    assert outcome(hook) == (0, "The node holds no lease.")


def test_wait_drained_tells_a_server_that_is_gone_from_one_that_does_not_answer():
    with socketserver.TCPServer(("127.0.0.1", 0), socketserver.BaseRequestHandler) as hangs_up:
        threading.Thread(target=hangs_up.serve_forever, args=(0.02,), daemon=True).start()
        addresses = (f"127.0.0.1:{free_port()}", f"127.0.0.1:{hangs_up.server_address[1]}", "off")
        gone, mute, wrong = map(outcome, [wait_drained(address, 0.3) for address in addresses])
        hangs_up.shutdown()
    assert gone[0] == 0 and "holds no lease" in gone[1]
    assert mute[0] == 1 and "has not answered" in mute[1]
    assert wrong[0] == 2 and "not an address" in wrong[1]


class FakeAutoscaler:
    def __init__(self, proxy):
        self.held, self.renewed = {}, set()
        self._taken = 0
        proxy.rule(r"POST /_autoscale/lease$", self._take)
        proxy.rule(r"POST /_autoscale/lease/.+/renew$", self._renew)
        proxy.rule(r"DELETE /_autoscale/lease/.+", self._release)

    def _take(self, request):
        self._taken += 1
        self.held[token := f"token {self._taken}?"] = request.json()
        return Reply.of({"token": token})

    def _renew(self, request):
        self.renewed.add(request.path.split("/")[3])
        return Reply.of({})

    def _release(self, request):
        del self.held[request.path.split("/")[3]]
        return Reply(200, b"")


def test_drain_leases_follow_a_read_and_outlive_its_coordinator(cluster, still, another, connect):
    ids = {
        node["name"]: id_ for id_, node in cluster.nodes[0].call("GET", "/_nodes/settings")["nodes"].items()
    }
    with HttpProxy(cluster.nodes[0].url) as proxy:
        busy = proxy.answer(r"POST /_autoscale/lease$", {"error": "busy"}, 503, times=1)
        autoscaler = FakeAutoscaler(proxy)
        holder = another(beside=cluster.nodes[0], url=proxy.url)
        coordinator = another(url=proxy.url, peers={"node-0": holder.uri})
        connect(coordinator).scan(still.name).explain()
        assert not proxy.count("_autoscale")

        info = plan(coordinator, still)
        assert busy.hits and not autoscaler.held
        nodes = on_lease(coordinator, "renew_lease", info)["nodes"]
        [body] = eventually(lambda: [*autoscaler.held.values()])
        assert body == {"node_ids": sorted(ids[name] for name in nodes), "ttl": "60s"}
        eventually(lambda: on_lease(holder, "renew_lease", info) and autoscaler.renewed == {*autoscaler.held})
        release(holder, info)
        assert not autoscaler.held

        info = plan(coordinator, still, prefer=FIRST_ZONE)
        [orphaned] = autoscaler.held
        coordinator.kill()
        eventually(lambda: on_lease(holder, "renew_lease", info) and len(autoscaler.held) == 2)
        assert [*autoscaler.held.values()][1]["node_ids"] == [ids["node-0"]]
        assert_whole(redeem(holder, *info.endpoints))
        release(holder, info)
        assert [*autoscaler.held] == [orphaned]


def test_plain_opensearch_costs_one_warning(cluster, still, another, connect):
    with HttpProxy(cluster.nodes[0].url) as proxy:
        server = another(url=proxy.url)
        for _ in range(3):
            assert_whole(connect(server).scan(still.name, columns=NARROW).to_table())
        assert proxy.count("_autoscale") == 1
        assert [line["level"] for line in logged(server, "drain lease")] == ["warning"]
