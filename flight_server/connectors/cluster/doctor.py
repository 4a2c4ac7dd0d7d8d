"""The cluster's part of `doctor`: whether each data node is read from disk and, if not, why."""

from __future__ import annotations

from flight_server.connectors.cluster.api.callers import hides_roles
from flight_server.connectors.cluster.api.discovery import AccountDiscovery
from flight_server.connectors.cluster.api.point_in_time_budget import open_points
from flight_server.connectors.cluster.api.product import identify
from flight_server.connectors.cluster.cluster import Cluster
from flight_server.connectors.cluster.messages import Examine, Finding
from flight_server.connectors.cluster.pins.neighbours import Neighbour
from flight_server.index.changes.table import RETENTION_SETTING
from flight_server.index.topology import Node
from flight_server.runtime.peers import Peers
from flight_server.spi.caller import Caller
from shardflight.errors import ShardflightError
from shardflight.protocol.messages import Diagnosis, NodeHealth


def engine_version(cluster: Cluster) -> str:
    """Returns the engine and its version, asked anew so that `status` shows a cluster that is down."""
    engine = identify(cluster.discovery.connection)
    product = "Elasticsearch" if engine.elasticsearch else "OpenSearch"
    return f"{product} {engine.number or 'of an unknown version'}"


def diagnose(cluster: Cluster, caller: Caller) -> Diagnosis:
    if caller.name:
        cluster.connection_of(caller).send("GET", "/_nodes/_local/os")  # the caller must see the nodes
    discovery, peers = cluster.discovery, cluster.runtime.peers
    engine = discovery.engine()
    name = " ".join(filter(None, (engine.name, f"({discovery.connection.urls[0]})")))
    nodes = sorted(
        (node for node in discovery.nodes(anew=True).values() if node.holds_data), key=lambda n: n.name
    )
    warnings = []
    if not nodes:
        warnings.append(
            "The cluster does not let this server list its nodes, so every read goes over REST; grant "
            "cluster:monitor/nodes/info."
        )
    if not discovery.may_see_shards():
        warnings.append(
            "The cluster does not let this server see where shards lie, so every read goes over REST; grant "
            "indices:admin/shards/search_shards and indices:monitor/stats."
        )
    if caller.name and not engine.elasticsearch and hides_roles(discovery.connection):
        warnings.append(
            "The cluster does not let this server read its roles, so every caller is read over REST; add "
            "the server's role to plugins.security.restapi.roles_enabled on every node."
        )
    if nodes and open_points(discovery.connection, nodes[0].id) is None:
        warnings.append(
            "The cluster does not let this server count open points in time, so reads over REST may leave "
            "too few for others; grant cluster:monitor/nodes/stats."
        )
    neighbours = cluster.neighbours.of(nodes, anew=True)
    return Diagnosis(
        name,
        peers.each(lambda node: _health(peers, node, neighbours[node.id]), nodes),
        warnings,
        [_deletes(discovery)],
    )


def _deletes(discovery: AccountDiscovery) -> str:
    note = (
        f"`since` gives deletes only from disk, and only until a merge drops them. Set an index's "
        f"{RETENTION_SETTING} above the writes that a shard takes between two reads"
    )
    try:
        found = discovery.connection.json("GET", f"/_settings/{RETENTION_SETTING}", {"flat_settings": "true"})
    except ShardflightError:
        return f"{note}."
    count = sum(int(each["settings"].get(RETENTION_SETTING, 0)) > 0 for each in found.values())
    return f"{note}; it is set on {count:,} of the indexes."


def _health(peers: Peers, node: Node, neighbour: Neighbour) -> NodeHealth:
    finding = Finding(neighbour.cause, neighbour.remedy)
    if neighbour.uri is not None and neighbour.refusal is None:
        try:
            finding = peers.call(neighbour.uri, Examine(node.id), Finding)
        except ShardflightError as error:
            finding = Finding(str(error), "See that server's log.")
    reason = f"{finding.cause[:1].upper()}{finding.cause[1:].rstrip('.')}." if finding.cause else ""
    return NodeHealth(node.name, neighbour.location or neighbour.uri, not reason, reason, finding.remedy)
