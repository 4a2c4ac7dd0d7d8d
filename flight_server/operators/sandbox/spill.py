"""The folders in which sandboxes keep the part of a statement's state that does not fit in memory."""

from __future__ import annotations

import fcntl
import os
import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

_PREFIX = "sql-"


@dataclass(frozen=True)
class SpillSpace:
    """Where a server's statements spill, and how much they may together. `most_mib` is --sql-spill."""

    parent: Path
    most_mib: int

    def new_folder(self) -> SpillFolder:
        return SpillFolder(self.parent.absolute() / f"{_PREFIX}{secrets.token_hex(8)}")

    def remove_abandoned(self) -> None:
        """Removes what a crash has left. Servers may share the parent, so each locks the folders in use."""
        for path in self.parent.glob(f"{_PREFIX}*"):
            folder = SpillFolder(path)
            if folder.claim():
                folder.remove()


class SpillFolder:
    """The one folder that a sandbox's DuckDB may touch. It exists only while a statement runs."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._lock: int | None = None

    def claim(self) -> bool:
        """Makes and locks the folder. Where that fails, so does only a statement that needs to spill."""
        with suppress(OSError):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.mkdir(0o700, exist_ok=True)
            self._lock = os.open(self.path, os.O_RDONLY)
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        self._unlock()
        return False

    def size(self) -> int:
        total = 0
        with suppress(OSError), os.scandir(self.path) as files:
            for file in files:
                with suppress(OSError):  # DuckDB has just removed it
                    total += file.stat().st_size
        return total

    def remove(self) -> None:
        shutil.rmtree(self.path, ignore_errors=True)
        self._unlock()

    def _unlock(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None
