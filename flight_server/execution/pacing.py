"""Caps the rate at which a server reads, over all its streams."""

from __future__ import annotations

import threading
import time

import pyarrow as pa

from flight_server.execution.watch import Watch


class Pace:
    def __init__(self, bytes_per_second: float | None) -> None:
        self._rate = bytes_per_second
        self._lock = threading.Lock()
        self._free_at = 0.0

    def wait(self, batch: pa.RecordBatch, watch: Watch) -> None:
        if self._rate is None:
            return
        with self._lock:
            now = time.monotonic()
            self._free_at = free_at = max(self._free_at, now) + batch.nbytes / self._rate
        watch.sleep(free_at - now)
