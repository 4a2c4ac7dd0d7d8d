"""Sorts and merges streams in bounded memory. Nulls come last, and text is ordered by its bytes."""

from __future__ import annotations

import math
import tempfile
from bisect import bisect_right
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress
from functools import cmp_to_key, partial
from itertools import chain
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc

from flight_server.core.batches import Batches
from flight_server.core.cancellation import current_cancellation
from flight_server.core.workers import Workers
from flight_server.operators.slicing import batches_of, first_rows, in_tables
from shardflight.errors import Unavailable
from shardflight.protocol.request import SortKey

RUN_BYTES = 48 << 20
# A merge holds a batch of each run, so more runs than this are first merged into one.
_MOST_RUNS = 32
# So many are sorted sooner than the best of them are chosen.
_FEW_ROWS = 1024


def sort_order(table: pa.Table, keys: Sequence[SortKey]) -> pa.Array:
    """Returns the positions of the rows in the order of the keys."""
    current_cancellation().check()
    # By position, as Arrow would read a name that starts with a dot as a path.
    ranked = [(each, key.order) for key in keys for each in _ranked(table.column(key.field))]
    columns = pa.table([each for each, _ in ranked], [str(i) for i in range(len(ranked))])
    orders = [(str(i), f"{order}ending") for i, (_, order) in enumerate(ranked)]
    return pc.sort_indices(columns.combine_chunks(), orders)


