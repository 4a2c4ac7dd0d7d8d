"""One write stream, from its first batch to its last report."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from flight_server.cluster import write_targets
from flight_server.cluster.bulk import BulkSender
from flight_server.cluster.connection import Connection
from flight_server.execution.definitions import Definitions
from flight_server.execution.writing import metrics
from flight_server.execution.writing.delivery import Channel
from flight_server.execution.writing.lanes import Lanes
from flight_server.execution.writing.ledger import Ledger
from flight_server.execution.writing.targets import Targets
from flight_server.operators.write.bulk_lines import BulkEncoder
from flight_server.operators.write.slices import slices
from flight_server.telemetry.logs import audit
from shardflight.errors import Cancelled, InvalidRequest, NotFound, PermissionDenied, ShardflightError
from shardflight.write_protocol import RowError, WriteReport, WriteRequest, empty_batch, take_rows

logger = logging.getLogger(__name__)

_PROGRESS_SECONDS = 0.25
_SYNC_SECONDS = 5.0
_STATUSES = ((NotFound, 404), (PermissionDenied, 403), (ShardflightError, 400))


class WriteStream:
    """`publish` gets the last report and, if the request asks for progress, earlier ones, one at a time."""

    def __init__(
        self,
        connection: Connection,
        definitions: Definitions,
        request: WriteRequest,
        schema: pa.Schema,
        publish: Callable[[WriteReport], None],
        is_cancelled: Callable[[], bool] = lambda: False,
    ) -> None:
        self._encoder = BulkEncoder(request, schema)
        self._connection = connection
        self._request = request
        self._schema = schema
        self._publish = publish
        self._is_cancelled = is_cancelled
        self._ledger = Ledger(request)
        sender = BulkSender(connection, request.pipeline)
        channel = Channel(connection, request, sender, self._ledger, self._encoder.generates_ids)
        self._targets = Targets(channel, definitions)
        self._lanes = Lanes(channel)
        self._reported = WriteReport(0, 0, [])
        self._sync_failed = False
        self._finished = threading.Event()

    def run(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Raises why the stream stopped, if it did, after its last report."""
        if self._request.progress:
            self._publish(self._reported)  # tells the client that its request is accepted
        watcher = threading.Thread(target=self._watch, name="shardflight-write-progress")
        watcher.start()
        with metrics.STREAMS.track_inprogress():
            try:
                self._take(batches)
            except ShardflightError as error:
                self._ledger.close(error)
            except BaseException:
                self._ledger.stop(Cancelled("The stream broke."))
                raise
            finally:
                self._lanes.finish()
                self._finished.set()
                watcher.join()
            try:
                self._conclude()
            finally:
                if self._connection.authorization is not None:
                    done, names = self._reported, sorted(target.name for target in self._targets.found)
                    audit("Wrote", indexes=names, written=done.written, failed=done.failed)

    def _take(self, batches: Iterable[pa.RecordBatch]) -> None:
        ledger = self._ledger
        for batch in batches:
            try:
                batch.validate(full=True)
            except pa.ArrowInvalid as error:
                raise InvalidRequest(
                    f"The batch at row {ledger.next_row} is not valid Arrow: {error}."
                ) from None
            for part in slices(batch):
                while ledger.cause is None and not ledger.wait_for_room(_PROGRESS_SECONDS):
                    pass
                if ledger.cause is not None:
                    return
                self._dispatch(part, batch)
        if not self._targets.found and self._request.index_column is None:
            self._only_target(empty_batch(self._schema))

    def _only_target(self, sample: pa.RecordBatch) -> write_targets.WriteTarget:
        target = self._targets.get(self._request.index or "", sample)
        if isinstance(target, ShardflightError):
            raise target
        if target.kind == "data_stream" and (
            self._request.op not in ("index", "create") or self._request.version
        ):
            raise InvalidRequest(
                f"The data stream {target.name!r} takes only new rows, without versions; "
                "to change a row, name its backing index."
            )
        return target

    def _dispatch(self, batch: pa.RecordBatch, sample: pa.RecordBatch) -> None:
        ledger = self._ledger
        numbers = np.arange(ledger.next_row, ledger.next_row + len(batch))
        ids = self._encoder.ids(batch, ledger.next_row)
        groups = list(self._by_target(batch, sample))
        ledger.open(len(batch))
        for target, positions in groups:
            if positions is None:
                rows, row_numbers, row_ids = batch, numbers, ids
            else:
                rows = take_rows(batch, positions)
                row_numbers, row_ids = numbers[positions], ids.take(positions)
            if isinstance(target, ShardflightError):
                status = next(status for kind, status in _STATUSES if isinstance(target, kind))
                self._reject(row_numbers, row_ids, status, dict.fromkeys(range(len(rows)), str(target)))
                continue
            encoded = self._encoder.encode(rows, row_numbers, row_ids, target)
            self._reject(row_numbers, row_ids, 400, encoded.faults)
            self._lanes.add(target, encoded.rows)

    def _by_target(
        self, batch: pa.RecordBatch, sample: pa.RecordBatch
    ) -> Iterator[tuple[write_targets.WriteTarget | ShardflightError, NDArray[np.int64] | None]]:
        """Each target with the positions of its rows; None stands for all."""
        if (names := self._encoder.index_names(batch)) is None:
            yield self._only_target(sample), None
            return
        encoded = names.dictionary_encode()
        codes = np.asarray(encoded.indices)
        targets = [self._targets.get(name, sample) for name in encoded.dictionary.to_pylist()]
        indexes = [target.index for target in targets if not isinstance(target, ShardflightError)]
        # Two names for one index may share ids, so their rows are not gathered but go run by run.
        order = (
            np.argsort(codes, kind="stable") if len(set(indexes)) == len(indexes) else np.arange(len(codes))
        )
        for positions in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1):
            yield targets[codes[positions[0]]], positions

    def _reject(
        self, numbers: NDArray[np.int64], ids: pa.Array, status: int, reasons: dict[int, str]
    ) -> None:
        if reasons:
            positions = list(reasons)
            columns = numbers[positions].tolist(), ids.take(positions).to_pylist(), reasons.values()
            errors = [
                RowError(row, id and id[:512], status, why) for row, id, why in zip(*columns, strict=True)
            ]
            self._ledger.settle(numbers[positions], errors)

    def _watch(self) -> None:
        """Reports progress, which doubles as a heartbeat, and notices a client that has gone."""
        synced = time.monotonic()
        try:
            while not self._finished.wait(_PROGRESS_SECONDS):
                if self._is_cancelled():
                    raise Cancelled("The client went away.")
                if not self._request.progress:
                    continue
                if (
                    any(it.syncs_late for it in self._targets.found)
                    and time.monotonic() < synced + _SYNC_SECONDS
                ):
                    self._publish(WriteReport(self._reported.written, self._reported.failed, []))
                else:
                    self._publish(self._durable_report())
                    synced = time.monotonic()
        except (Cancelled, pa.ArrowException, OSError):
            self._ledger.stop(Cancelled("The client went away."))

    def _durable_report(self) -> WriteReport:
        """Rows that cannot be shown to be on disk are never reported."""
        report, before = self._ledger.report(), self._reported
        try:
            for target in self._targets.found:
                if target.syncs_late and report.written > before.written and not self._sync_failed:
                    write_targets.sync(self._connection, target)
        except ShardflightError as error:
            self._sync_failed = True
            self._ledger.stop(error)
        if self._sync_failed:
            return WriteReport(before.written, before.failed, [])
        metrics.ROWS.labels("written").inc(report.written - before.written)
        metrics.ROWS.labels("failed").inc(report.failed - before.failed)
        self._reported = report
        return report

    def _conclude(self) -> None:
        report = self._durable_report()
        try:
            for target in self._targets.found if self._request.refresh else ():
                self._targets.patiently(partial(write_targets.refresh, self._connection, target))
        except ShardflightError as error:
            self._ledger.close(error)
        cause = self._ledger.cause
        unknown = self._ledger.next_row - self._request.first_row - report.written - report.failed
        self._publish(replace(report, done=True, stopped=cause and str(cause), unknown=unknown))
        logger.info("A write ended with %d rows written and %d failed.", report.written, report.failed)
        if cause is not None:
            raise cause
