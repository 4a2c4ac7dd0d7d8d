"""Cuts streams of batches by rows and by bytes."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing

import pyarrow as pa

from flight_server.core.batches import BATCH_BYTES, Batches

# What a batch may have beyond the size that sources aim at, and still be sent whole.
_LARGEST_BATCH = BATCH_BYTES + (1 << 19)


def first_rows(batches: Batches, count: int) -> Batches:
    with closing(batches):
        while count > 0 and (batch := next(batches, None)) is not None:
            yield batch.slice(0, min(count, batch.num_rows))
            count -= batch.num_rows


def after_rows(batches: Batches, count: int, too_few: Callable[[int], Exception] | None = None) -> Batches:
    """Skips `count` rows. If there are fewer, `too_few` makes the error from their number."""
    left = count
    with closing(batches):
        for batch in batches:
            if batch.num_rows > left:
                yield batch.slice(left) if left else batch
            left = max(0, left - batch.num_rows)
    if left and too_few is not None:
        raise too_few(count - left)


def sendable(batches: Batches) -> Batches:
    """Drops empty batches, and splits those that a client with default limits would refuse."""
    with closing(batches):
        for batch in batches:
            if batch.num_rows:
                yield from _split(batch)


def cast_batches(batches: Batches, schema: pa.Schema) -> Batches:
    with closing(batches):
        for batch in batches:
            yield batch if batch.schema.equals(schema) else batch.cast(schema)


def in_tables(batches: Batches, size: int) -> Generator[pa.Table, None, None]:
    """Joins batches into tables of about `size` bytes."""
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    with closing(batches):
        for batch in batches:
            held.append(batch)
            held_bytes += batch.nbytes + batch.num_rows
            if held_bytes >= size:
                table, held, held_bytes = pa.Table.from_batches(held), [], 0
                yield table
                del table
    if held:
        yield pa.Table.from_batches(held)


def first_bytes(batches: Batches, size: int) -> tuple[list[pa.RecordBatch], bool]:
    """Takes the first batches, of about `size` bytes. Returns them, and whether the stream has ended."""
    held = []
    for batch in batches:
        held.append(batch)
        if (size := size - batch.nbytes - batch.num_rows - 1024) < 0:
            return held, False
    return held, True


def resumed(held: list[pa.RecordBatch], rest: Batches) -> Batches:
    """Yields what `first_bytes` took, and then the rest. It empties `held`, so that the memory is freed."""
    held.reverse()
    with closing(rest):
        while held:
            yield held.pop()
        yield from rest


def batches_of(table: pa.Table) -> Batches:
    for batch in table.to_batches():
        yield from _split(batch)


def _split(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    if batch.num_rows <= 1 or batch.get_total_buffer_size() <= _LARGEST_BATCH:
        yield batch
        return
    size = batch.nbytes
    if size <= _LARGEST_BATCH:
        yield batch
        return
    rows = max(1, batch.num_rows * BATCH_BYTES // size)
    for start in range(0, batch.num_rows, rows):
        yield from _split(batch.slice(start, rows))


def empty_table(schema: pa.Schema) -> pa.Table:
    """Returns no rows. `Schema.empty_table` raises for an extension type inside a struct or list."""
    return pa.Table.from_batches([], schema)
