"""Sends one bulk request's rows, with retries, until each is written or has failed with a reason."""

from __future__ import annotations

import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from flight_server.connectors.cluster.api.bulk import BulkSender, Rejection
from flight_server.connectors.cluster.api.connection import Connection, Refusal, Unreachable
from flight_server.connectors.cluster.api.write_targets import WriteTarget, find_target
from flight_server.connectors.cluster.writing import metrics
from flight_server.connectors.cluster.writing.progress import WriteProgress
from flight_server.connectors.cluster.writing.retry_log import error_cause, log_retry, rejection_cause
from flight_server.connectors.cluster.writing.rounding import rounding_updates
from shardflight.errors import DataError, PermissionDenied, Unavailable
from shardflight.formats.text_columns import bytes_of
from shardflight.protocol.writes import PASSING_STATUSES, RowError, WriteRequest

Positions = NDArray[np.int64]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0
# These faults of a node or a shard are transient, though their statuses are those of lasting ones.
_TRANSIENT_ERRORS = {
    "already_closed_exception",
    "connect_transport_exception",
    "illegal_index_shard_state_exception",
    "node_closed_exception",
    "node_disconnected_exception",
    "node_not_connected_exception",
    "retry_on_primary_exception",
    "send_request_transport_exception",
    "shard_not_found_exception",
    "transport_exception",
}
_ONLY_CREATE = "only write ops with an op_type of create are allowed in data streams"
_INDEX_BLOCKS = {"cluster_block_exception", "index_closed_exception"}


@dataclass(frozen=True)
class Channel:
    """The state that all bulk requests of one stream share."""

    connection: Connection
    request: WriteRequest
    sender: BulkSender
    progress: WriteProgress
    generated_ids: bool
    # The targets that only a refusal has shown to be data streams, as the writer may not look at them.
    data_streams: set[str] = field(default_factory=set)


