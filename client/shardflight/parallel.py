"""Reads several streams at once, in bounded memory."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from queue import SimpleQueue
from typing import TypeVar

from shardflight.stream import Stream

_Item = TypeVar("_Item")
_STOP_SECONDS = 10.0


def interleave(
    streams: Sequence[Stream], read: Callable[[int, Stream], Iterable[_Item]], parallelism: int
) -> Generator[_Item, None, None]:
    """Yields what `read` makes of each stream and its position, as it comes. `read` runs on worker threads.

    The first error ends all streams, and so does closing the generator.
    """
    waiting = deque(enumerate(streams))
    # Simple queues, because the garbage collector may close this generator on any thread.
    results: SimpleQueue[tuple[_Item] | BaseException | None] = SimpleQueue()
    room: SimpleQueue[bool] = SimpleQueue()

    def work() -> None:
        try:
            while True:
                try:
                    position, stream = waiting.popleft()
                except IndexError:
                    break
                for item in read(position, stream):
                    if not room.get():
                        return
                    results.put((item,))
            results.put(None)
        except BaseException as error:
            results.put(error)

    workers = [
        threading.Thread(target=work, name="shardflight-read", daemon=True)
        for _ in range(min(parallelism, len(streams)))
    ]
    try:
        for worker in workers:
            room.put(True)
            worker.start()
        for _ in workers:
            while (result := results.get()) is not None:
                if isinstance(result, BaseException):
                    raise result
                room.put(True)
                yield result[0]
    finally:
        waiting.clear()
        for stream in streams:
            stream.close()
        for _ in workers:
            room.put(False)
        for worker in workers:
            if worker.is_alive() and worker is not threading.current_thread():
                worker.join(_STOP_SECONDS)
