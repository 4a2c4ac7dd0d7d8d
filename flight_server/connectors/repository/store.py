"""Plans a read of snapshots' shards: gives each to a server, which tells what is in it."""

from __future__ import annotations

import contextvars
import hashlib
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from urllib.parse import urlsplit

import msgspec
from msgspec.structs import replace

from flight_server.connectors.repository.repository import SnapshotIndex
from flight_server.connectors.repository.shards import ShardOpener, SnapshotShard
from flight_server.core.cancellation import current_cancellation
from flight_server.index.binding import Lists
from flight_server.index.columns import digest_of
from flight_server.index.lists import Probe
from flight_server.index.other_names import other_name_in
from flight_server.index.shard_reader import Selection
from flight_server.index.shard_store import (
    PinnedShards,
    PinRequest,
    seq_ranges,
    shard_size,
    split_counts,
    summed_statistics,
)
from flight_server.lucene.acceleration.pinned import PinnedFiles
from flight_server.lucene.errors import KernelError
from flight_server.lucene.inspection import VERIFIED_ROWS, Inspections
from flight_server.lucene.shard_reader import LuceneShardReader
from flight_server.runtime.messages import Message
from flight_server.runtime.peers import PeerDown
from flight_server.runtime.runtime import Runtime
from flight_server.runtime.work import current_work
from flight_server.spi.lease import Lease, LeaseInfo, Pin
from flight_server.spi.splits import Partition, Split, TableRef
from shardflight.errors import Cancelled, InvalidRequest

PATH = "repository"

_SAMPLED_SHARDS = 4
_AT_ONCE = 8
# A server may have to fetch a large file before it can answer.
_INSPECT_SECONDS = 3600.0
_STAND_INS = 2
# A server takes up to this much of an even share before a shard goes to its next choice.
_MOST_SHARE = 1.25


class OfferRepository(Message, msgspec.Struct, tag=True):
    """Asks whether a server reads a repository. The answer lists where clients find it, if it does."""

    name: str


class ShardQuestion(msgspec.Struct, array_like=True):
    number: int
    handle: SnapshotShard
    group: int
    parts: int


class InspectShards(Message, msgspec.Struct, tag=True):
    lease: LeaseInfo
    groups: dict[int, tuple[Probe, Selection]]
    shards: list[ShardQuestion]


class ShardAnswer(msgspec.Struct, array_like=True):
    number: int
    may_match: bool = True
    rows: int | None = None
    splits: tuple[int, ...] = ()
    statistics: str = ""
    lists: Lists = Lists()


@dataclass(eq=False)
class SnapshotPin(Pin):
    """The profiles that a shard is read with, so that a resumed stream has the same batches."""

    files: PinnedFiles
    opened: Callable[[], AbstractContextManager[LuceneShardReader]]

    def keep_alive(self) -> None:
        pass

    def close(self) -> None:
        pass


class ShardInspector:
    """Answers a coordinator. It holds no shard open afterwards, so a plan may have any number."""

    def __init__(self, runtime: Runtime, opener: ShardOpener) -> None:
        self._leases = runtime.leases
        self._opener = opener
        self._inspections = Inspections()

    def inspect(self, order: InspectShards) -> list[ShardAnswer]:
        lease = self._leases.open(order.lease)
        sampled: Counter[int] = Counter()
        # Shards are chosen for a sample in their order, so that every plan finds the same types.
        turns = [threading.Event() for _ in range(len(order.shards) + 1)]
        turns[0].set()
        unread = VERIFIED_ROWS

        def answer(position: int) -> ShardAnswer:
            nonlocal unread
            question = order.shards[position]
            probe, trial = order.groups[question.group]
            with ExitStack() as stack:
                try:
                    current_cancellation().check()
                    files = self._opener.acceleration(question.handle)
                    shard = stack.enter_context(self._opener.opened(question.handle, files))
                    # The query comes first: a time range is judged by what opening the shard has read.
                    found = _tried(shard, question, trial)
                    turns[position].wait()
                    sample = sampled[question.group] < _SAMPLED_SHARDS
                    sampled[question.group] += found.may_match and shard.reader.checkpoint >= 0
                finally:
                    turns[position + 1].set()
                if found.may_match:
                    digest = digest_of([probe, probe.census and shard.definition])
                    verified, rows = self._inspections.verified(shard, probe.doubted, unread)
                    found.lists = self._inspections.lists(shard, probe, digest, sample) | verified
                    found.splits = tuple(shard.split_points(question.parts)) if question.parts > 1 else ()
                    unread -= rows
                    pin = SnapshotPin(files, partial(self._opener.opened, question.handle, files))
                    self._leases.add(lease, question.number, pin)
            current_work().progress()
            return found

        # A pool for each plan, so that a plan of a thousand shards holds up no other.
        with self._leases.working_for(order.lease.id), ThreadPoolExecutor(_AT_ONCE, "inspect") as pool:
            context = contextvars.copy_context()
            futures = [pool.submit(context.copy().run, answer, at) for at in range(len(order.shards))]
            try:
                return [future.result() for future in futures]
            finally:
                current_cancellation().cancel(Cancelled("The other shards are no longer needed."))


