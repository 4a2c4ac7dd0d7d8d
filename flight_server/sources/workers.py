"""The threads that make batches. Their number bounds the CPU that reads take, and they serve in turn."""

from __future__ import annotations

import contextvars
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import ParamSpec, TypeVar

_T = TypeVar("_T")
_P = ParamSpec("_P")


class Workers:
    """Work given to these must never wait for a client, a peer or other work of the same workers."""

    def __init__(self, threads: int, name: str) -> None:
        self._pool = ThreadPoolExecutor(threads, name)

    def submit(self, work: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> Future[_T]:
        context = contextvars.copy_context()
        return self._pool.submit(lambda: context.run(work, *args, **kwargs))

    def run(self, work: Callable[_P, _T], /, *args: _P.args, **kwargs: _P.kwargs) -> _T:
        return self.submit(work, *args, **kwargs).result()

    def ahead(self, items: Generator[_T, None, None]) -> Generator[_T, None, None]:
        """Makes each item here while the one before it is being used."""
        coming = self.submit(next, items, None)
        try:
            while (item := coming.result()) is not None:
                coming = self.submit(next, items, None)
                yield item
        finally:
            if not coming.cancel():
                wait([coming])
            self.run(items.close)
