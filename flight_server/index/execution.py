"""Runs a source on one pinned shard."""

from __future__ import annotations

from contextlib import closing

import pyarrow as pa
from msgspec.structs import replace

from flight_server.core.batches import Batches, Pace
from flight_server.core.workers import Workers
from flight_server.index.best_rows import selections_of
from flight_server.index.changes.reading import ChangeRead, read_changes
from flight_server.index.shard_reader import GroupingReader, ShardReader
from flight_server.index.sources import IndexCount, IndexGrouping, IndexRead, ShardSource, ViewRewrite
from flight_server.index.spatial_scan import spatial_scan
from flight_server.operators.steps import ExecutionContext, apply_steps


def read_shard(
    reader: ShardReader, source: ShardSource, schema: pa.Schema, context: ExecutionContext, pace: Pace
) -> Batches:
    """Yields the source's rows. `schema` is its task's, and `pace` is told of all that is read."""
    if isinstance(source, ViewRewrite):
        rows = read_shard(reader, source.computed, schema, context, pace)
        return apply_steps(rows, source.computing_steps, context)
    if isinstance(source, ChangeRead):
        return read_changes(reader, source, schema, lambda it: _selected(reader, it, context.workers, pace))
    if isinstance(source, IndexCount):
        return (pa.record_batch([[reader.count(it.selection)]], schema=schema) for it in source.rows.branches)
    if isinstance(source, IndexGrouping):
        return _grouped(reader, source, context, pace)
    return _selected(reader, source.rows, context.workers, pace)


def _grouped(reader: ShardReader, source: IndexGrouping, context: ExecutionContext, pace: Pace) -> Batches:
    read, aggregate, left = source.read, source.aggregate, []
    # A further column is there for a check, which takes the rows.
    is_plain = len(read.columns) == len(aggregate.columns)
    for branch in read.branches:
        is_exact = is_plain and branch.recheck is None and not branch.spatial_filters
        if not (is_exact and aggregate.grouping and isinstance(reader, GroupingReader)):
            left.append(branch)
        elif rest := (yield from reader.groups(read.columns, branch.selection, aggregate.grouping, pace)):
            left.append(replace(branch, selection=rest))
    if left:
        rows = _selected(reader, replace(read, branches=tuple(left)), context.workers, pace)
        yield from aggregate.apply(rows, context)


def _selected(reader: ShardReader, read: IndexRead, workers: Workers, pace: Pace) -> Batches:
    for branch in read.branches:
        for selection in selections_of(reader, read.columns, branch, workers):
            scan = spatial_scan(reader, read.columns, selection, branch.spatial_filters, branch.key, workers)
            with closing(scan) as batches:
                for batch in batches:
                    pace(batch.num_rows, batch.nbytes)
                    yield batch if branch.recheck is None else workers.run(branch.recheck.kept, batch)
