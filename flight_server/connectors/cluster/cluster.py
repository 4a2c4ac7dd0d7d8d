"""The cluster as this server knows it, and as each caller may see it."""

from __future__ import annotations

from flight_server.connectors.cluster.access import ClusterCaller
from flight_server.connectors.cluster.api.authorized_discovery import AuthorizedDiscovery
from flight_server.connectors.cluster.api.connection import Connection
from flight_server.connectors.cluster.api.discovery import AccountDiscovery, Discovery
from flight_server.connectors.cluster.api.freshness import Freshener
from flight_server.connectors.cluster.api.point_in_time_budget import PointInTimeBudget
from flight_server.connectors.cluster.api.replication import ClusterReplication
from flight_server.connectors.cluster.api.search import Searcher
from flight_server.connectors.cluster.pins.disk import Disk
from flight_server.connectors.cluster.pins.neighbours import Neighbours
from flight_server.connectors.cluster.pins.pinning import ClusterShardStore
from flight_server.connectors.cluster.pins.rest_pinning import RestPinning
from flight_server.connectors.cluster.rest.shard_reader import RestAccess, RestShardReader
from flight_server.core.workers import Workers
from flight_server.index.changes.tracker import ChangeTracker
from flight_server.index.shard_store import ShardPin, ShardStore
from flight_server.lucene.installation import Installation, UnsupportedEngine
from flight_server.runtime.runtime import Runtime
from flight_server.spi.caller import Caller

# Pages that are being fetched at once; the cluster's own queues are not ours to fill.
_REST_FETCHERS = 32


class Cluster:
    """The parts that all of the connector's calls share."""

    def __init__(
        self, runtime: Runtime, connection: Connection, installation: Installation | UnsupportedEngine | None
    ) -> None:
        self.runtime = runtime
        self.connection = connection
        self.discovery = AccountDiscovery(connection)
        self.disk = Disk(runtime.settings, self.discovery, installation)
        self.neighbours = Neighbours(runtime.settings, runtime.peers, self.discovery, self.disk)
        self._freshener = Freshener(connection)
        self.tracker = ChangeTracker(runtime, ClusterReplication(connection, self._freshener))
        fetchers, budget = (
            Workers(_REST_FETCHERS, "fetcher"),
            PointInTimeBudget(connection, self._points_held),
        )
        self._rest = RestAccess(runtime.execution.workers, fetchers, connection, budget)

    def connection_of(self, caller: Caller) -> Connection:
        return caller.connection if isinstance(caller, ClusterCaller) else self.connection

    def discovery_for(self, caller: Caller) -> Discovery:
        if not isinstance(caller, ClusterCaller):
            return self.discovery
        return AuthorizedDiscovery(self.discovery, caller.connection, caller.identity, caller.allowed)

    def store_for(self, caller: Caller) -> ShardStore:
        """Returns what pins shards for a caller, whose searches over REST are their own."""
        searcher, peers = Searcher(self.connection_of(caller), self.discovery.engine), self.runtime.peers
        rest = RestPinning(self._rest, searcher, self._freshener, self.runtime.leases, peers)
        return ClusterShardStore(peers, self.neighbours, self._freshener, rest)

    def _points_held(self, node: str) -> int:
        pins = (pin for pin in self.runtime.leases.pins() if isinstance(pin, ShardPin))
        return sum(isinstance(pin.reader, RestShardReader) and pin.reader.is_frozen_on(node) for pin in pins)
