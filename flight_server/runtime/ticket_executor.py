"""Redeems tickets: here, through the server that holds the split, or from a later version of it."""

from __future__ import annotations

import time
from contextlib import closing
from functools import partial
from itertools import islice

import msgspec
from msgspec.structs import replace

from flight_server.core.batches import Batches
from flight_server.core.cancellation import CancellationToken
from flight_server.operators.slicing import sendable
from flight_server.operators.steps import apply_steps
from flight_server.planner.sources import BlockJoin, SpatialJoin
from flight_server.runtime.forwarding import Opening, Resume, Rows, forward
from flight_server.runtime.gathering import GatherExecutor
from flight_server.runtime.joining import JoinExecutor
from flight_server.runtime.messages import FetchTask, LeaseShare, Renew
from flight_server.runtime.pacing import Meter
from flight_server.runtime.peers import PeerDown
from flight_server.runtime.runtime import Runtime
from flight_server.runtime.tickets import Kept, Ticket, pack, unpack
from flight_server.runtime.work import Work, current_work
from flight_server.spi.caller import Caller
from flight_server.spi.connector import AccessPath, ReadContext, lost
from flight_server.spi.lease import LeaseInfo
from flight_server.spi.splits import Split
from flight_server.spi.tasks import Task
from flight_server.telemetry import metrics
from shardflight.errors import SnapshotLost, Unavailable


