"""The state of primary shards, and the wait until what they hold is durable."""

from __future__ import annotations

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from flight_server.connectors.cluster.api import replies
from flight_server.connectors.cluster.api.connection import (
    BadRequest,
    Connection,
    Forbidden,
    Missing,
    Params,
    segment,
)
from flight_server.connectors.cluster.api.freshness import Freshener, in_chunks
from flight_server.index.changes.tracker import Primary, ShardKey
from flight_server.index.topology import Target
from shardflight.errors import PermissionDenied, ShardflightError, SnapshotLost, Unavailable

_WAIT_SECONDS = 45.0
# Under async durability the global checkpoint waits for the next sync, which a flush brings forward.
_FLUSH_AFTER_SECONDS = 0.2
_FIELDS = ("routing", "commit.user_data.history_uuid", "seq_no", "retention_leases.primary_term")
_PARAMS = {"level": "shards", "filter_path": ",".join(f"indices.*.shards.*.{name}" for name in _FIELDS)}


class _SeqNo(msgspec.Struct):
    max_seq_no: int
    global_checkpoint: int


class _Commit(msgspec.Struct):
    user_data: replies.UserData


class _Leases(msgspec.Struct, frozen=True):
    primary_term: int = 0


class _Copy(msgspec.Struct):
    routing: replies.CopyRouting
    commit: _Commit | None = None
    seq_no: _SeqNo | None = None
    retention_leases: _Leases = _Leases()


class _Index(msgspec.Struct):
    shards: dict[int, list[_Copy]] = {}


class _Stats(msgspec.Struct):
    indices: dict[str, _Index] = {}


@dataclass(frozen=True)
class ClusterReplication:
    """Asks with the server's own account, so nothing that it finds may reach a restricted caller."""

    connection: Connection
    freshener: Freshener

    def primaries(self, target: Target) -> dict[ShardKey, Primary]:
        if target.undiscovered:
            # An index that is being closed or restored is hidden too, but only for a while.
            for call in ("_search_shards", "_stats/docs"):
                self._get(f"/{segment(target.expression)}/{call}", {"filter_path": "none"})
            raise _blocked("its shards were not shown")
        found = self._primaries(index.name for index in target.indexes)
        for shard in (shard for index in target.indexes for shard in index.shards):
            primary = found.get((shard.index, shard.number))
            if primary is None or [copy.node for copy in shard.copies if copy.primary] != [primary.node]:
                raise _moved((shard.index, shard.number))
        return found

    def await_durable(
        self, pinned: Mapping[ShardKey, Primary], highest: Mapping[ShardKey, int | None]
    ) -> dict[ShardKey, int]:
        began, pause, waiting = time.monotonic(), 0.005, list(pinned)
        needed = {key: number for key, number in highest.items() if number is not None}
        while True:
            found = self._primaries(name for name, _ in waiting)
            for key in waiting:
                was, now = pinned[key], found.get(key)
                if now is None or (now.node, now.term, now.history) != (was.node, was.term, was.history):
                    raise _moved(key)
                needed.setdefault(key, now.max_seq_no)
            if not (waiting := [key for key in waiting if found[key].global_checkpoint < needed[key]]):
                return needed
            if (waited := time.monotonic() - began) > _WAIT_SECONDS:
                raise Unavailable(
                    f"The last writes to shard {waiting[0][1]} of {waiting[0][0]!r} have not reached all of "
                    "its copies, so a failover could undo them; try again when the cluster is well."
                )
            if waited > _FLUSH_AFTER_SECONDS:
                with suppress(ShardflightError):
                    self.freshener.flush({name for name, _ in waiting}, _WAIT_SECONDS - waited)
            time.sleep(pause)
            pause = min(2 * pause, 0.5)

    def _primaries(self, names: Iterable[str]) -> dict[ShardKey, Primary]:
        found = {}
        for chunk in in_chunks(dict.fromkeys(names)):
            reply = self._get(f"/{segment(chunk)}/_stats/docs", _PARAMS)
            for name, index in replies.decode(reply, _Stats).indices.items():
                for number, copies in index.shards.items():
                    for it in copies:
                        if it.routing.primary and it.commit and it.seq_no:
                            found[name, number] = Primary(
                                it.routing.node,
                                it.retention_leases.primary_term,
                                it.commit.user_data.history_uuid,
                                it.seq_no.max_seq_no,
                                it.seq_no.global_checkpoint,
                            )
        return found

    def _get(self, path: str, params: Params) -> bytes:
        try:
            return self.connection.send("GET", path, params)
        except (Forbidden, BadRequest, Missing) as refusal:
            if refusal.error_type in ("cluster_block_exception", "index_closed_exception"):
                raise _blocked(str(refusal).rstrip(".")) from None
            # A managed cluster answers a call that it does not route with no error type.
            if isinstance(refusal, Forbidden) or not refusal.error_type or refusal.status == 410:
                raise _unseen() from None
            if isinstance(refusal, Missing):
                return b"{}"
            raise


def _blocked(cause: str) -> Unavailable:
    return Unavailable(
        f"An index is closed or blocked, as during a restore; try again when it is open ({cause})."
    )


def _moved(key: ShardKey) -> SnapshotLost:
    return SnapshotLost(
        f"The primary of shard {key[1]} of {key[0]!r} has moved or is gone; plan the read again."
    )


def _unseen() -> PermissionDenied:
    return PermissionDenied(
        "'since' must know which writes are durable, and the cluster does not tell this server; grant its "
        "account indices:monitor/stats and indices:admin/shards/search_shards."
    )
