"""Pins every shard of a read: on the disk of one of its copies if it can, and otherwise over REST."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Protocol

from flight_server.connectors.cluster.api.freshness import Freshener
from flight_server.connectors.cluster.api.identity import history_of
from flight_server.connectors.cluster.messages import GroupOrder, PinOrder, PinReply, ShardOrder, ShardReply
from flight_server.connectors.cluster.pins.handles import ShardHandle
from flight_server.connectors.cluster.pins.neighbours import Neighbour, Neighbours
from flight_server.connectors.cluster.pins.placement import Choice, off_disk_reason, place
from flight_server.core.cancellation import current_cancellation
from flight_server.index.binding import Lists
from flight_server.index.other_names import other_name_in
from flight_server.index.shard_store import (
    PinnedShards,
    PinRequest,
    seq_ranges,
    split_counts,
    summed_statistics,
)
from flight_server.index.topology import Copy, Index
from flight_server.runtime.peers import Peers
from flight_server.spi.lease import Lease
from flight_server.spi.splits import Partition, Split, TableRef
from flight_server.telemetry import metrics
from flight_server.telemetry.metrics import Fallback
from shardflight.errors import InvalidRequest, PermissionDenied, ShardflightError, Unavailable

FRESH_SECONDS = 10.0
# The first query on a server loads the node's parsers and analyzers.
_PIN_CALL_SECONDS = 120.0
_DISK_SETTINGS = "cluster.routing.allocation.disk."


@dataclass(eq=False)
class Slot:
    """One shard on its way to being pinned."""

    choice: Choice
    index: Index
    group: int
    parts: int
    untried: list[Copy]
    pin: int = 0
    reply: ShardReply | None = None
    refusal: Fallback = Fallback.NO_SERVER
    cause: str = "it has no copy that a server can read"
    frozen: bool = True
    held_by: Copy | None = None  # None over REST
    # For each node whose copy has a damaged file, which one it is.
    damaged: dict[str, str] = field(default_factory=dict)

    @property
    def sound_copies(self) -> list[Copy]:
        return [copy for copy in self.choice.copies if copy.node not in self.damaged]

    def refuse(self, reason: Fallback, cause: str) -> None:
        self.refusal, self.cause = reason, cause


class RestPinner(Protocol):
    def validate(self, wanted: PinRequest) -> None: ...

    def pin(self, wanted: PinRequest, slots: Sequence[Slot], lease: Lease) -> Lists:
        """Gives each slot its pin and its reply."""

    def add_unflushed(self, wanted: PinRequest, slots: Sequence[Slot], committed: Lists) -> Lists | None:
        """Adds later writes to the slots' replies and to the lists. None means that it takes a flush."""


@dataclass(frozen=True)
class ClusterShardStore:
    peers: Peers
    neighbours: Neighbours
    freshener: Freshener
    rest: RestPinner

    def pin(self, wanted: PinRequest, lease: Lease) -> PinnedShards:
        # Where flushes fail, only another try tells which path a read would take.
        flushes = lease.will_be_read or any(
            it.name in self.freshener.unflushable for it in wanted.target.indexes
        )
        return _Pinning(self, wanted, lease, flushes=flushes).run()


