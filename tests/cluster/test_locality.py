"""Which copy is read, by which server, and how its rows reach the client."""

import os
import subprocess
import sys
from collections import Counter

import pytest
from pyarrow import flight

from flight_server.demo.process import free_port
from flight_server.demo.server import running_server
from shardflight.errors import Unavailable
from tests.cluster.helpers import (
    NARROW,
    ROWS,
    Writer,
    assert_whole,
    copies,
    document,
    load,
    locations,
    logged,
    metadata,
    plan,
    redeem,
    release,
    total,
)
from tests.support.http_proxy import HttpProxy
from tests.support.waiting import eventually

pytestmark = [pytest.mark.full, pytest.mark.usefixtures("tidy")]


def closed_address():
    return f"grpc://127.0.0.1:{free_port()}"


def test_with_every_node_served_all_rows_come_from_disk_and_none_is_forwarded(cluster, still, connect):
    def counts():
        paths = [total(cluster.servers, "rows_total", path=path) for path in ("local", "rest")]
        return [*paths, total(cluster.servers, "forwarded_rows_total")]

    local, *others = counts()
    for server in cluster.servers:
        assert_whole(connect(server).scan(still.name, columns=NARROW).to_table())
    assert counts() == [local + 3 * ROWS, *others]


def test_locations_are_the_holder_the_other_copies_and_the_coordinator(cluster, still, brief):
    info = plan(brief, still)
    for endpoint in info.endpoints:
        beside = {cluster.server_beside(name).uri for name in copies(still)[metadata(endpoint)["shard"]]}
        assert set(locations(endpoint)[:2]) == beside
        assert locations(endpoint)[2:] == [brief.uri]
    assert len({locations(endpoint)[0] for endpoint in info.endpoints}) >= 2
    release(brief, info)


def test_any_server_redeems_any_ticket_from_the_same_snapshot(cluster, busy):
    with Writer(busy) as writer:
        rows = writer.acknowledged
        info = plan(cluster.servers[0], busy)
        eventually(lambda: writer.acknowledged > rows + 9)
        busy.flush()
        forwarded = total(cluster.servers, "forwarded_rows_total")
        first, *others = (redeem(server, *info.endpoints) for server in cluster.servers)
    assert_whole(first, rows)
    assert first.num_rows == info.total_records
    assert all(first.equals(other) for other in others)
    assert total(cluster.servers, "forwarded_rows_total") == forwarded + 2 * first.num_rows
    release(cluster.servers[1], info)


def test_a_sort_a_limit_and_sql_bring_the_nodes_together(cluster, still, brief, connect):
    client = connect(brief)
    top = client.scan(still.name, columns=["n", "_source"], sort="n:desc", limit=5, read="local").to_table()
    assert top["n"].to_pylist() == [ROWS - 1 - each for each in range(5)]
    assert client.scan(still.name, columns=["n"], sort="n").to_table()["n"].to_pylist() == [*range(ROWS)]
    summed = client.sql(f'SELECT sum(n) AS s FROM "{still.name}" WHERE n < 100', read="local").to_table()
    assert summed["s"].to_pylist() == [4950]


def test_groups_from_here_and_from_peers_are_combined(cluster, make_cluster_index, connect):
    documents = [{"word": f"w{n % 3}", "t": n % 50 * 60_000, "n": n} for n in range(900)]
    index = make_cluster_index({"word": "keyword", "t": "date", "n": "long"}, documents, shards=3)
    grouped = total(cluster.servers, "grouped_rows_total")
    sql = f'SELECT word, count(DISTINCT t), sum(n), median(n), min(t) FROM "{index.name}" GROUP BY 1'
    found = connect(cluster.servers[0]).sql(f"{sql} ORDER BY 1", read="local").to_table()
    assert [[*row.values()][:4] for row in found.to_pylist()] == [
        [f"w{k}", 50, sum(range(k, 900, 3)), 448.5 + k] for k in range(3)
    ]
    assert [each.value for each in found[4]] == [0, 0, 0]
    assert total(cluster.servers, "grouped_rows_total") == grouped + 900


@pytest.mark.parametrize("read", ["local", "rest"])
def test_partitions_split_shards(cluster, still, read):
    info = plan(cluster.servers[0], still, partitions=12, read=read)
    parts = [redeem(cluster.servers[1], endpoint) for endpoint in info.endpoints]
    assert len(parts) == 12
    assert max(map(len, parts)) < ROWS / 6
    assert_whole(redeem(cluster.servers[2], *info.endpoints))
    release(cluster.servers[0], info)


def test_excluded_nodes_come_last_and_preferred_ones_first(cluster, make_cluster_index, settings):
    index = make_cluster_index({"n": "long"}, shards=3, replicas=2)
    index.wait_green()
    uris = [server.uri for server in cluster.servers]

    def orders(**request):
        info = plan(cluster.servers[0], index, **request)
        release(cluster.servers[0], info)
        return [[uris.index(uri) for uri in locations(endpoint)] for endpoint in info.endpoints]

    assert Counter(order[0] for order in orders()) == {0: 1, 1: 1, 2: 1}
    assert {order[0] for order in orders(prefer={"attributes": {"zone": "zone-2"}})} == {2}
    # Every node has every shard, so an exclusion can move none.
    settings({"cluster.routing.allocation.exclude._name": "other,*-2"})
    assert {order[-1] for order in orders(prefer={"attributes": {"zone": "zone-2"}})} == {2}
    index.call("PUT", "/_settings", {"index.routing.allocation.exclude.zone": "zone-0"})
    assert {order[0] for order in orders()} == {1}


