"""Open Lucene commits, shared by every pin of the same commit."""

from __future__ import annotations

import contextlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeVar

import numpy as np

from flight_server.lucene.acceleration.segments import DocIdSet, Segment
from flight_server.lucene.budgets import check_descriptors
from flight_server.lucene.checksums import DamagedFile, small_first
from flight_server.lucene.errors import KernelError, OverBudget, has_ever_failed
from flight_server.lucene.jvm import Kernel
from flight_server.telemetry import metrics

_T = TypeVar("_T")

# An unused reader waits for the next plan, since opening one and mapping its pages takes many milliseconds.
_LINGER_SECONDS = 1.0
# A few wait longer, while their commit is the node's own and so takes no disk space.
_CURRENT_LINGER_SECONDS = 10.0
_MOST_CURRENT = 32
_OPEN_TRIES = 3
# An acceleration file that is in use must be opened now and then, or it would be taken for idle.
_RECALLED_SECONDS = 30.0
_MOST_ANSWERS = 256


@dataclass(eq=False)
class OpenCommit:
    """The kernel's ShardCommit, with what Python needs to know of it."""

    folder: str
    kernel: Kernel  # on whose threads it is read
    java: Any
    commit_id: str
    generation: int
    checkpoint: int
    history: str
    file_sizes: dict[str, int]
    # The numbers of its segments, in the order for a read that needs few rows.
    small_first: list[int]
    fixed_key: str = ""  # of a commit that is in no node's folder
    users: int = 1
    idle_since: float = 0.0
    is_retired: bool = False
    segments: list[Segment] | None = None
    # The answers to recent questions, which every repeated statement asks again.
    answers: dict[Hashable, tuple[float, Any]] = field(default_factory=dict)

    def recall(self, question: Hashable | None, work: Callable[[], _T]) -> _T:
        """Returns what `work` gives, or gave for the same question a moment ago. None is always new."""
        if question is None:
            return work()
        now, known = time.monotonic(), self.answers.get(question)
        if known is None or now > known[0] + _RECALLED_SECONDS:
            known = now, work()
            if len(self.answers) >= _MOST_ANSWERS:
                self.answers = {}
            self.answers[question] = known
        answer: _T = known[1]
        return answer

    @property
    def key(self) -> str:
        return self.fixed_key or self.folder

    @property
    def is_current(self) -> bool:
        """Whether keeping it open keeps no deleted file on a node's disk."""
        return bool(self.fixed_key) or os.path.exists(
            f"{self.folder}/segments_{np.base_repr(self.generation, 36).lower()}"
        )


