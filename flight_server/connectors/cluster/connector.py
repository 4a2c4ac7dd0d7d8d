"""Puts the cluster's connector together."""

from __future__ import annotations

from functools import partial

from flight_server.connectors.cluster.actions import cluster_actions
from flight_server.connectors.cluster.api.connection import Connection
from flight_server.connectors.cluster.catalog import ClusterCatalog
from flight_server.connectors.cluster.cluster import Cluster
from flight_server.connectors.cluster.doctor import diagnose, engine_version
from flight_server.connectors.cluster.maintenance.consulting import consult
from flight_server.connectors.cluster.maintenance.rounds import BuildContext
from flight_server.connectors.cluster.maintenance.schedule import Maintenance
from flight_server.connectors.cluster.messages import (
    Build,
    Consult,
    Drop,
    Examine,
    Finding,
    PinOrder,
    ReportProgress,
)
from flight_server.connectors.cluster.pins.deletions import unpin_all_deleted
from flight_server.connectors.cluster.pins.local_store import LocalShardStore
from flight_server.connectors.cluster.pins.node_guard import NodeGuard
from flight_server.connectors.cluster.split_reader import ClusterSplitReader
from flight_server.lucene.engine import LuceneEngine
from flight_server.lucene.installation import UnsupportedEngine
from flight_server.runtime.runtime import Runtime, keep_running
from flight_server.spi.connector import Connector

_DISK_CHECK_SECONDS = 2.0


def cluster_connector(
    runtime: Runtime, connection: Connection, engine: LuceneEngine | UnsupportedEngine | None
) -> Connector:
    """Returns the connector, which reads the node beside this server from disk if it has an `engine`."""
    installation = engine.installation if isinstance(engine, LuceneEngine) else engine
    cluster, peers = Cluster(runtime, connection, installation), runtime.peers
    peers.membership = cluster.neighbours
    peers.handle(Examine, lambda question: Finding(*cluster.disk.examine(question.node)))
    peers.handle(Consult, partial(consult, runtime.leases))
    guard = NodeGuard(runtime, cluster.discovery, cluster.disk)
    runtime.lease_manager.listeners.append(guard)
    if isinstance(engine, LuceneEngine):
        _serve_disk(cluster, engine)
        unpin = partial(unpin_all_deleted, connection, runtime.leases)
        keep_running(guard.end_leases_on_full_disks, unpin, every=_DISK_CHECK_SECONDS)
    return Connector(
        ClusterCatalog(cluster),
        ClusterSplitReader(cluster),
        cluster_actions(cluster),
        partial(diagnose, cluster),
        partial(engine_version, cluster),
    )


def _serve_disk(cluster: Cluster, engine: LuceneEngine) -> None:
    runtime, peers, settings = cluster.runtime, cluster.runtime.peers, cluster.runtime.settings
    shards = LocalShardStore(
        runtime.leases, engine.readers, cluster.disk, engine.accelerator, settings.max_pins
    )
    context = BuildContext(cluster.discovery, cluster.disk, shards, engine.accelerator, runtime.execution)
    maintenance = Maintenance(context, runtime.definitions, settings, lambda: runtime.leases.draining)
    engine.profiler.openers.append(context.open_to_profile)
    peers.handle(PinOrder, shards.pin)
    peers.handle(Build, maintenance.build)
    peers.handle(Drop, lambda order: maintenance.drop(order.name))
    peers.handle(ReportProgress, lambda question: [*map(maintenance.survey, question.definitions)])
