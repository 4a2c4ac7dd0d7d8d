"""A server from its start to its end."""

from __future__ import annotations

import gc
import logging
import os
import signal
import sys
import threading
import time
from queue import Empty, SimpleQueue
from typing import NoReturn

from flight_server.assembly import assemble
from flight_server.connectors.cluster.api.connection import Connection
from flight_server.runtime.runtime import Runtime
from flight_server.runtime.settings import Settings
from flight_server.service.admin import Admin
from flight_server.service.calls import WRITES
from flight_server.service.listener import Listener, check_free
from flight_server.telemetry.logs import fields

_log = logging.getLogger(__name__)


def serve(
    settings: Settings,
    connection: Connection | None,
    admin_address: str | None,
    drain_seconds: float,
    exit_with_stdin: bool,
    warms_up: bool,
) -> NoReturn:
    """Serves until a signal. SIGTERM lets leases and writes finish; a second one, or SIGINT, ends them."""
    sys.tracebacklimit = 0  # pyarrow would send tracebacks to clients
    sys.setrecursionlimit(10_000)  # the SQL parser takes some thirty frames for each level of nesting
    signals: SimpleQueue[int] = SimpleQueue()
    for number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(number, lambda caught, _: signals.put(caught))
    if exit_with_stdin:
        threading.Thread(target=_await_end_of_input, args=(signals,), name="stdin", daemon=True).start()
    check_free(settings.listen)
    admin = None if admin_address is None else Admin(admin_address)
    runtime = assemble(settings, connection, warms_up)
    listener = Listener(runtime)
    gc.freeze()
    gc.set_threshold(10_000)  # at the default, collections take much of a large plan's time
    gc.enable()
    if admin is not None:
        admin.runtime = runtime
    _log.info(
        "Serving",
        extra=fields(
            listen=settings.listen, port=listener.service.port, disk=settings.engine_home is not None
        ),
    )
    if _next_signal(signals, None) == signal.SIGTERM:
        _drain(runtime, signals, drain_seconds)
    runtime.close()
    _log.info("Stopped")
    # Neither gRPC, with a stalled client, nor the JVM can be relied on to wind down.
    logging.shutdown()
    os._exit(0)


def _drain(runtime: Runtime, signals: SimpleQueue[int], seconds: float) -> None:
    runtime.leases.draining = WRITES.refused = True
    _log.info("Draining", extra=fields(leases=len(runtime.leases.all()), seconds=seconds))
    deadline = time.monotonic() + seconds
    while (WRITES.running or not runtime.is_idle()) and time.monotonic() < deadline:
        if _next_signal(signals, 0.05) is not None:
            break
    _next_signal(signals, 0.1)  # for the last replies to leave


def _next_signal(signals: SimpleQueue[int], seconds: float | None) -> int | None:
    # A signal may land on any thread, and its handler runs only when this one wakes.
    while True:
        try:
            return signals.get(timeout=seconds or 0.1)
        except Empty:
            if seconds is not None:
                return None


def _await_end_of_input(signals: SimpleQueue[int]) -> None:
    while os.read(0, 1024):
        pass
    signals.put(signal.SIGINT)