class RetryBudget:
    """Ends retries once a queue has written nothing for `retry_seconds`, over any number of requests."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._failing_since: float | None = None

    def restore(self) -> None:
        self._failing_since = None

    def pause(self, attempt: int) -> float | None:
        """Returns how long to wait before the next attempt, or None if the budget is spent."""
        now = time.monotonic()
        self._failing_since = self._failing_since or now
        left = self._failing_since + self._seconds - now
        longest = min(_LONGEST_PAUSE, _FIRST_PAUSE * 2.0 ** min(attempt, 10))
        return min(left, random.uniform(longest / 2, longest)) if left > 0 else None


class Delivery:
    """The attempts to write some encoded `rows`, which are in stream order and all for `target`."""

    def __init__(
        self,
        channel: Channel,
        target: WriteTarget,
        node: str | None,
        rows: pa.RecordBatch,
        retry_budget: RetryBudget,
    ) -> None:
        self._channel = channel
        self._target = target
        self._node = node
        self._rows = rows
        self._retry_budget = retry_budget
        request = channel.request
        # Sending such a row twice gives a conflict, where any other is merely applied again.
        self._conflicts = (
            request.op == "create"
            or request.version is not None
            or request.if_unchanged
            or target.kind == "data_stream"
        )
        # Rows that an attempt may have applied without saying so.
        self._maybe_applied = np.zeros(len(rows), bool)
        self._failures: dict[int, tuple[int, str]] = {}
        # How many rows of the latest attempt are to be retried for each cause.
        self._causes: Counter[str] = Counter()

    def run(self) -> list[RowError]:
        is_known = self._target.name in self._channel.data_streams
        if is_known:
            self._create_instead()
        for positions in self._rounds():
            self._deliver(positions)
        if not is_known and self._needs_create():
            self._channel.data_streams.add(self._target.name)
            self._failures.clear()
            return self.run()
        if not self._failures:
            return []
        failed = self._rows.select(["row", "id"]).take(list(self._failures)).to_pydict()
        return [
            RowError(
                row, id, status, reason + (" It may have been written." if self._maybe_applied[at] else "")
            )
            for row, id, (at, (status, reason)) in zip(*failed.values(), self._failures.items(), strict=True)
        ]

    def _needs_create(self) -> bool:
        """Returns whether a data stream has refused plain rows that it would take as new ones."""
        request = self._channel.request
        is_plain = request.op == "index" and request.version is None and not request.if_unchanged
        refused = sum(_ONLY_CREATE in why for _, why in self._failures.values())
        return is_plain and 0 < refused == len(self._rows)

    def _create_instead(self) -> None:
        lines = pc.replace_substring(self._rows["lines"], '{"index":', '{"create":', max_replacements=1)
        self._rows = self._rows.set_column(self._rows.schema.get_field_index("lines"), "lines", lines)
        self._conflicts = True

    def _rounds(self) -> Iterator[Positions]:
        """Yields the rows of each request, so that rows which can conflict never share one with their id."""
        left = np.arange(len(self._rows))
        if not self._conflicts or self._channel.generated_ids:
            yield left
            return
        ids = np.asarray(self._rows["id"].dictionary_encode().indices)
        while len(left):
            firsts = np.sort(np.unique(ids[left], return_index=True)[1])
            yield left[firsts]
            left = np.delete(left, firsts)

    def _deliver(self, positions: Positions) -> None:
        progress = self._channel.progress
        attempt = 0
        while not progress.stopped.is_set():
            self._causes.clear()
            retriable = self._attempt(positions)
            if len(retriable) < len(positions):
                self._retry_budget.restore()
            if not retriable:
                return
            if (pause := self._retry_budget.pause(attempt)) is None:
                self._failures |= {at: (it[0], f"Retries ran out. {it[1]}") for at, it in retriable.items()}
                return
            positions = self._with_later_writes(positions, list(retriable))
            metrics.RETRIED_ROWS.inc(len(positions))
            for cause, rows in self._causes.items() if not progress.stopped.is_set() else ():
                log_retry(self._target.name, cause, rows)
            attempt += 1
            progress.stopped.wait(pause)
        self._fail(positions, 503, f"The write stopped before this row. {progress.cause}")

    def _attempt(self, positions: Positions) -> dict[int, tuple[int, str]]:
        """Sends rows once, and returns those that are worth another try."""
        try:
            positions = self._without_rounding(positions)
        except Unavailable as error:
            self._causes[error_cause(error)] += len(positions)
            return dict.fromkeys(positions.tolist(), (503, str(error)))
        try:
            if self._target.kind != "index" and self._maybe_applied[positions].any():
                positions = self._not_in_former_indexes(positions)
            rejections = self._send(positions)
            return self._classify(positions, self._without_own_conflicts(positions, rejections))
        except Unavailable as error:
            status = error.status if isinstance(error, Refusal) and error.status == 429 else 503
            if status != 429 and not isinstance(error, Unreachable):
                self._maybe_applied[positions] = True
            if isinstance(error, Refusal) and _is_block(error.error_type, error.status):
                self._channel.progress.stop(error)
            self._causes[error_cause(error)] += len(positions)
            return dict.fromkeys(positions.tolist(), (status, str(error)))
        except Refusal as error:
            # The cluster refuses a whole request for its size, or for one update that it cannot parse.
            by_one_row = error.status == 413 or error.error_type.endswith("parse_exception")
            if by_one_row and len(positions) > 1:
                halves = np.array_split(positions, 2)
                # The second half waits for the first, to keep the order of one id's rows.
                retriable = self._attempt(halves[0])
                later = dict.fromkeys(halves[1].tolist(), (429, str(error)))
                return retriable | later if retriable else self._attempt(halves[1])
            if error.status == 413:
                self._fail(positions, 413, "The row is larger than the cluster's http.max_content_length.")
            elif by_one_row:
                self._fail(positions, 400, str(error))
            else:
                self._fail(positions, 503, f"The write stopped at this row. {error}")
                self._channel.progress.stop(error)
            return {}

    def _without_rounding(self, positions: Positions) -> Positions:
        """Fails the updates that would round a number which they do not write, and returns the others."""
        request = self._channel.request
        if request.op not in ("update", "upsert") or request.coerce:
            return positions
        reasons = rounding_updates(self._channel.connection, self._target, self._rows.take(positions))
        self._failures |= {int(positions[at]): (400, reason) for at, reason in reasons.items()}
        return np.delete(positions, list(reasons))

    def _send(self, positions: Positions) -> list[Rejection]:
        if not len(positions):
            return []
        lines = self._rows["lines"]
        body = bytes_of(lines if len(positions) == len(lines) else lines.take(positions)).data
        metrics.BULK_BYTES.inc(len(body))
        return self._channel.sender.send(self._node, self._target.name, body, len(positions))

    def _classify(self, positions: Positions, rejections: list[Rejection]) -> dict[int, tuple[int, str]]:
        retriable = {}
        for position, status, kind, reason in rejections:
            at = int(positions[position])
            if _is_block(kind, status):
                self._failures[at] = (429 if status == 429 else 503, f"{reason}.")
                self._stop_for_block(status, reason)
            elif status in PASSING_STATUSES or kind in _TRANSIENT_ERRORS:
                retriable[at] = (status if status in PASSING_STATUSES else 503, f"{reason}.")
                self._maybe_applied[at] |= status != 429
                self._causes[rejection_cause(status, kind)] += 1
            else:
                self._failures[at] = (status, f"{reason}.")
                self._maybe_applied[at] &= status == 409
        return retriable

    def _stop_for_block(self, status: int, reason: str) -> None:
        request = self._channel.request
        if request.index_column is None or request.on_error == "fail":
            kind = PermissionDenied if status == 403 else DataError
            message = f"{self._target.name!r} takes no writes until it is unblocked or opened: {reason}."
            self._channel.progress.stop(kind(message))

    def _with_later_writes(self, positions: Positions, rejected: list[int]) -> Positions:
        """Returns the rejected rows and the later rows of their ids, which must land after them again."""
        if self._conflicts or len(rejected) == len(positions):
            return np.array(rejected, np.int64)
        ids = self._rows["id"]
        match = np.asarray(pc.index_in(ids.take(positions), ids.take(rejected)).fill_null(-1))
        behind = positions[(match >= 0) & (positions >= np.array(rejected)[match])]
        again = np.setdiff1d(behind, list(self._failures)).astype(np.int64)
        self._maybe_applied[np.setdiff1d(again, rejected)] = True
        return again

    def _without_own_conflicts(self, positions: Positions, rejections: list[Rejection]) -> list[Rejection]:
        """Drops conflicts with an earlier attempt at the same row, which mean that it is written."""
        conflicts = [it.position for it in rejections if it.status == 409 and self._conflicts]
        if self._channel.generated_ids and self._target.makes_ids:
            return rejections  # another row may have the same dimensions and time
        if self._channel.generated_ids:
            ours = set(conflicts)
        else:
            suspects = np.array([it for it in conflicts if self._maybe_applied[positions[it]]], np.int64)
            ours = set(suspects[self._are_stored(self._target.index, positions[suspects])].tolist())
        return [rejection for rejection in rejections if rejection.position not in ours]

    def _not_in_former_indexes(self, positions: Positions) -> Positions:
        """Drops the rows that an attempt wrote before a rollover, since a retry would duplicate them."""
        before = self._target
        now = find_target(self._channel.connection, before.name)
        if now is None or now.index == before.index or self._channel.request.op not in ("index", "create"):
            return positions
        stored = np.zeros(len(positions), bool)
        for index in ({before.index} | (now.members - before.members)) & now.members - {now.index}:
            stored |= self._are_stored(index, positions)
        return positions[~(stored & self._maybe_applied[positions])]

    def _are_stored(self, index: str, positions: Positions) -> NDArray[np.bool_]:
        """Returns whether the index holds each row exactly; False where the account may not look."""
        if not len(positions):
            return np.zeros(0, bool)
        channel = self._channel
        rows = self._rows.take(positions).to_pylist()
        keys = [(row["id"], row["routing"] or self._target.alias_routing) for row in rows]
        try:
            documents = channel.sender.stored_documents(index, keys, sources=not channel.generated_ids)
        except PermissionDenied:
            return np.zeros(len(rows), bool)
        verdicts = []
        for row, document in zip(rows, documents, strict=True):
            if channel.request.op == "delete":
                verdicts.append(document is None)
            elif document is None or document.version != row.get("version", document.version):
                verdicts.append(False)
            else:
                verdicts.append(
                    channel.generated_ids or document.source == row["lines"].encode().split(b"\n")[1]
                )
        return np.array(verdicts, bool)

    def _fail(self, positions: Positions, status: int, reason: str) -> None:
        self._failures |= dict.fromkeys(positions.tolist(), (status, reason))


def _is_block(kind: str, status: int) -> bool:
    """Returns whether the index is blocked. The 503 of a cluster that elects its manager soon passes."""
    return kind in _INDEX_BLOCKS and status != 503
