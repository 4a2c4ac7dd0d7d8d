"""Statements and requests that name a view. The view's own SQL is planned, as a table of the rest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import islice

import pyarrow as pa
from sqlglot import exp

from flight_server.planner.nested_select import NestedSelect, unnest_queries
from flight_server.planner.results import Result, single
from flight_server.planner.select.general import GeneralSelect
from flight_server.planner.select.tables import statement_task, unused_name
from flight_server.planner.sources import Statement
from flight_server.planner.statement import Select
from flight_server.planner.syntax.parsing import Node, parse, render
from flight_server.spi.namespace import Namespace
from flight_server.spi.table import PinnedScan
from shardflight.errors import InvalidRequest, suggest
from shardflight.protocol.request import Request


def as_sql(request: Request, name: str, columns: Sequence[str], now: int) -> str:
    """Returns the SQL that means the same as a request whose `index` is this view."""
    for key in ("query", "sample", "spatial", "join"):
        if getattr(request, key) is not None:
            raise InvalidRequest(f"{name!r} is a view, which takes no {key!r}; use 'where' or 'sql'.")
    asked = list(dict.fromkeys(["*"] if request.columns is None else request.columns))
    for column in (*asked, *(by.field for by in request.sort)):
        if column != "*" and column not in columns and column.removeprefix("-") not in columns:
            raise InvalidRequest(
                f"The view {name!r} has no column {column[:200]!r}.{suggest(column, columns)}"
            )
    left_out = {each[1:] for each in asked if each != "*" and each not in columns}
    named = [name for each in asked for name in (columns if each == "*" else [each]) if name in columns]
    named = [each for each in dict.fromkeys(named or columns) if each not in left_out]
    items: list[Node] = [exp.column(each, quoted=True) for each in named]
    if named == columns or not named:
        items = [exp.Star()]
    select = exp.select(*items).from_(exp.table_(name, quoted=True))
    if (request.where or "").strip():
        condition = parse(request.where or "", "'where'", now)
        if condition.find(exp.Query, exp.Table):
            raise InvalidRequest("'where' is a condition on one row; for a subquery use 'sql'.")
        select = select.where(condition)
    for by in request.sort:
        key_column = exp.column(by.field, quoted=True)
        select = select.order_by(exp.Ordered(this=key_column, desc=by.order == "desc", nulls_first=False))
    return render(select if request.limit is None else select.limit(request.limit))


class OverViews:
    """The plan of a statement over `views`: those of its tables that have a plan of their own."""

    def __init__(
        self, tree: Node, namespaces: Mapping[str, Namespace], views: Sequence[tuple[exp.Table, Select]]
    ) -> None:
        self._is_whole_view = _is_bare_select(tree, views[0][0])
        self._views = {
            unused_name(tree, f"view {number}"): select for number, (_, select) in enumerate(views)
        }
        for name, (table, _) in zip(self._views, views, strict=True):
            GeneralSelect.rename(table, name)
        unnest_queries(tree, namespaces)
        self._outer = NestedSelect(tree, namespaces)
        self.reads = [read for select in (*self._views.values(), self._outer) for read in select.reads]

    def result(self, pinned: Sequence[PinnedScan]) -> Result:
        reads = iter(pinned)
        views = {name: each.result([*islice(reads, len(each.reads))]) for name, each in self._views.items()}
        if self._is_whole_view:
            return next(iter(views.values()))
        result = self._outer.result([*reads], {name: each.endpoints[0][0] for name, each in views.items()})
        result.steps[:0] = [step for each in views.values() for step in each.steps]
        return result


def _is_bare_select(tree: Node, table: exp.Table) -> bool:
    return tree == exp.select("*").from_(exp.Table(this=table.this.copy()))


def without_columns(result: Result) -> Result:
    """Returns the same rows with no column, which SQL cannot say."""
    ((task, _),) = result.endpoints
    assert isinstance(task.source, Statement)
    return single(statement_task(task.source.sql, task.source.tables, pa.schema([])), None, result.steps)
