"""A lease across the servers that hold its pins: taken, renewed, released, listed and let lapse."""

from __future__ import annotations

import logging
import secrets
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from flight_server.cluster.autoscale import DrainLeases
from flight_server.cluster.discovery import Discovery
from flight_server.execution.disk import Disk
from flight_server.execution.leases import Lease, LeaseTable
from flight_server.execution.messages import Held, ListLeases, Release, Renew
from flight_server.execution.peers import Peers
from flight_server.execution.settings import Settings
from flight_server.execution.tickets import Terms
from flight_server.telemetry.logs import fields
from shardflight.errors import ShardflightError, SnapshotLost

_log = logging.getLogger(__name__)

_DISK_CHECK_SECONDS = 2.0
_KEEP_ALIVE_SECONDS = 15.0


class Keeper:
    def __init__(
        self, settings: Settings, leases: LeaseTable, peers: Peers, discovery: Discovery, disk: Disk
    ) -> None:
        self._settings = settings
        self._leases = leases
        self._peers = peers
        self._discovery = discovery
        self._disk = disk
        self._drain_leases = DrainLeases(discovery.connection, settings.drain_leases)
        self._pool = ThreadPoolExecutor(16, "leases")
        self._busy: dict[tuple[str, str], Future[object]] = {}
        self._disk_checked = 0.0

    def acquire(self, deadline: float | None = None) -> Lease:
        settings = self._settings
        deadline = deadline or time.time() + settings.lease_max
        lease = self._leases.open(
            Terms(secrets.token_urlsafe(9), self._peers.own_uri, settings.lease_ttl, deadline)
        )
        lease.holders = set()
        return lease

    def hold_nodes(self, lease: Lease, nodes: dict[str, str]) -> None:
        """Keeps an autoscaler from removing these nodes, given by name and id, while the lease lives."""
        lease.nodes |= nodes.keys()
        if nodes:
            lease.drain_token = self._drain_leases.acquire(sorted(nodes.values()), lease.terms.ttl)

    def renew(self, terms: Terms) -> Held | None:
        return _merged(self._spread(terms, Renew(terms.id, relay=True), Renew(terms.id)))

    def release(self, terms: Terms) -> bool:
        return bool(self._spread(terms, Release(terms.id, relay=True), Release(terms.id)))

    def everywhere(self) -> list[Held]:
        by_id: dict[str, list[Held]] = {}
        for reply in self._peers.tell([self._peers.own_uri, *self._others()], ListLeases(), list[Held]):
            for held in reply:
                by_id.setdefault(held.terms.id, []).append(held)
        return [merged for each in by_id.values() if (merged := _merged(each))]

    def answer(self, message: Renew | Release) -> list[Held]:
        """Acts on this server's share of a lease and, if asked to, on those of its holders."""
        if isinstance(message, Renew):
            lease = self._leases.renew(message.lease)
            if lease is not None:
                self._in_background("keep", lease, self._keep_alive)
            held = [] if lease is None else [describe(lease)]
        else:
            lease = self._leases.get(message.lease)
            held = [] if lease is None else [describe(lease)]
            self.end(message.lease, "The read's lease has been released; plan it again.")
        if lease is not None and message.relay and lease.holders:
            self._peers.tell(list(lease.holders), type(message)(message.lease), list[Held])
        return held

    def end(self, id_: str, cause: str) -> None:
        lease = self._leases.end(id_, SnapshotLost(cause))
        if lease is not None and lease.drain_token is not None:
            self._drain_leases.release(lease.drain_token)

    def sweep(self) -> None:
        """Returns at once; whatever may wait runs beside it."""
        now = time.time()
        self._busy = {key: future for key, future in self._busy.items() if not future.done()}
        for lease in self._leases.all():
            terms = lease.terms
            if now >= terms.deadline or (now >= lease.expires and not lease.users):
                self._in_background("end", lease, self._lapse)
            elif lease.users and lease.expires < min(now + terms.ttl * 2 / 3, terms.deadline):
                self._leases.renew(terms.id)
                self._in_background("renew", lease, lambda each: self.renew(each.terms))
        if time.monotonic() > self._disk_checked + _DISK_CHECK_SECONDS and ("disk", "") not in self._busy:
            self._disk_checked = time.monotonic()
            self._busy["disk", ""] = self._pool.submit(self._end_on_full_disks)

    def _spread(self, terms: Terms, relayed: Renew | Release, plain: Renew | Release) -> list[Held]:
        """The coordinator knows the holders. Without it, every server is told."""
        replies = self._peers.tell([terms.coordinator], relayed, list[Held])
        if not any(replies):
            replies = self._peers.tell([self._peers.own_uri, *self._others()], plain, list[Held])
        return [held for reply in replies for held in reply]

    def _others(self) -> list[str]:
        if not self._settings.secret:
            return []
        try:
            return self._peers.others(node for node in self._discovery.nodes().values() if node.holds_data)
        except ShardflightError:
            return [uri for uri in self._settings.peers.values() if uri != self._peers.own_uri]

    def _in_background(self, name: str, lease: Lease, work: Callable[[Lease], object]) -> None:
        running = self._busy.get((name, lease.terms.id))
        if running is None or running.done():
            self._busy = {**self._busy, (name, lease.terms.id): self._pool.submit(work, lease)}

    def _keep_alive(self, lease: Lease) -> None:
        if lease.drain_token is not None:
            self._drain_leases.renew(lease.drain_token, lease.terms.ttl)
        if time.monotonic() > lease.kept_alive + _KEEP_ALIVE_SECONDS:
            lease.kept_alive = time.monotonic()
            for pin in list(lease.pins.values()):
                pin.snapshot.keep_alive()

    def _lapse(self, lease: Lease) -> None:
        capped = time.time() >= lease.terms.deadline
        if capped or time.time() >= lease.expires:
            _log.info("A lease ended", extra=fields(lease=lease.terms.id, at="cap" if capped else "ttl"))
            why = "reached the server's --lease-max" if capped else "was not renewed"
            self.end(lease.terms.id, f"The read's lease {why}; plan it again.")

    def _end_on_full_disks(self) -> None:
        places = {
            lease: {pin.node: pin.folder for pin in list(lease.pins.values()) if pin.folder}
            for lease in self._leases.all()
        }
        if not any(places.values()):
            return
        settings = self._discovery.settings()
        for lease, folders in places.items():
            if any(self._disk.is_past("high", folder, node, settings) for node, folder in folders.items()):
                _log.warning("A lease ended at the high disk watermark", extra=fields(lease=lease.terms.id))
                self.end(
                    lease.terms.id,
                    "The node's disk is past its high watermark, which ends leases; plan again.",
                )


def describe(lease: Lease) -> Held:
    return Held(lease.terms, lease.node_names(), lease.expires)


def _merged(shares: Iterable[Held]) -> Held | None:
    shares = list(shares)
    if not shares:
        return None
    nodes = sorted({node for share in shares for node in share.nodes})
    return Held(shares[0].terms, nodes, max(share.expires for share in shares))
