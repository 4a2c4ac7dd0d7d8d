"""Pins this node's shards for a coordinator, and tells it what planning needs to know of them."""

from __future__ import annotations

import logging
from collections import Counter

from flight_server.connectors.cluster.messages import GroupOrder, PinOrder, PinReply, ShardOrder, ShardReply
from flight_server.connectors.cluster.pins.disk import Disk
from flight_server.index.binding import Lists
from flight_server.index.columns import digest_of
from flight_server.index.lists import Probe
from flight_server.index.shard_reader import Selection
from flight_server.index.shard_store import ShardPin
from flight_server.index.topology import IndexMetadata
from flight_server.lucene.acceleration.accelerator import Accelerator
from flight_server.lucene.checksums import DamagedFile, damage
from flight_server.lucene.errors import KernelError, OutOfHeap, OverBudget
from flight_server.lucene.inspection import VERIFIED_ROWS, Inspections
from flight_server.lucene.readers import CommitPool, OpenCommit
from flight_server.lucene.shard_reader import LuceneShardReader
from flight_server.runtime.leases import LeaseTable
from flight_server.spi.lease import Lease
from flight_server.telemetry.logs import fields
from flight_server.telemetry.metrics import Fallback

_log = logging.getLogger(__name__)

_SAMPLED_SHARDS = 4
_RECALLED_BYTES = 2048


class _Refused(Exception):
    def __init__(self, reason: Fallback, cause: str) -> None:
        self.reason = reason
        self.cause = cause


class _TooLarge(Exception):
    """A query has filled the kernel's heap, and might fill the node's."""


class LocalShardStore:
    def __init__(
        self, leases: LeaseTable, readers: CommitPool, disk: Disk, accelerator: Accelerator, max_pins: int
    ) -> None:
        self._accelerator = accelerator
        self._leases = leases
        self._readers = readers
        self._disk = disk
        self._max_pins = max_pins
        self._inspections = Inspections()

    def pin(self, order: PinOrder) -> PinReply:
        if self._leases.draining:
            cause = "its server is shutting down"
            return PinReply(
                [ShardReply(each.pin, Fallback.DRAINING, cause) for each in order.shards], Lists()
            )
        lease = self._leases.open(order.lease)
        sampled: Counter[int] = Counter()
        replies, lists, unread = [], Lists(), VERIFIED_ROWS
        with self._leases.working_for(order.lease.id):
            for shard in order.shards:
                group = order.groups[shard.group]
                try:
                    pinned = self._opened(shard, group, order)
                    try:
                        pinned.try_documents()
                        sample = sampled[shard.group] < _SAMPLED_SHARDS
                        lists |= self._inspections.lists(pinned, group.probe, group.probe_digest, sample)
                        reply = self._examined(pinned, shard, group)
                        if reply.may_match:
                            verified, rows = self._inspections.verified(pinned, group.probe.doubted, unread)
                            lists, unread = lists | verified, unread - rows
                    except BaseException:
                        pinned.close()
                        raise
                    sampled[shard.group] += pinned.reader.checkpoint >= 0
                    self._keep(lease, pinned, shard, reply.may_match)
                except _Refused as refused:
                    reply = ShardReply(shard.pin, refused.reason, refused.cause)
                except _TooLarge as error:
                    return PinReply([], lists, str(error))
                except DamagedFile as error:
                    _log.warning("A file does not match its checksum", extra=fields(path=error.path))
                    reply = ShardReply(shard.pin, Fallback.DAMAGED, damage(error.path))
                except OverBudget as error:
                    reply = ShardReply(shard.pin, Fallback.TOO_MANY_PINS, str(error))
                except KernelError as error:
                    reply = ShardReply(shard.pin, Fallback.UNREADABLE, f"its files cannot be read ({error})")
                replies.append(reply)
        if not lease.pins and not lease.users and lease.holders is None:
            self._leases.end(order.lease.id, KernelError())
        return PinReply(replies, lists)

    def latest(self, folder: str, index: str, shard: int, definition: IndexMetadata) -> LuceneShardReader:
        """Opens a shard's latest commit under no lease, for the caller to close."""
        return self._shard_reader(self._readers.acquire(folder), index, shard, definition)

    def lists(self, pinned: LuceneShardReader, probe: Probe) -> Lists:
        return self._inspections.lists(pinned, probe, digest_of([probe, pinned.definition]), sample=True)

    def _opened(self, shard: ShardOrder, group: GroupOrder, order: PinOrder) -> LuceneShardReader:
        folder = self._disk.folder(shard.commit.folder)
        if self._disk.is_past("low", folder, shard.node, order.disk_settings):
            raise _Refused(Fallback.DISK_FULL, "its node's disk is past the low watermark")
        reader = self._readers.acquire(
            folder, lambda open_: open_.commit_id == shard.commit.id and open_.checkpoint >= shard.checkpoint
        )
        try:
            if reader.users == 1 and self._readers.in_use() > self._max_pins:
                raise _Refused(
                    Fallback.TOO_MANY_PINS, f"its server holds its --max-pins of {self._max_pins:,}"
                )
            _verify(reader, shard)
            self._readers.check_not_damaged(reader)
        except BaseException:
            self._readers.release(reader)
            raise
        return self._shard_reader(reader, shard.index, shard.shard, group.definition)

    def _shard_reader(
        self, reader: OpenCommit, index: str, shard: int, definition: IndexMetadata
    ) -> LuceneShardReader:
        files = self._accelerator.pinned(reader.folder, index, shard, definition)
        return LuceneShardReader(self._readers, reader, index, shard, definition, files)

    def _examined(self, pinned: LuceneShardReader, shard: ShardOrder, group: GroupOrder) -> ShardReply:
        reply = ShardReply(shard.pin, documents=pinned.count(Selection()) if shard.counts_documents else None)
        is_short = len(group.packed_trial) <= _RECALLED_BYTES
        question = (group.packed_trial, group.definition, shard.index) if is_short else None
        if group.trial.query is None:
            reply.rows = pinned.reader.recall(question, lambda: pinned.count(group.trial))
        else:
            try:
                reply.may_match, reply.statistics = pinned.reader.recall(
                    question, lambda: pinned.try_query(group.trial)
                )
            except OutOfHeap as error:
                raise _TooLarge(f"The query takes more memory than the server has ({error}).") from None
            except KernelError as error:
                raise _Refused(Fallback.QUERY, f"its query needs the node itself ({error})") from None
        reply.may_match |= group.trial.pins_all
        if shard.parts > 1 and reply.may_match:
            reply.splits = tuple(pinned.split_points(shard.parts))
        return reply

    def _keep(self, lease: Lease, pinned: LuceneShardReader, shard: ShardOrder, may_match: bool) -> None:
        if may_match:
            self._leases.add(
                lease,
                shard.pin,
                ShardPin(pinned, "local", shard.node, shard.size, pinned.reader.folder, index=shard.index),
            )
        else:
            pinned.close()


def _verify(reader: OpenCommit, shard: ShardOrder) -> None:
    """Refuses a folder without the reported commit or a later one, which the node may no longer own."""
    commit = shard.commit
    is_later = reader.generation > commit.generation and reader.history == commit.history
    if reader.commit_id != commit.id and not is_later:
        raise _Refused(Fallback.UNREADABLE, f"{reader.folder} does not hold the commit that its node reports")
    if reader.checkpoint < shard.checkpoint:
        raise _Refused(Fallback.NOT_FRESH, "no flush brought its last writes to disk in time")
