"""The services that all of a server's calls and connectors share."""

from __future__ import annotations

import ctypes
import logging
import threading
import time
from collections.abc import Callable

from flight_server.core.workers import Workers
from flight_server.operators.duck import configure_sql
from flight_server.operators.sandbox.spill import SpillSpace
from flight_server.operators.steps import ExecutionContext
from flight_server.runtime.definitions import Definitions, DocumentStore
from flight_server.runtime.health import CHECK_SECONDS, Health
from flight_server.runtime.lease_manager import LeaseManager
from flight_server.runtime.leases import LeaseTable
from flight_server.runtime.messages import Abandon, FetchTask, Greeting, Hello, KeepTasks
from flight_server.runtime.own_key import OwnKey
from flight_server.runtime.pacing import RateLimit
from flight_server.runtime.peers import Peers
from flight_server.runtime.plan_cache import PlanCache
from flight_server.runtime.queries import QueryTable
from flight_server.runtime.query_manager import QueryManager
from flight_server.runtime.rotation import Rotation
from flight_server.runtime.settings import Settings
from flight_server.runtime.signing import Signer
from flight_server.runtime.status import StatusReporter
from flight_server.runtime.streams import Streams
from flight_server.runtime.tickets import digest
from flight_server.spi.caller import Authenticator
from flight_server.spi.connector import Catalog, Connector, SplitReader
from flight_server.spi.splits import Split
from shardflight.errors import ShardflightError, Unavailable

_log = logging.getLogger(__name__)

_SWEEP_SECONDS = 0.1
_TRIM_SECONDS = 10.0
_CLOSE_SECONDS = 10.0


class Runtime:
    """One server's state. `authenticator` is None without --auth."""

    def __init__(self, settings: Settings, store: DocumentStore, authenticator: Authenticator | None) -> None:
        self.settings = settings
        self.authenticator = authenticator
        self.connectors: list[Connector] = []  # in the order in which names are looked up
        self.signer = Signer(settings.secret)
        own_key = OwnKey(settings.state_dir)
        self.definitions = Definitions(store, settings.secret or own_key.keys)
        self.plans = PlanCache()
        self.leases = LeaseTable()
        self.queries = QueryTable(self.leases, settings.statement_timeout)
        self.streams = Streams(self.queries, settings.max_streams, settings.stall_timeout)
        self.peers = Peers(settings, self.signer)
        self.lease_manager = LeaseManager(settings, self.leases, self.queries, self.peers)
        self.query_manager = QueryManager(self.queries, self.leases, self.lease_manager, self.peers)
        self.execution = ExecutionContext(Workers(settings.threads, "worker"), settings.state_dir / "spill")
        self.rate_limit = RateLimit(settings.max_read_rate)
        spill = SpillSpace(self.execution.spill_dir, settings.sql_spill_mib)
        configure_sql(settings.sql_memory_mib, settings.threads, spill)
        self.health = Health(settings.state_dir, self.execution.workers, self.queries)
        self.health.keepers.append(own_key.keep)
        self.status = StatusReporter(settings, self.health, self.queries, self.leases, self.peers)
        self.peers.handle(Hello, self._greeting)
        self.peers.handle(Abandon, lambda message: self.streams.abandon(message.call))
        self.peers.handle(KeepTasks, self._keep)
        self.peers.handle(FetchTask, self._kept)
        keep_running(self.queries.sweep, self.streams.sweep, self.lease_manager.sweep, self.peers.sweep)
        keep_running(self.health.check, self.plans.sweep, every=CHECK_SECONDS)
        # glibc keeps what each thread has freed, which over many threads adds up to hundreds of MB.
        if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
            keep_running(lambda: trim(0), every=_TRIM_SECONDS)
        if settings.secret is not None:
            keep_running(Rotation(self.definitions, settings.secret).sweep)

    @property
    def catalogs(self) -> list[Catalog]:
        return [each.catalog for each in self.connectors]

    def reader_of(self, split: Split) -> SplitReader:
        for each in self.connectors:
            if isinstance(split.handle, each.reader.handles):
                return each.reader
        raise Unavailable(f"This server cannot read {split.table.name!r}; start all with the same tables.")

    def is_idle(self) -> bool:
        return not self.leases.all() and not len(self.streams)

    def leases_on_node(self) -> int:
        """Counts this server's own leases, and those of any server that reads its node over REST."""
        names = {*self.peers.membership.own_nodes().values(), self.settings.node}
        elsewhere = {it.info.id for it in self.lease_manager.everywhere() if not names.isdisjoint(it.nodes)}
        return len(elsewhere | {lease.info.id for lease in self.leases.all() if lease.pins})

    def close(self) -> None:
        """Ends all streams and leases, since pins elsewhere would otherwise outlive this process."""
        self.leases.draining = True
        # Not SnapshotLost: a stream whose pin lies elsewhere can go on through another server.
        failure = Unavailable("The server has shut down; read from another.")
        self.streams.cancel_all(failure)

        def end_leases() -> None:
            for lease in self.leases.all():
                self.lease_manager.end(lease.info.id, failure)

        ending = threading.Thread(target=end_leases, name="closing", daemon=True)
        ending.start()
        deadline = time.monotonic() + _CLOSE_SECONDS
        while (ending.is_alive() or len(self.streams)) and time.monotonic() < deadline:
            time.sleep(0.02)

    def _greeting(self, hello: Hello) -> Greeting:
        self.peers.note(hello.sender)
        self.streams.vouch(hello.sender)
        nodes, settings = [*self.peers.membership.own_nodes()], self.settings
        pinned = sum(pin.size for pin in self.leases.pins())
        problem = ("", "") if nodes else self.peers.membership.problem()
        return Greeting(
            nodes, settings.advertise, self.leases.draining, pinned, settings.coordinates, *problem
        )

    def _keep(self, message: KeepTasks) -> bool:
        if (lease := self.leases.get(message.lease)) is not None:
            lease.kept |= {digest(packed): packed for packed in message.tasks}
        return lease is not None

    def _kept(self, message: FetchTask) -> bytes:
        lease = self.leases.get(message.lease)
        return b"" if lease is None else lease.kept.get(message.digest, b"")


def keep_running(*sweeps: Callable[[], None], every: float = _SWEEP_SECONDS) -> None:
    """Calls these in turn on a thread of their own, for as long as the process lives."""

    def run() -> None:
        while True:
            time.sleep(every)
            for sweep in sweeps:
                try:
                    sweep()
                except ShardflightError as error:
                    _log.warning("A sweep failed: %s", error)
                except Exception:
                    _log.exception("A sweep failed")

    threading.Thread(target=run, name="sweeper", daemon=True).start()
