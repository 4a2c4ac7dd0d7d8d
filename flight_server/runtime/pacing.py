"""Caps the rate at which a server reads, over all its streams."""

from __future__ import annotations

import threading
import time
from contextlib import closing
from dataclasses import dataclass

from flight_server.core.batches import Batches
from flight_server.core.cancellation import CancellationToken
from flight_server.runtime.work import Work
from shardflight.errors import ShardflightError


class RateLimit:
    """The turns that batches take under --max-read-rate."""

    def __init__(self, bytes_per_second: float | None) -> None:
        self._rate = bytes_per_second
        self._lock = threading.Lock()
        self._free_at = 0.0

    def wait(self, size: int, cancellation: CancellationToken) -> None:
        if self._rate is None:
            return
        with self._lock:
            now, cost = time.monotonic(), size / self._rate
            self._free_at = free_at = max(self._free_at, now) + cost
        try:
            cancellation.sleep(free_at - now)
        except ShardflightError:
            # Otherwise clients that give up and try again would push every later turn further off.
            with self._lock:
                self._free_at -= min(cost, max(0.0, free_at - time.monotonic()))
            raise


@dataclass
class Meter:
    """What paces and counts the batches of one split. They are progress for the work `clock`."""

    rate: RateLimit
    work: Work
    clock: Work
    cancellation: CancellationToken
    _reader_paces: bool = False

    def pace(self, rows: int, size: int) -> None:
        """Takes the rows of a reader that paces its own, before it filters or aggregates them."""
        self._reader_paces = True
        self._take(rows, size)

    def passing(self, batches: Batches) -> Batches:
        with closing(batches):
            for batch in batches:
                self.cancellation.check()
                self.clock.progress()
                if not self._reader_paces:
                    self._take(batch.num_rows, batch.nbytes)
                yield batch

    def _take(self, rows: int, size: int) -> None:
        self.cancellation.check()
        self.work.scanned += rows
        with self.clock.waiting():
            self.rate.wait(size, self.cancellation)