def _tried(shard: LuceneShardReader, question: ShardQuestion, trial: Selection) -> ShardAnswer:
    if trial.query is None:
        return ShardAnswer(question.number, rows=shard.count(trial))
    try:
        may_match, statistics = shard.try_query(trial)
    except KernelError as error:
        raise InvalidRequest(
            f"The query cannot run on {question.handle.index} ({error}). Scripts and lookups need a cluster, "
            "and some field types their plugin."
        ) from None
    return ShardAnswer(question.number, may_match or trial.pins_all, statistics=statistics)


@dataclass(frozen=True)
class RepositoryShardStore:
    """The shards of some indexes of one repository."""

    runtime: Runtime
    repository: str
    indexes: Mapping[str, SnapshotIndex]

    def pin(self, wanted: PinRequest, lease: Lease) -> PinnedShards:
        request, servers = wanted.request, self._servers()
        for index in wanted.target.indexes:
            if name := other_name_in(request.query, index):
                raise InvalidRequest(
                    f"The query matches _index by the alias or data stream {name!r}, which needs a cluster; "
                    "read that name itself, or match the names of its indexes."
                )
        shards = [
            (n, shard) for n, group in enumerate(wanted.groups) for it in group.indexes for shard in it.shards
        ]
        is_gathered = request.sort or request.limit is not None
        counts = split_counts([shard for _, shard in shards], None if is_gathered else request.partitions)
        questions = [
            ShardQuestion(
                next(lease.split_numbers),
                SnapshotShard(self.repository, self.indexes[shard.index], shard.number),
                group,
                parts,
            )
            for (group, shard), parts in zip(shards, counts, strict=True)
        ]
        sizes = {f"{self.indexes[shard.index].id}/{shard.number}": shard_size(shard) for _, shard in shards}
        shares: dict[str, list[ShardQuestion]] = {}
        for question, uri in zip(questions, place(sizes, [*servers]), strict=True):
            shares.setdefault(uri, []).append(question)
        groups = {n: (wanted.probe(n), wanted.trial(n)) for n in range(len(wanted.groups))}
        replies = self.runtime.peers.each(lambda uri: self._ask(uri, lease, groups, shares[uri]), [*shares])
        answers = {answer.number: (uri, answer) for uri, reply in replies for answer in reply}
        partitions: list[Partition] = []
        lists = Lists()
        for question in questions:
            holder, answer = answers[question.number]
            partitions += self._partitions(question, answer, holder, servers)
            lists |= answer.lists
        rows = [answer.rows for _, answer in answers.values() if answer.may_match]
        statistics = summed_statistics([answer.statistics for _, answer in answers.values()])
        return PinnedShards(
            partitions, lists, statistics, None if None in rows else sum(it or 0 for it in rows)
        )

    def _servers(self) -> dict[str, str]:
        """Returns where clients find each server that reads the repository."""
        peers = self.runtime.peers
        others = sorted(peers.others())
        offers = peers.each(
            lambda uri: peers.tell([uri], OfferRepository(self.repository), list[str]), others
        )
        found = {
            uri: place
            for uri, replies in zip(others, offers, strict=True)
            for reply in replies
            for place in reply
        }
        return {peers.own_uri: peers.own_location} | found

    def _ask(
        self, uri: str, lease: Lease, groups: dict[int, tuple[Probe, Selection]], shards: list[ShardQuestion]
    ) -> tuple[str, list[ShardAnswer]]:
        peers = self.runtime.peers
        order = InspectShards(lease.info, {each.group: groups[each.group] for each in shards}, shards)
        if uri != peers.own_uri and lease.holders is not None:
            lease.holders.add(uri)
            with suppress(PeerDown), current_work().waiting():
                return uri, peers.call(uri, order, list[ShardAnswer], _INSPECT_SECONDS)
        return peers.own_uri, peers.call(peers.own_uri, order, list[ShardAnswer])

    def _partitions(
        self, question: ShardQuestion, answer: ShardAnswer, holder: str, servers: Mapping[str, str]
    ) -> Iterator[Partition]:
        handle, ranges = question.handle, seq_ranges(answer.splits) if answer.may_match else []
        locations = tuple(dict.fromkeys([servers[holder], *servers.values()]))[: 2 + _STAND_INS]
        host = urlsplit(servers[holder]).hostname
        # A folder export tells by the UUID that it would go on with another snapshot.
        table = TableRef(handle.index.name, f"{handle.index.id}.{handle.index.snapshot_uuid}")
        for number, seq_range in enumerate(ranges):
            yield Partition(
                Split(question.number, holder, table, replace(handle, seq_range=seq_range)),
                PATH,
                locations,
                question.group,
                handle.shard,
                hosts=(host,) if host else (),
                rows=None if seq_range else answer.rows,
                number=(number, len(ranges)) if seq_range else None,
            )


def place(sizes: Mapping[str, int], servers: Sequence[str]) -> list[str]:
    """Returns a server for each shard: always the same, whose cache has it, unless that one is full."""
    most, loads = _MOST_SHARE * sum(sizes.values()) / len(servers), dict.fromkeys(servers, 0)
    placed = {}
    for key in sorted(sizes, key=lambda key: (-sizes[key], key)):
        liked = sorted(
            servers, key=lambda uri: hashlib.blake2b(f"{uri} {key}".encode(), digest_size=8).digest()
        )
        fitting = (uri for uri in liked if loads[uri] + sizes[key] <= most)
        placed[key] = next(fitting, None) or min(liked, key=loads.__getitem__)
        loads[placed[key]] += sizes[key]
    return [placed[key] for key in sizes]