def _ranked(values: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    """Returns the columns to sort by. SQL takes NaN for the greatest number, and Arrow puts it last."""
    return [pc.is_nan(values), values] if _has_nan(values) else [values]


def _has_nan(values: pa.Array | pa.ChunkedArray) -> bool:
    return bool(pa.types.is_floating(values.type) and pc.any(pc.is_nan(values)).as_py())


def sorted_table(table: pa.Table, keys: Sequence[SortKey], limit: int | None = None) -> pa.Table:
    if limit is not None and max(limit * 5, _FEW_ROWS * 4) < table.num_rows * 4:
        table = _contenders(table, keys[0], limit)
    order = sort_order(table, keys)
    return table.take(order if limit is None or limit >= len(order) else order[:limit])


def best_batches(
    batches: Batches, keys: Sequence[SortKey], limit: int, workers: Workers, spill_dir: Path
) -> Batches:
    """The first `limit` rows by the keys and perhaps a few more, in any order. Choosing beats sorting."""
    with closing(in_tables(batches, RUN_BYTES)) as tables:
        best: pa.Table | None = None
        for table in tables:
            best = workers.run(_best, table if best is None else pa.concat_tables([best, table]), keys, limit)
            del table
            if best.nbytes > RUN_BYTES // 2:
                rows = (batch for each in chain([best], tables) for batch in batches_of(each))
                yield from sort_batches(rows, keys, limit, workers, spill_dir)
                return
        if best is not None:
            yield from batches_of(best)


def sort_batches(
    batches: Batches, keys: Sequence[SortKey], limit: int | None, workers: Workers, spill_dir: Path
) -> Batches:
    """Sorts a stream. What does not fit in memory waits in nameless files under `spill_dir`."""
    with ExitStack() as stack:
        runs: list[Batches] = []
        held: pa.Table | None = None
        for table in stack.enter_context(closing(in_tables(batches, RUN_BYTES))):
            if held is not None and held.nbytes > RUN_BYTES // 2:
                runs.append(_spilled(batches_of(held), held.schema, spill_dir, stack))
                if len(runs) == _MOST_RUNS:
                    runs = [_spilled(merge_sorted(runs, keys, workers), held.schema, spill_dir, stack)]
            elif held is not None:
                table = pa.concat_tables([held, table])
            held = workers.run(sorted_table, table, keys, limit)
            del table
        if held is not None:
            merged = merge_sorted([*runs, batches_of(held)], keys, workers)
            yield from merged if limit is None else first_rows(merged, limit)


def merge_sorted(streams: Sequence[Batches], keys: Sequence[SortKey], workers: Workers) -> Batches:
    """Merges sorted streams. Each step hands on every row up to the earliest of the batches' last rows."""
    if len(streams) == 1:
        yield from streams[0]
        return
    rank = cmp_to_key(partial(_compare, keys=keys))
    with ExitStack() as stack:
        heads = [_Head(stack.enter_context(closing(stream)), keys) for stream in streams]
        while heads := [head for head in heads if head.fill()]:
            bound = min(rank(head.row(head.batch.num_rows - 1)) for head in heads)
            parts = [part for head in heads if (part := head.cut(bound, rank)).num_rows]
            if len(parts) == 1:
                yield parts[0]
            else:
                yield from batches_of(workers.run(sorted_table, pa.Table.from_batches(parts), keys))


class _Head:
    """The rows of a stream that have been taken from it and not yet handed on."""

    def __init__(self, stream: Batches, keys: Sequence[SortKey]) -> None:
        self._stream = stream
        self._keys = keys
        self.batch: Any = None

    def fill(self) -> bool:
        while self.batch is None or not self.batch.num_rows:
            self.batch = next(self._stream, None)
            if self.batch is None:
                return False
        return True

    def row(self, position: int) -> list[Any]:
        cells = (self.batch.column(key.field)[position] for key in self._keys)
        # Python orders text by code point, which is also the order of its UTF-8.
        return [*map(_comparable, cells)]

    def cut(self, bound: Any, rank: Any) -> pa.RecordBatch:
        count = 0
        if rank(self.row(0)) <= bound:
            count = bisect_right(range(self.batch.num_rows), bound, key=lambda row: rank(self.row(row)))
        taken, self.batch = self.batch.slice(0, count), self.batch.slice(count)
        return taken


def _comparable(cell: pa.Scalar) -> Any:
    if isinstance(cell, pa.TimestampScalar | pa.Time64Scalar):
        return cell.value
    if isinstance(value := cell.as_py(), float):
        return (1, 0.0) if math.isnan(value) else (0, value)
    return value


def _compare(left: Sequence[Any], right: Sequence[Any], keys: Sequence[SortKey]) -> int:
    for first, second, key in zip(left, right, keys, strict=True):
        if first != second:
            if first is None or second is None:
                return 1 if first is None else -1
            return -1 if (first < second) == (key.order == "asc") else 1
    return 0


def _best(table: pa.Table, keys: Sequence[SortKey], limit: int) -> pa.Table:
    table = _contenders(table, keys[0], limit)
    return table if table.num_rows <= limit + limit // 8 else sorted_table(table, keys, limit)


def _contenders(table: pa.Table, key: SortKey, limit: int) -> pa.Table:
    """The rows that are no worse by the first key than the last of the best `limit`."""
    values = table.column(key.field).combine_chunks()
    present = values.drop_null()
    if len(present) <= limit or not limit or _has_nan(present):
        return table
    pivot = limit - 1 if key.order == "asc" else len(present) - limit
    bound = present[pc.partition_nth_indices(present, pivot)[pivot].as_py()]
    return table.filter((pc.less_equal if key.order == "asc" else pc.greater_equal)(values, bound))


def _spilled(batches: Batches, schema: pa.Schema, folder: Path, stack: ExitStack) -> Batches:
    """Writes a run to a file that `stack` closes, and returns the stream that reads it back."""
    cancellation = current_cancellation()
    try:
        folder.mkdir(parents=True, exist_ok=True, mode=0o700)  # each time, as it may have been cleaned away
        file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        stack.callback(_discard, file)
        with pa.ipc.new_stream(file, schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            for batch in cancellation.checked(batches):
                writer.write_batch(batch)
        file.flush()
    except OSError as error:
        raise Unavailable(
            f"A sort could not write to {folder} ({error.strerror or error}); give a limit, or give the "
            "server a --state-dir with room."
        ) from None
    return _read_back(file)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing writes again what a full disk has refused
        file.close()


def _read_back(file: IO[bytes]) -> Batches:
    with file:
        file.seek(0)
        yield from pa.ipc.open_stream(file)
