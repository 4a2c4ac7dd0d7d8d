"""Waiting for what happens in the background."""

import time

import psutil


def eventually(condition, timeout=30):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"Still {value!r} after {timeout} seconds")
        time.sleep(0.05)
    return value


def is_gone(process):
    """Whether a psutil process has ended. In a container, an orphan may stay a zombie for ever."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
