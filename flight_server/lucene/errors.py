"""The kernel's errors, and the one place where Java's failures become them."""

from __future__ import annotations

import ctypes
import itertools
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import jpype
import jpype.nio

from flight_server.core.cancellation import current_cancellation
from flight_server.lucene.checksums import DamagedFile
from shardflight.errors import Unavailable

_calls = itertools.count(1)
_local = threading.local()
_has_failed = threading.Event()
_NO_CALL = -1


class KernelError(Unavailable):
    """The kernel could not do what the node can."""


class OutOfHeap(KernelError):
    """The kernel's heap is full."""


class OverBudget(KernelError):
    """One more commit would take too much of what the system allows the process."""


@contextmanager
def java_errors() -> Iterator[None]:
    """A block that calls the kernel, whose loops end when the request is cancelled. It must not yield."""
    try:
        with _cancellable():
            yield
    except jpype.JException as error:
        cause = error
        while cause.getCause() is not None:
            cause = cause.getCause()
        kind, message = str(cause.getClass().getSimpleName()), str(cause.getMessage())
    else:
        return
    _has_failed.set()
    # Raised out here so that no Java object travels with it to a thread that the JVM does not know.
    if (failure := vars(_local).pop("failure", None)) is not None:
        raise failure
    current_cancellation().check()
    if kind == "DamagedFileException":
        raise DamagedFile(message)
    if kind == "TooManyMappingsException":
        raise OverBudget(f"its server has mapped {int(message):,} files, its most; raise vm.max_map_count")
    if kind == "OutOfMemoryError":
        raise OutOfHeap(f"{kind}: {message}"[:500] + "; give the server a larger --heap")
    raise KernelError(f"{kind}: {message}"[:500])


def has_ever_failed() -> bool:
    """Returns whether any call of the kernel has failed. If none has, no file is known to be damaged."""
    return _has_failed.is_set()


def called_from_java(work: Callable[[int], bytes]) -> Callable[[int], bytes | None]:
    """Returns `work` for the kernel to call. A failure gives null, and `java_errors` then raises it."""

    def call(argument: int) -> bytes | None:
        try:
            return work(int(argument))
        except Exception as error:
            _local.failure = error
            return None

    return call


@contextmanager
def _cancellable() -> Iterator[None]:
    cells = _thread_cells()
    if cells[0] != _NO_CALL:
        yield
        return
    cells[0] = call = next(_calls)
    _local.failure = None
    try:
        with current_cancellation().on_cancel(partial(cells.__setitem__, 1, call)):
            yield
    finally:
        cells[0] = _NO_CALL


def _thread_cells() -> Any:
    """The two numbers that this thread shares with `Cancellation.java`."""
    if not hasattr(_local, "cells"):
        _local.cells = (ctypes.c_int64 * 2)(_NO_CALL, 0)
        view = (ctypes.c_ubyte * ctypes.sizeof(_local.cells)).from_buffer(_local.cells)
        jpype.JClass("shardflight.Cancellation").watch(jpype.nio.convertToDirectBuffer(view))
    return _local.cells
