"""A read in a seeded random order, divided among the processes of a training job."""

from __future__ import annotations

import heapq
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from shardflight.batching import Batches, check_count, joined, rebatched
from shardflight.errors import InvalidRequest
from shardflight.partition import Partition
from shardflight.plan import Plan

# So many partitions feed the buffer at a time.
_MIXED = 8


class Shuffle:
    """One version of a table, whose rows each epoch gives once, in an order that the seed fixes.

    It pickles, with the credentials of its client: send it only to your own workers. The process that made it
    keeps the version pinned, until `close`.
    """

    def __init__(self, plan: Plan, seed: int, batch_size: int, buffer_rows: int) -> None:
        self.schema: pa.Schema = plan.schema
        self.rows = plan.rows
        self._plan: Plan | None = plan
        self._partitions = list(plan)
        self._seed, self._batch_size, self._buffer_rows = seed, batch_size, buffer_rows
        self._rank, self._world_size = 0, 1
        self._was_sent = False

    def for_rank(self, rank: int, world_size: int) -> Shuffle:
        """Returns one rank's share. All ranks must hold the same Shuffle, sent by the one that made it."""
        _check_place("rank", rank, "world_size", world_size)
        if self._world_size > 1:
            raise InvalidRequest(
                "This is one rank's share already. Divide it with batches(worker=..., workers=...)."
            )
        if world_size > 1 and not self._was_sent:
            raise InvalidRequest(
                "Ranks that plan a read each may share or miss rows. Call shuffle() on one rank, and send "
                "the result to the others, as torch.distributed.broadcast_object_list does."
            )
        if world_size > len(self._partitions):
            raise InvalidRequest(
                f"The read has {len(self._partitions)} partitions for {world_size} ranks. Ask the scan for "
                "more 'partitions', and leave out 'sort' and 'limit', which give only one."
            )
        share = object.__new__(Shuffle)
        vars(share).update(vars(self), _plan=None, _rank=rank, _world_size=world_size, rows=None)
        return share

    def batches(self, epoch: int = 0, *, worker: int = 0, workers: int = 1) -> Iterator[pa.RecordBatch]:
        """Yields an epoch's rows, or the share of one of a loader's workers."""
        check_count("epoch", epoch, least=0)
        _check_place("worker", worker, "workers", workers)
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._partitions))
        of_rank = _shares([self._partitions[at] for at in order], self._world_size)[self._rank]
        random = np.random.default_rng([self._seed, epoch, self._rank + 1, worker + 1])
        return rebatched(
            _shuffled(_shares(of_rank, workers)[worker], self._buffer_rows, random), self._batch_size
        )

    def close(self) -> None:
        """Lets the version go. In a copy, it does nothing."""
        if self._plan is not None:
            self._plan.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        self._was_sent = True
        return {**self.__dict__, "_plan": None}

    def __repr__(self) -> str:
        return f"Shuffle({len(self._partitions)} partitions, seed={self._seed})"


def _check_place(name: str, place: int, count_name: str, count: int) -> None:
    check_count(count_name, count)
    check_count(name, place, least=0)
    if place >= count:
        raise InvalidRequest(f"{name!r} counts from 0, so it must be less than {count_name!r}, {count}.")


def _shares(partitions: Sequence[Partition], count: int) -> list[list[Partition]]:
    """Gives each partition in turn to the share that has the fewest rows so far."""
    shares: list[list[Partition]] = [[] for _ in range(count)]
    loads = [(0, number) for number in range(count)]
    is_counted = all(each.rows is not None for each in partitions)
    for partition in partitions:
        load, number = loads[0]
        shares[number].append(partition)
        heapq.heapreplace(loads, (load + 1 + (partition.rows or 0) * is_counted, number))
    return shares


def _shuffled(partitions: Sequence[Partition], buffer_rows: int, random: np.random.Generator) -> Batches:
    """Fills a buffer from several partitions, and empties it in a random order.

    It takes fixed numbers of rows, so the order does not depend on how a server cuts its batches.
    """
    share = -(-buffer_rows // _MIXED)
    waiting = deque(rebatched(each._batches(), share) for each in partitions)
    reading: deque[Batches] = deque()
    try:
        while reading or waiting:
            held: list[pa.RecordBatch] = []
            rows = 0
            while rows < buffer_rows and (reading or waiting):
                if waiting and len(reading) < _MIXED:
                    reading.appendleft(waiting.popleft())
                if (piece := next(reading[0], None)) is None:
                    reading.popleft()
                    continue
                reading.rotate(-1)
                held.append(piece)
                rows += len(piece)
            if held:
                buffer = joined(held)
                del held
                yield buffer.take(random.permutation(rows)) if buffer.num_columns else buffer
    finally:
        for stream in reading:
            stream.close()
