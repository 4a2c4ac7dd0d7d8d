"""Batches of a fixed number of rows."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from numbers import Integral

import pyarrow as pa

from shardflight.errors import InvalidRequest

Batches = Generator[pa.RecordBatch, None, None]


def check_count(name: str, count: object, least: int = 1) -> None:
    if not isinstance(count, Integral) or isinstance(count, bool) or int(count) < least:
        raise InvalidRequest(f"{name!r} must be a whole number of {least} or more, not {count!r}.")


def rebatched(batches: Batches, size: int) -> Batches:
    """Yields the same rows in batches of `size`, of which only the last may be smaller."""
    held: list[pa.RecordBatch] = []
    missing = size
    with closing(batches):
        for batch in batches:
            start = 0
            while start < batch.num_rows:
                # A slice's length is given in full, as a batch with no columns would not shorten it.
                held.append(batch.slice(start, min(missing, batch.num_rows - start)))
                start, missing = start + len(held[-1]), missing - len(held[-1])
                if not missing:
                    yield joined(held)
                    held, missing = [], size
    if held:
        yield joined(held)


def joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return batches[0] if len(batches) == 1 else pa.concat_batches(batches)