class TicketExecutor:
    """Redeems one caller's tickets."""

    def __init__(self, runtime: Runtime, caller: Caller) -> None:
        self._runtime = runtime
        self._caller = caller
        self._leases = runtime.leases
        self._peers = runtime.peers

    def redeem(
        self, sealed: bytes, resume: Resume | None, forwarded: bool, cancellation: CancellationToken
    ) -> Rows:
        ticket = self._runtime.signer.unseal(sealed, Ticket, "ticket")
        self._caller.require_lease(ticket.lease)
        rows = self._caller.guarded(
            ticket.lease, self._redeem(ticket, sealed, resume, forwarded, cancellation)
        )
        if (lease := self._leases.get(ticket.lease.id)) is not None:
            lease.renew_credentials(self._caller.authorization)
        return rows

    def gather(self, info: LeaseInfo, task: Task, cancellation: CancellationToken) -> Rows:
        """Gives the rows of a task that this caller has just planned here, with no ticket."""

        def rows() -> Rows:
            self._runtime.queries.enter(current_work(), info)
            with self._leases.using(info.id, cancellation):
                yield from self._gatherer(info).run(task, cancellation)

        return self._caller.guarded(info, rows())

    def _redeem(
        self,
        ticket: Ticket,
        sealed: bytes,
        resume: Resume | None,
        forwarded: bool,
        cancellation: CancellationToken,
    ) -> Rows:
        info, split = ticket.lease, ticket.split
        self._runtime.queries.enter(current_work(), info)
        if time.time() >= info.deadline:
            raise SnapshotLost("The ticket is older than the server's --lease-max; plan the read again.")
        with self._leases.using(info.id, cancellation) as lease:
            if lease is not None:
                self._runtime.lease_manager.renew_if_due(lease)  # the sweep misses a short stream
            holder = info.coordinator if split is None else split.holder
            gathers = self._runtime.settings.coordinates and (lease is not None or not ticket.by_digest)
            if split is None and gathers:
                self._announce(info)
                task = unpack(self._whole(ticket).task)
                batches = self._gatherer(info).run(task, cancellation)
                yield from _opened(task, info.id if task.repeatable else None, resume, batches)
            elif split is not None and (path := self._runtime.reader_of(split).access_path(split, lease)):
                self._announce(info)
                yield from self._here(self._whole(ticket), path, resume, cancellation)
            elif not forwarded and holder != self._peers.own_uri:
                yield from self._through(holder, ticket, sealed, resume, cancellation)
            else:
                yield from self._replaced(ticket, resume, cancellation)

    def _announce(self, info: LeaseInfo) -> None:
        if self._leases.get(info.id) is None:
            self._runtime.query_manager.announce(info)

    def _here(
        self, ticket: Ticket, path: AccessPath, resume: Resume | None, cancellation: CancellationToken
    ) -> Rows:
        info, split, task = ticket.lease, ticket.split, unpack(ticket.task)
        assert split is not None
        read = self._read_split if isinstance(task.source, SpatialJoin) else self._read_here
        version = f"{info.id}.{split.number}" if path.resumable else None
        with closing(_opened(task, version, resume, read(info, split, task, cancellation))) as rows:
            try:
                opening = next(rows)
            except SnapshotLost:
                # A pin that lies elsewhere, as a point in time does, can die without its lease.
                if cancellation.is_cancelled or resume or not (path.resumable and self._can_replace(ticket)):
                    raise
            else:
                yield opening
                yield from rows
                return
        yield from self._replaced(ticket, resume, cancellation)

    def _through(
        self,
        holder: str,
        ticket: Ticket,
        sealed: bytes,
        resume: Resume | None,
        cancellation: CancellationToken,
    ) -> Rows:
        passed_on = forward(self._peers, self._caller, holder, sealed, resume, cancellation)
        with closing(passed_on) as rows, current_work().waiting():
            try:
                opening = next(rows)
            except PeerDown as error:
                if ticket.split is None and not ticket.by_digest:
                    raise Unavailable(
                        f"This server has --role data, and {error}; read at another coordinator."
                    ) from None
            else:
                yield opening
                for batch in rows:
                    metrics.FORWARDED_ROWS.inc(len(batch))  # type: ignore[arg-type]
                    yield batch
                return
        yield from self._replaced(ticket, resume, cancellation)

    def _can_replace(self, ticket: Ticket) -> bool:
        split = None if ticket.is_input else ticket.split
        return split is not None and self._runtime.reader_of(split).can_replace(split)

    def _replaced(self, ticket: Ticket, resume: Resume | None, cancellation: CancellationToken) -> Rows:
        self._runtime.query_manager.announce(ticket.lease)
        if resume is not None or not self._can_replace(ticket):
            raise lost("")
        whole = self._whole(ticket)
        task, split = unpack(whole.task), whole.split
        assert split is not None
        reader = self._runtime.reader_of(split)
        with reader.replacement(split, task.source, whole.lease, self._caller, cancellation) as found:
            batches = self._read_split(*found, task, cancellation) if found else _no_rows()
            yield from _opened(task, None, None, batches)

    def _whole(self, ticket: Ticket) -> Ticket:
        """Returns the ticket with what a large plan has left out of it."""
        if not ticket.by_digest:
            return ticket
        kept = msgspec.msgpack.decode(self._kept(ticket.lease, ticket.task), type=Kept)
        split = ticket.split and replace(ticket.split, table=kept.table)
        return Ticket(ticket.lease, split, self._kept(ticket.lease, kept.task))

    def _kept(self, info: LeaseInfo, digest: bytes) -> bytes:
        for uri in (self._peers.own_uri, info.coordinator):
            if found := b"".join(self._peers.tell([uri], FetchTask(info.id, digest), bytes)):
                return found
        raise lost(", and so is its plan")

    def _read_split(
        self, info: LeaseInfo, split: Split, task: Task, cancellation: CancellationToken
    ) -> Batches:
        """Yields the rows of that very version, from its holder or, if any server can read it, from here."""
        is_own, reader = split.holder == self._peers.own_uri, self._runtime.reader_of(split)
        if isinstance(task.source, BlockJoin) or (isinstance(task.source, SpatialJoin) and is_own):
            yield from self._joiner(info).run(split, task, cancellation)
            return
        if not is_own:
            reader.authorize(split, self._caller, "peer")
            with closing(self._from_peer(split.holder, info, split, task, cancellation)) as batches:
                try:
                    first = list(islice(batches, 1))
                except SnapshotLost:
                    if cancellation.is_cancelled or reader.access_path(split, None) is None:
                        raise
                else:
                    while first:
                        yield first.pop()
                    yield from batches
                    return
        if isinstance(task.source, SpatialJoin):
            yield from self._read_split(info, replace(split, holder=self._peers.own_uri), task, cancellation)
        else:
            yield from self._read_here(info, split, task, cancellation)

    def _read_here(
        self, info: LeaseInfo, split: Split, task: Task, cancellation: CancellationToken
    ) -> Batches:
        runtime, reader = self._runtime, self._runtime.reader_of(split)

        meter = Meter(runtime.rate_limit, current_work(), _clock(split, task, "here"), cancellation)
        with self._leases.using(info.id, cancellation) as lease:
            if (path := reader.access_path(split, lease)) is None:
                raise lost("")
            reader.authorize(split, self._caller, path.name)
            context = ReadContext(
                task.schema, lease, runtime.execution, cancellation, meter.pace, partial(self._kept, info)
            )
            read = reader.read(split, task.source, context)
            read = self._renewing(info, read) if lease is None else read
            rows, size = metrics.ROWS.labels(path.name), metrics.BYTES.labels(path.name)
            with closing(apply_steps(meter.passing(read), task.steps, runtime.execution)) as batches:
                for batch in batches:
                    rows.inc(batch.num_rows)
                    size.inc(batch.nbytes)
                    yield batch

    def _renewing(self, info: LeaseInfo, batches: Batches) -> Batches:
        """Tells the coordinator that its plan is being read, on a server with no share in the lease."""
        renewed = float("-inf")
        with closing(batches):
            for batch in batches:
                if time.monotonic() > renewed + info.ttl / 4:
                    renewed = time.monotonic()
                    self._peers.tell([info.coordinator], Renew(info.id, relay=True), list[LeaseShare])
                yield batch

    def _gatherer(self, info: LeaseInfo) -> GatherExecutor:
        return GatherExecutor(partial(self._read_split, info), self._runtime.execution)

    def _joiner(self, info: LeaseInfo) -> JoinExecutor:
        settings, read = self._runtime.settings, partial(self._read_split, info)
        hand_over = None if settings.coordinates else partial(self._from_peer, info.coordinator, info, None)
        return JoinExecutor(
            info.id, read, self._gatherer(info).run, hand_over, self._runtime.execution, settings.join_rows
        )

    def _from_peer(
        self, uri: str, info: LeaseInfo, split: Split | None, task: Task, cancellation: CancellationToken
    ) -> Batches:
        sealed = self._runtime.signer.seal(Ticket(info, split, pack(task), is_input=True))
        clock = _clock(split, task, uri)
        try:
            with closing(forward(self._peers, self._caller, uri, sealed, None, cancellation, True)) as rows:
                while True:
                    with clock.waiting():
                        item = next(rows, None)
                    if item is None:
                        return
                    if not isinstance(item, Opening):
                        yield item
        except PeerDown as error:
            raise lost(f", as {error}") from None


def _clock(split: Split | None, task: Task, place: str) -> Work:
    """Returns the work for which this read is progress. One that it has made before is not."""
    work, read = current_work(), (split and split.number, place, hash(msgspec.msgpack.encode(task)))
    return work if work.is_first(read) else Work()


def _opened(task: Task, version: str | None, resume: Resume | None, batches: Batches) -> Rows:
    if resume is not None and resume.version != version:
        raise lost("")
    batches = task.typed(batches)
    with closing(batches), closing(sendable(resume.rest_of(batches) if resume else batches)) as sent:
        first = list(islice(sent, 1))  # a pin shows only now whether it is still there
        yield Opening(task.schema, version)
        while first:
            yield first.pop()
        yield from sent


def _no_rows() -> Batches:
    yield from ()