class CommitPool:
    """Opens commits, counts their users and closes those that are idle."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self._lock = threading.Lock()
        self._open: dict[str, list[OpenCommit]] = defaultdict(list)
        metrics.OPEN_READERS.set_function(self.in_use)
        metrics.PINNED_BYTES.set_function(self.deleted_bytes)

    def in_use(self) -> int:
        return sum(reader.users > 0 for reader in self._all())

    def acquire(self, folder: str, will_do: Callable[[OpenCommit], bool] = lambda _: False) -> OpenCommit:
        """The folder's latest commit, or else an open one that `will_do`."""
        with self._lock:
            newest = next(reversed(self._open.get(folder, [])), None)
            if newest is not None:
                newest.users += 1
        try:
            with contextlib.suppress(KernelError):
                if newest and (will_do(newest) or self.kernel.call(lambda: bool(newest.java.isLatest()))):
                    with self._lock:
                        newest.users += 1
                    return newest
            reader = self._opened(self.kernel, lambda: self._open_latest(folder, newest))
        finally:
            if newest is not None:
                self.release(newest)
        with self._lock:
            self._open[folder].append(reader)
        return reader

    def acquire_fixed(
        self, key: str, folder: str, kernel: Kernel, open_: Callable[[], Any], sizes: dict[str, int]
    ) -> OpenCommit:
        """Returns the commit that `key` always stands for. `open_` gives the kernel's ShardCommit."""
        with self._lock:
            for reader in self._open.get(key, ()):
                if not reader.is_retired:
                    reader.users += 1
                    return reader
        reader = self._opened(kernel, lambda: _described(folder, kernel, open_(), sizes, key))
        with self._lock:
            self._open[key].append(reader)
        return reader

    def retire(self, key: str) -> None:
        """Has the next `acquire_fixed` open the commit anew."""
        with self._lock:
            for reader in self._open.get(key, ()):
                reader.is_retired = True

    def release(self, reader: OpenCommit) -> None:
        with self._lock:
            reader.users -= 1
            reader.idle_since = time.monotonic()

    def check_not_damaged(self, reader: OpenCommit) -> None:
        """Raises DamagedFile if an earlier read has found one among the commit's. It verifies nothing."""
        if has_ever_failed() and (path := self.kernel.call(lambda: str(reader.java.damagedFile()))):
            raise DamagedFile(path)

    def segments(self, reader: OpenCommit) -> list[Segment]:
        def segment(number: int) -> Segment:
            name, id_ = str(reader.java.segmentName(number)).split()
            return Segment(
                number, name, id_, DocIdSet(np.array(reader.java.rowWords(number)).view(np.uint64))
            )

        if reader.segments is None:
            reader.segments = reader.kernel.call(lambda: [*map(segment, range(reader.java.segmentCount()))])
        return reader.segments

    def close_idle(self, *, at_once: bool = False) -> None:
        now = time.monotonic()
        unused = sorted((r for r in self._all() if not r.users), key=lambda r: -r.idle_since)
        current = {r for r in unused[:_MOST_CURRENT] if r.is_current}
        with self._lock:
            idle = [
                reader
                for reader in unused
                if not reader.users
                and reader in self._open.get(reader.key, ())
                and (
                    at_once
                    or now - reader.idle_since
                    > (_CURRENT_LINGER_SECONDS if reader in current else _LINGER_SECONDS)
                )
            ]
            for reader in idle:
                self._open[reader.key].remove(reader)
                if not self._open[reader.key]:
                    del self._open[reader.key]
        for reader in idle:
            self.kernel.call(partial(_close, reader))

    def deleted_bytes(self) -> int:
        """The size of the files that the node has deleted, and that stay on disk for these readers."""
        sizes = {path: size for reader in self._all() for path, size in reader.file_sizes.items()}
        return sum(size for path, size in sizes.items() if not os.path.exists(path))

    def _all(self) -> list[OpenCommit]:
        with self._lock:
            return [reader for each in self._open.values() for reader in each]

    def _opened(self, kernel: Kernel, open_: Callable[[], OpenCommit]) -> OpenCommit:
        def attempt() -> OpenCommit:
            check_descriptors()
            return kernel.call(open_)

        for _ in range(_OPEN_TRIES - 1):
            try:
                return attempt()
            except OverBudget:
                self.close_idle(at_once=True)
            except KernelError:
                continue  # the node may delete a commit's files while it is being opened
        return attempt()

    def _open_latest(self, folder: str, earlier: OpenCommit | None) -> OpenCommit:
        java = self.kernel.FolderCommit.open(folder, earlier.java if earlier else None)
        listed = str(java.fileSizes()).split("/")
        sizes = {f"{folder}/{name}": int(size) for name, size in zip(listed[::2], listed[1::2], strict=False)}
        return _described(folder, self.kernel, java, sizes)


def _described(folder: str, kernel: Kernel, java: Any, sizes: dict[str, int], key: str = "") -> OpenCommit:
    checkpoint = int(str(java.userData("local_checkpoint")) or -1)
    history = str(java.userData("history_uuid"))
    names = [str(java.segmentName(n)).split()[0] for n in range(java.segmentCount())]
    order = small_first(names, sizes, 0) if key else small_first(names, sizes)
    commit_id, generation = str(java.commitId()), int(java.generation())
    return OpenCommit(
        folder, kernel, java, commit_id, generation, checkpoint, history, {} if key else sizes, order, key
    )


def _close(reader: OpenCommit) -> None:
    java, reader.java = reader.java, None
    java.close()