class _Pinning:
    """The pinning of one scan's shards. Unless it `flushes`, it searches for what the commits lack."""

    def __init__(self, store: ClusterShardStore, wanted: PinRequest, lease: Lease, *, flushes: bool) -> None:
        self._flushes = flushes
        self._wanted = wanted
        self._request = wanted.request
        self._target = wanted.target
        self._lease = lease
        self._store = store
        self._peers = store.peers
        self._fresh = wanted.request.consistency == "fresh"
        self._neighbours: dict[str, Neighbour] = {}
        self._orders: dict[int, GroupOrder] = {}
        self._lists = Lists()

    def run(self) -> PinnedShards:
        slots = self._slots()
        self._pin_on_disk([slot for slot in slots if slot.untried])
        left = [slot for slot in slots if slot.reply is None]
        if left and self._request.read == "local":
            raise self._not_local(left[0])
        if left and self._wanted.scored:
            # Only the cluster can score its own reads by the statistics of all shards.
            for slot in slots:
                slot.reply, slot.held_by = None, None
                slot.refuse(left[0].refusal, left[0].cause)
            left = slots
        if unflushed := [slot for slot in slots if slot.held_by and self._stays_behind(slot)]:
            if (lists := self._store.rest.add_unflushed(self._wanted, unflushed, self._lists)) is None:
                return _Pinning(self._store, self._wanted, self._lease, flushes=True).run()
            self._lists = lists
        if left:
            for slot in left:
                self._check_rest_avoids_damage(slot)
            self._lists |= self._store.rest.pin(self._wanted, left, self._lease)
            for reason, shards in Counter(slot.refusal for slot in left).items():
                metrics.FALLBACKS.labels(reason).inc(shards)
        replies = [slot.reply for slot in slots if slot.reply is not None]
        counts = [reply.rows for reply in replies if reply.may_match]
        return PinnedShards(
            [partition for slot in slots for partition in self._partitions(slot)],
            self._lists,
            summed_statistics([reply.statistics for reply in replies]),
            None if None in counts else sum(each or 0 for each in counts),
        )

    def _slots(self) -> list[Slot]:
        target = self._target
        on_disk = self._request.read != "rest" and not target.undiscovered
        self._neighbours = self._store.neighbours.of(target.nodes.values(), wait=on_disk)
        usable = {node: each for node, each in self._neighbours.items() if on_disk and each.refusal is None}
        loads = {node: each.pinned_bytes for node, each in usable.items()}
        choices = place(target, self._request.prefer, loads)
        places = {
            index.name: (index, n) for n, group in enumerate(self._wanted.groups) for index in group.indexes
        }
        is_gathered = self._request.sort or self._request.limit is not None
        counts = split_counts(
            [each.shard for each in choices], None if is_gathered else self._request.partitions
        )
        named = self._asked_by_other_names() if on_disk else {}
        slots = []
        for choice, parts in zip(choices, counts, strict=True):
            slot = Slot(choice, *places[choice.shard.index], parts, [])
            if self._request.read == "rest":
                slot.refuse(Fallback.ASKED, "the request asked for REST")
            elif reason := off_disk_reason(slot.index):
                slot.refuse(*reason)
            elif target.undiscovered:
                slot.refuse(Fallback.NO_DISCOVERY, target.undiscovered)
            elif name := named.get(slot.index.name):
                slot.refuse(Fallback.QUERY, f"its query needs the node itself (to match _index by {name!r})")
            else:
                slot.untried = [copy for copy in reversed(choice.copies) if self._is_usable(slot, copy)][::-1]
            slots.append(slot)
        return slots

    def _asked_by_other_names(self) -> dict[str, str | None]:
        named: dict[str, str | None] = {}
        for number, group in enumerate(self._wanted.groups):
            if any(index.other_names for index in group.indexes):
                query = self._wanted.trial(number).query
                named |= {index.name: other_name_in(query, index) for index in group.indexes}
        return named

    def _is_usable(self, slot: Slot, copy: Copy) -> bool:
        neighbour = self._neighbours[copy.node]
        if neighbour.refusal is not None:
            slot.refuse(neighbour.refusal, neighbour.cause)
        elif copy.commit is None or (self._fresh and slot.choice.shard.max_seq_no is None):
            slot.refuse(Fallback.NO_DISCOVERY, "its node did not report its state")
        elif copy.primary or not (self._fresh and slot.index.replicas_lag):
            return True
        return False

    def _pin_on_disk(self, slots: list[Slot]) -> None:
        deadline = time.monotonic() + FRESH_SECONDS
        stale = [slot for slot in slots if self._is_behind(slot)]
        while slots:
            flushed = self._flush(stale, deadline)
            by_server: dict[str, list[Slot]] = {}
            for slot in slots:
                slot.pin = next(self._lease.split_numbers)
                by_server.setdefault(self._neighbours[slot.untried[0].node].uri or "", []).append(slot)
            self._pack_groups({slot.group for slot in slots})
            for lists in self._peers.each(lambda pair: self._order(*pair), list(by_server.items())):
                self._lists |= lists
            stale = []
            for slot in (each for each in slots if each.reply is None):
                if slot.refusal is Fallback.NOT_FRESH and flushed is not None:
                    slot.refuse(Fallback.NOT_FRESH, flushed)
                elif slot.refusal is Fallback.NOT_FRESH and time.monotonic() < deadline:
                    stale.append(slot)
                    continue
                del slot.untried[: None if slot.refusal is Fallback.QUERY else 1]
            slots = [slot for slot in slots if slot.reply is None and slot.untried]

    def _is_behind(self, slot: Slot) -> bool:
        commit = slot.untried[0].commit
        return commit is not None and commit.checkpoint < self._checkpoint(slot)

    def _stays_behind(self, slot: Slot) -> bool:
        commit, highest = slot.untried[0].commit, slot.choice.shard.max_seq_no
        return (
            self._fresh
            and not self._flushes
            and commit is not None
            and highest is not None
            and commit.checkpoint < highest
        )

    def _checkpoint(self, slot: Slot) -> int:
        highest = slot.choice.shard.max_seq_no
        return highest if self._fresh and self._flushes and highest is not None else -1

    def _flush(self, slots: Sequence[Slot], deadline: float) -> str | None:
        """Flushes their indexes. Returns why that failed, if it did."""
        try:
            self._store.freshener.flush({slot.index.name for slot in slots}, deadline - time.monotonic())
        except ShardflightError as error:
            current_cancellation().check()
            return f"its last writes could not be flushed ({error})"
        return None

    def _order(self, uri: str, slots: list[Slot]) -> Lists:
        shards = []
        for slot in slots:
            copy, shard = slot.untried[0], slot.choice.shard
            assert copy.commit is not None
            node = self._target.nodes[copy.node].name
            checkpoint = self._checkpoint(slot)
            shards.append(
                ShardOrder(
                    slot.pin,
                    slot.group,
                    node,
                    shard.index,
                    shard.number,
                    copy.commit,
                    checkpoint,
                    slot.parts,
                    copy.size,
                    self._stays_behind(slot),
                )
            )
        groups = {slot.group: self._orders[slot.group] for slot in slots}
        disk = {key: value for key, value in self._target.settings.items() if key.startswith(_DISK_SETTINGS)}
        if uri != self._peers.own_uri and self._lease.holders is not None:
            self._lease.holders.add(uri)
        try:
            reply = self._peers.call(
                uri, PinOrder(self._lease.info, groups, shards, disk), PinReply, _PIN_CALL_SECONDS
            )
        except ShardflightError as error:
            current_cancellation().check()
            for slot in slots:
                slot.refuse(Fallback.SERVER_DOWN, str(error).rstrip("."))
            return Lists()
        if reply.failure:
            raise Unavailable(reply.failure)
        for slot, each in zip(slots, reply.shards, strict=True):
            if each.refusal is None:
                slot.reply, slot.held_by = each, slot.untried[0]
            else:
                slot.refuse(each.refusal, each.cause)
            if each.refusal is Fallback.DAMAGED:
                slot.damaged[slot.untried[0].node] = each.cause
        return reply.lists

    def _pack_groups(self, numbers: set[int]) -> None:
        wanted = self._wanted
        for number in numbers - self._orders.keys():
            self._orders[number] = GroupOrder.of(
                wanted.groups[number].definition, wanted.probe(number), wanted.trial(number)
            )

    def _check_rest_avoids_damage(self, slot: Slot) -> None:
        """Fails unless REST can be led to a sound copy, since a node's searches verify no checksum."""
        needs_primary = slot.index.replicas_lag
        usable = [copy for copy in slot.sound_copies if copy.primary or not needs_primary]
        if slot.damaged and (self._wanted.scored or not usable):
            shard, (node, cause) = slot.choice.shard, next(iter(slot.damaged.items()))
            raise Unavailable(
                f"Shard {shard.number} of {shard.index!r} cannot be read on {self._target.nodes[node].name}: "
                f"{cause}. No other copy can serve this read; have the cluster rebuild the copy from "
                "another, or restore the index from a snapshot."
            )

    def _not_local(self, slot: Slot) -> ShardflightError:
        if slot.refusal is Fallback.QUERY:
            self._store.rest.validate(self._wanted)
        shard = slot.choice.shard
        kind: type[ShardflightError] = InvalidRequest if slot.refusal is Fallback.QUERY else Unavailable
        kind = PermissionDenied if slot.refusal is Fallback.SECURITY else kind
        return kind(f"Shard {shard.number} of {shard.index!r} cannot be read from disk: {slot.cause}.")

    def _partitions(self, slot: Slot) -> Iterator[Partition]:
        reply, shard, index = slot.reply, slot.choice.shard, slot.index
        if reply is None or not reply.may_match:
            return
        holder, own = self._peers.own_uri, self._peers.own_location
        locations = [*self._locations(slot), own] if slot.held_by else [own, *self._locations(slot)]
        hosts: tuple[str, ...] = ()
        copy = slot.held_by or next(iter(slot.sound_copies), None)
        node = None if copy is None else self._target.nodes[copy.node]
        if slot.held_by is not None and node is not None:
            holder, hosts = self._neighbours[node.id].uri or "", (node.host,)
        ranges = seq_ranges(reply.splits)
        for number, seq_range in enumerate(ranges):
            is_part = seq_range is not None
            handle = ShardHandle(
                None if self._wanted.scored and slot.held_by is None else shard.number,
                history_of(index, shard),
                index.uuid is not None and self._wanted.takes_later_state,
                self._fresh,
                self._request.read,
                seq_range,
                shard.max_seq_no if is_part and self._fresh and shard.quiet else None,
            )
            table = TableRef(
                index.name, index.uuid, "" if index.reached_by == index.name else index.reached_by
            )
            yield Partition(
                Split(slot.pin, holder, table, handle),
                "rest" if slot.held_by is None else "local",
                tuple(dict.fromkeys(locations)),
                slot.group,
                handle.shard,
                node.name if node else "",
                node.id if node else "",
                hosts,
                None if is_part else reply.rows,
                (number, len(ranges)) if is_part else None,
                slot.cause if slot.held_by is None else "",
                slot.frozen,
            )

    def _locations(self, slot: Slot) -> Iterator[str]:
        def rank(copy: Copy) -> tuple[bool, bool]:
            leaving = copy.node in slot.choice.leaving or self._neighbours[copy.node].refusal is not None
            return copy is not slot.held_by, leaving

        for copy in sorted(slot.choice.copies, key=rank):
            if (location := self._neighbours[copy.node].location) is not None:
                yield location
