"""The plan of a SELECT whose splits give partial aggregates."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa
from sqlglot import exp

from flight_server.operators.database import SqlError
from flight_server.operators.duck import TABLE, ask_binder, internal_name, remembered
from flight_server.operators.introspection import lossless_schema
from flight_server.operators.steps import Aggregate
from flight_server.planner.results import Result, gathered, single
from flight_server.planner.select.groupings import as_grouping
from flight_server.planner.select.partial_aggregation import PartialAggregation, Unsplittable, sql_types_of
from flight_server.planner.select.tables import named, statement_task
from flight_server.planner.select.view_matching import View, best_match
from flight_server.planner.semantics.queries import rewritten
from flight_server.planner.semantics.references import Resolver, paths_in
from flight_server.planner.semantics.scopes import Relation
from flight_server.planner.semantics.value_types import ValueType, type_of
from flight_server.planner.syntax.parsing import Node, render
from flight_server.spi.table import PinnedScan, Scan
from flight_server.spi.tasks import ROW_ID, Fragment

_ROW_COUNT = "COUNT(*)"


def partially_aggregated(
    select: exp.Select, columns: Relation, read: PinnedScan, schema: pa.Schema, views: Sequence[View] = ()
) -> Result | None:
    """Returns the split plan of a valid, resolved SELECT that gives `schema`, if it can be split."""
    paths = [each.name for each in columns.columns]
    scan, inputs = read.scan, inputs_of(read.scan, paths)
    try:
        split = PartialAggregation(select, paths)
        keys, calls = split.rewritten_parts(columns)
        partial_sql = split.partial_sql(keys, calls)
        partials = travelling_schema(partial_sql, {TABLE: inputs})
        grouping = as_grouping(keys, calls, paths, inputs, partials)
        if split.lists and grouping is None:
            return None  # DuckDB would take longer to make the lists than to send the rows
        final_sql, combination = split.final_stage(columns, keys, inputs, partials)
    except (Unsplittable, SqlError):
        return None
    only_counts = [*map(render, split.partials)] == [_ROW_COUNT] and not split.keys
    match = None
    if views and (scan.conditions or not only_counts):
        wanted = View("", scan.conditions, split.keys, split.partials)
        match = best_match(wanted, views, lambda key: _typed(scan, key))
    groups = {partition.group for partition in read.partitions}
    counts = {group: scan.count(group, partials.names[0]) if only_counts else None for group in groups}
    aggregate = Aggregate(partial_sql, tuple(paths), grouping)

    def fragment(group: int) -> Fragment:
        own = counts[group] or scan.aggregated(group, aggregate)
        return own if match is None else scan.from_view(group, own, match)

    task = statement_task(
        final_sql, {TABLE: gathered(read, partials, fragment)}, schema, combination if grouping else None
    )
    counted = only_counts and all(counts.values())
    step = "Each shard counts its matches" if counted else "Each shard aggregates its rows"
    steps = [f"{step}, and the coordinator combines the results."]
    if match is not None:
        steps.insert(0, f"The view {match.name!r} answers for each segment that it has been built for.")
    return single(task, None, steps)


def inputs_of(scan: Scan, paths: Sequence[str]) -> pa.Schema:
    inputs = scan.schema(paths or [ROW_ID])
    return named(inputs, [*map(internal_name, range(len(inputs)))])


def columns_of(scan: Scan, paths: Sequence[str]) -> Relation:
    return Resolver(scan.namespace).columns(scan.schema(paths))


def _typed(scan: Scan, expression: Node) -> tuple[str, ValueType]:
    paths = paths_in(expression)
    made = rewritten(expression, columns_of(scan, paths))
    return sql_types_of([made], 0, paths, inputs_of(scan, paths))[0], type_of(made)


@remembered
def travelling_schema(sql: str, tables: Mapping[str, pa.Schema]) -> pa.Schema:
    """Returns the schema of partial results, which must survive Arrow. A sum fits in its decimal."""
    if (schema := ask_binder(lossless_schema, sql, tables)) is None:
        raise Unsplittable
    return schema
