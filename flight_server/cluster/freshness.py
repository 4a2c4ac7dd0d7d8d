"""Flushes and refreshes, shared between the plans that want them at about the same time."""

from __future__ import annotations

import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from flight_server.cluster.connection import Connection, Forbidden, describe_failure, segment
from flight_server.telemetry import metrics
from shardflight.errors import PermissionDenied, Unavailable

# Back-to-back flushes cut a shard's indexing rate by a third.
FLUSH_INTERVAL_SECONDS = 1.0
_URL_BYTES = 3000


def in_chunks(names: Iterable[str]) -> Iterator[str]:
    """Comma lists of the names, each short enough for a URL."""
    chunk: list[str] = []
    length = 0
    for name in names:
        if chunk and length + len(segment(name)) > _URL_BYTES:
            yield ",".join(chunk)
            chunk, length = [], 0
        chunk.append(name)
        length += len(segment(name)) + 1
    if chunk:
        yield ",".join(chunk)


@dataclass
class _Turn:
    lock: threading.Lock = field(default_factory=threading.Lock)
    tried: float = float("-inf")
    succeeded: float = float("-inf")


class Freshener:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._pool = ThreadPoolExecutor(8, "freshen")
        self._lock = threading.Lock()
        self._turns: dict[tuple[str, str], _Turn] = {}

    def flush(self, indexes: Iterable[str]) -> None:
        """Returns once a flush of each index that began after this call has ended."""
        self._each("_flush", list(indexes), FLUSH_INTERVAL_SECONDS)

    def refresh(self, indexes: Iterable[str]) -> None:
        try:
            self._each("_refresh", list(in_chunks(indexes)), 0.0)
        except Forbidden:
            raise PermissionDenied(
                "The cluster refused the refresh that a fresh read needs; set consistency='committed' to "
                "read as of the last refresh, or grant indices:admin/refresh*."
            ) from None

    def _each(self, verb: str, targets: list[str], interval: float) -> None:
        asked = time.monotonic()
        if len(targets) == 1:
            self._share(verb, targets[0], asked, interval)
        else:
            list(self._pool.map(lambda target: self._share(verb, target, asked, interval), targets))

    def _share(self, verb: str, target: str, asked: float, interval: float) -> None:
        with self._lock:
            if len(self._turns) > 10_000:
                self._turns = {key: turn for key, turn in self._turns.items() if turn.tried > asked - 60}
            turn = self._turns.setdefault((verb, target), _Turn())
        with turn.lock:
            if turn.succeeded >= asked:
                return
            time.sleep(max(0.0, turn.tried + interval - time.monotonic()))
            turn.tried = time.monotonic()
            shards = self._connection.json("POST", f"/{segment(target)}/{verb}")["_shards"]
            (metrics.FLUSHES if verb == "_flush" else metrics.REFRESHES).inc(target.count(",") + 1)
            if shards["failed"]:
                failure = (shards.get("failures") or [{}])[0]
                cause = describe_failure(failure.get("reason"))[1]
                raise Unavailable(f"{verb} of {failure.get('index', target)!r} failed ({cause}); try again.")
            turn.succeeded = turn.tried
