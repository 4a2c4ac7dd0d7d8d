"""A statement whose subqueries aggregate, sort or limit one table, which they do at its splits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from sqlglot import exp

from flight_server.planner.results import Result
from flight_server.planner.rewrites.columns import narrow_columns
from flight_server.planner.rewrites.conditions import push_conditions
from flight_server.planner.rewrites.eager_aggregation import aggregate_before_joins
from flight_server.planner.rewrites.merging import inline_definitions, merge_subqueries
from flight_server.planner.rewrites.queries import NAMELESS, Namespaces, as_simple, names_in
from flight_server.planner.select.general import GeneralSelect, goes_by_position
from flight_server.planner.select.partial_aggregation import is_quantile
from flight_server.planner.select.simple import SimpleSelect
from flight_server.planner.select.tables import Read, given_parts, index_name, is_index, unused_name
from flight_server.planner.select.view_matching import View
from flight_server.planner.syntax.parsing import Node
from flight_server.spi.table import PinnedScan
from flight_server.spi.tasks import Task


def unnest_queries(tree: Node, namespaces: Namespaces) -> None:
    """Merges the subqueries that can be, pushes conditions into the others, and aggregates early."""
    inline_definitions(tree)
    merge_subqueries(tree, namespaces)
    push_conditions(tree, namespaces)
    aggregate_before_joins(tree, namespaces)


class NestedSelect:
    """The plan of any SELECT, whose tables are those in `namespaces` and the ones that `result` is given."""

    def __init__(self, tree: Node, namespaces: Namespaces, views: Sequence[View] = ()) -> None:
        narrow_columns(tree, namespaces)
        self._parts: dict[str, SimpleSelect] = {}
        for select in [*tree.find_all(exp.Select)]:
            if select is tree or not _may_reduce(select) or (part := as_simple(select, namespaces)) is None:
                continue
            if len({*map(str.lower, part.names)}) == len(part.names):
                part.views = views
                self._parts[name := unused_name(tree, f"part {len(self._parts)}")] = part
                select.replace(exp.select("*").from_(exp.table_(name, quoted=True), copy=False))
        tables = [
            table for table in tree.find_all(exp.Table) if is_index(table) and index_name(table) in namespaces
        ]
        self.reads = [_with_fields_named_in(tree, part) for part in self._parts.values()]
        self._outer = GeneralSelect(tree, tables, namespaces)
        self.reads += self._outer.reads

    def result(self, pinned: Sequence[PinnedScan], others: Mapping[str, Task] | None = None) -> Result:
        reads = zip(self._parts.items(), pinned, strict=False)
        parts = {name: part.as_subquery(read) for (name, part), read in reads}
        result = self._outer.result(pinned[len(parts) :], others, parts)
        result.steps[:0] = [step for each in parts.values() for step in each.steps]
        return result


def _may_reduce(select: exp.Select) -> bool:
    clauses = given_parts(select) & {"group", "distinct", "limit"}
    calls = (call for item in select.expressions for call in item.find_all(exp.Func))
    return bool(clauses) or any(isinstance(call, exp.AggFunc) or is_quantile(call) for call in calls)


def _with_fields_named_in(tree: Node, part: SimpleSelect) -> Read:
    """Returns a subquery's read. Its star keeps the empty fields that the rest of the statement may name."""
    [read] = part.reads
    if read.named is None:
        return read
    natural = any(join.method == "NATURAL" for join in tree.find_all(exp.Join))
    if natural or tree.find(*NAMELESS) or goes_by_position(tree):
        return replace(read, named=None)
    tails = [parts[start:] for _, parts in names_in(tree) for start in range(len(parts))]
    tails += [[each.name] for join in tree.find_all(exp.Join) for each in join.args.get("using") or ()]
    return replace(
        read, named=[*read.named, *(path for each in tails for path in part.resolver.meant_by(each))]
    )
