"""The threads that make batches. Their number bounds the CPU that reads take, and they serve in turn."""

from __future__ import annotations

import contextvars
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, wait
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from queue import Empty, SimpleQueue
from typing import Generic, ParamSpec, TypeVar

_T = TypeVar("_T")
_P = ParamSpec("_P")

_IDLE_SECONDS = 0.5

_thread = threading.local()


class Workers:
    """A fixed number of threads, whose work must never wait for a client, a peer or more of their work."""

    def __init__(self, threads: int, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._queue: SimpleQueue[Callable[[], None] | None] = SimpleQueue()  # None sends a thread to rest
        self._unstarted = threads
        self._resting = 0
        self._recalled = threading.Semaphore(0)

    def submit(self, work: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        future: Future[_T] = Future()
        self._queue.put(
            partial(_fulfil, [future], partial(contextvars.copy_context().run, work, *args, **kwargs))
        )
        with self._lock:
            if self._unstarted:
                self._start_thread()
                self._unstarted -= 1
        return future

    def run(self, work: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return self.submit(work, *args, **kwargs).result()

    def ahead(self, items: Generator[_T, None, None]) -> Generator[_T, None, None]:
        """Makes each item here while the one before it is being used."""
        coming = _Coming(self, items)
        try:
            yield from iter(coming.take, None)
        finally:
            coming.stop()
            self.run(items.close)

    @contextmanager
    def _replaced(self) -> Iterator[None]:
        with self._lock:
            if self._resting:
                self._resting -= 1
                self._recalled.release()
            else:
                self._start_thread()
        try:
            yield
        finally:
            self._queue.put(None)

    def _start_thread(self) -> None:
        threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def _serve(self) -> None:
        _thread.workers = self
        while True:
            while (work := self._queue.get()) is not None:
                work()
                del work
            # It rests rather than ends, since the JVM keeps a record of each thread that has called it.
            with self._lock:
                self._resting += 1
            self._recalled.acquire()


class OnDemandThreads:
    """Threads for work that may wait. There is one for each piece, and an idle one soon ends."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock = threading.Lock()
        self._idle: list[SimpleQueue[Callable[[], None]]] = []

    def submit(self, work: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        future: Future[_T] = Future()
        with self._lock:
            inbox = self._idle.pop() if self._idle else None
        if inbox is None:
            inbox = SimpleQueue()
            threading.Thread(target=self._serve, args=(inbox,), name=self._name, daemon=True).start()
        inbox.put(partial(_fulfil, [future], partial(contextvars.copy_context().run, work, *args, **kwargs)))
        return future

    def _serve(self, inbox: SimpleQueue[Callable[[], None]]) -> None:
        while True:
            try:
                inbox.get(timeout=_IDLE_SECONDS)()
            except Empty:
                with self._lock:
                    if inbox in self._idle:
                        self._idle.remove(inbox)
                        return
            else:
                with self._lock:
                    self._idle.append(inbox)


def off_duty() -> AbstractContextManager[None]:
    """A block in which this thread waits for another process. If it is a worker, another takes its place."""
    workers: Workers | None = getattr(_thread, "workers", None)
    return nullcontext() if workers is None else workers._replaced()


def _fulfil(holder: list[Future[_T]], work: Callable[[], _T]) -> None:
    # An error holds this frame, which therefore must not go on holding the future that holds the error.
    if holder[0].set_running_or_notify_cancel():
        try:
            holder[0].set_result(work())
        except BaseException as error:
            holder.pop().set_exception(error)


class _Coming(Generic[_T]):
    """The items that are made ahead. The worker that ends one begins the next, so that no core idles."""

    def __init__(self, workers: Workers, items: Iterator[_T]) -> None:
        self._workers = workers
        self._items = items
        self._lock = threading.Lock()
        self._begun: deque[Future[_T | None]] = deque()
        self._allowed = 1
        self._is_making = False

    def take(self) -> _T | None:
        with self._lock:
            self._allowed += 1
            self._go_on()
        self._begun[0].exception()  # it stays there until it is done, for `stop` to find
        return self._begun.popleft().result()

    def stop(self) -> None:
        with self._lock:
            self._allowed = 0
        wait([each for each in self._begun if not each.cancel()])

    def _go_on(self) -> None:
        if self._allowed and not self._is_making:
            self._begun.append(self._workers.submit(self._make))
            self._allowed -= 1
            self._is_making = True

    def _make(self) -> _T | None:
        item = next(self._items, None)
        if item is not None:
            with self._lock:
                self._is_making = False
                self._go_on()
        return item