def test_a_node_whose_server_is_down_is_read_over_rest(cluster, make_cluster_index, another, connect):
    index = load(make_cluster_index, 60, replicas=0)
    away = copies(index)[0][0]
    coordinator = another(peers={away: closed_address()})
    client = connect(coordinator)
    expected = connect(cluster.servers[0]).scan(index.name, read="local").to_table()
    assert client.scan(index.name).to_table().sort_by("n").equals(expected.sort_by("n"))
    shards = sum(nodes == [away] for nodes in copies(index).values())
    assert coordinator.metric("shardflight_fallbacks_total", reason="server_down") == shards
    assert 0 < coordinator.metric("shardflight_rows_total", path="rest") < 60
    with pytest.raises(Unavailable, match=r"Shard \d .* cannot be read from disk: the server at"):
        client.scan(index.name, read="local").to_table()

    health = {node.node: node for node in client.doctor().nodes}
    assert [name for name, node in health.items() if not node.local] == [away]
    assert "does not answer" in health[away].reason and "--peer" in health[away].remedy
    command = [sys.executable, "-m", "shardflight", "doctor", "--uri", coordinator.uri]
    assert away in subprocess.run(command, capture_output=True, text=True).stdout


def test_addresses_that_lead_nowhere_leave_the_one_that_works(cluster, still, another, connect):
    def misdirect(body):
        for node in body["nodes"].values():
            node["http"] = {"publish_address": closed_address().removeprefix("grpc://")}
            node["attributes"]["flight"] = closed_address()

    with HttpProxy(cluster.nodes[0].url) as proxy:
        rule = proxy.rewrite("GET /_nodes/(settings|http)", misdirect)
        peers = {node.name: None for node in cluster.nodes[1:]}
        server = another("--advertise", closed_address(), url=proxy.url, peers=peers)
        assert_whole(connect(server).scan(still.name, columns=NARROW).to_table())
        assert rule.hits and server.metric("shardflight_fallbacks_total", reason="server_down")


def test_a_data_server_on_a_read_only_mount_serves_only_partitions(
    cluster, still, another, connect, tmp_path
):
    node = cluster.nodes[0]
    server = cluster.another_server("--role", "data", "--data-path", tmp_path, beside=node)
    # In the server's own mount namespace, the data is read-only at one path and hidden at the node's.
    script = 'mount --bind "$1" "$2" && mount -o remount,bind,ro "$2" && mount -t tmpfs none "$1"'
    script += ' && ! touch "$2/nodes/0/x" && shift 2 && exec "$@"'
    server.wrapper = ["unshare", "--mount", *["--map-root-user"] * (os.geteuid() != 0)]
    server.wrapper += ["sh", "-c", script, "sh", node.data_path, tmp_path]
    with running_server(server):
        coordinator = another(peers={node.name: server.uri})
        prefer = {"attributes": {"zone": "zone-0"}}
        for request in ({}, {"sort": "n"}, {"where": "n >= 0"}):
            scan = connect(coordinator).scan(
                still.name, columns=NARROW, read="local", prefer=prefer, **request
            )
            assert_whole(scan.to_table())
        assert server.metric("shardflight_rows_total", path="local") > ROWS / 2
        with pytest.raises(ValueError, match="--role data"):
            plan(server, still)

        info = plan(coordinator, still, sort=[{"field": "n"}], prefer=prefer)
        assert server.uri not in locations(info.endpoints[0])
        assert_whole(redeem(server, *info.endpoints))
        release(coordinator, info)


def test_segment_replicas_never_give_a_stale_result(cluster, make_cluster_index, another, connect):
    index = load(make_cluster_index, 40, shards=1, replicas=2, settings={"replication.type": "SEGMENT"})
    primary, replica, _ = copies(index)[0]
    without_primary = another(peers={primary: closed_address()})
    prefer = {"attributes": {"zone": replica.replace("node", "zone")}}
    for rows, (server, read) in enumerate([(cluster.servers[0], "local"), (without_primary, "auto")] * 2, 41):
        index.add({rows - 1: document(rows - 1)})
        assert_whole(
            connect(server).scan(index.name, columns=NARROW, read=read, prefer=prefer).to_table(), rows
        )
    assert without_primary.metric("shardflight_fallbacks_total", reason="server_down") == 2


def test_a_request_id_follows_a_read_to_the_server_that_fails(cluster, still):
    info = plan(cluster.servers[0], still)
    endpoint = info.endpoints[0]
    holder = next(server for server in cluster.servers if server.uri == locations(endpoint)[0])
    other = next(server for server in cluster.servers if server is not holder)
    headers = [(b"x-request-id", b"nightly-7"), (b"shardflight-resume", b"another:1")]
    with flight.connect(other.uri) as client, pytest.raises(flight.FlightUnavailableError, match="plan"):
        client.do_get(endpoint.ticket, flight.FlightCallOptions(headers=headers))
    assert [logged(each, "A call failed")[-1]["request"] for each in (holder, other)] == ["nightly-7"] * 2
    release(other, info)
