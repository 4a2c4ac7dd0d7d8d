"""A view's SQL as what is stored for each segment."""

from __future__ import annotations

from collections import Counter
from functools import lru_cache

import pyarrow as pa
from sqlglot import exp

from flight_server.operators.duck import TABLE
from flight_server.operators.steps import Aggregate
from flight_server.planner.select.aggregates import (
    columns_of,
    inputs_of,
    travelling_schema,
)
from flight_server.planner.select.partial_aggregation import PartialAggregation, Unsplittable
from flight_server.planner.select.simple import SimpleSelect
from flight_server.planner.select.tables import named
from flight_server.planner.select.view_matching import View
from flight_server.planner.statement import ParsedSql
from flight_server.planner.syntax.parsing import (
    conjuncts,
    function_name,
    is_volatile,
    parse_unbound,
    reads_clock,
    render,
)
from flight_server.planner.syntax.search import searches_in
from flight_server.spi.namespace import Namespace
from flight_server.spi.table import Scan
from flight_server.spi.tasks import Fragment
from shardflight.errors import InvalidRequest
from shardflight.protocol.definitions import MaterializedView

_SHAPE = (
    "A view is one SELECT from one index or pattern, with no join, subquery or window, that groups or "
    "aggregates by count, sum, min, max, avg, a variance, a standard deviation, arg_min or arg_max. Each may "
    "have FILTER, the first five may have DISTINCT instead, and none may have COLLATE."
)
_TIME = "Group by time, as in date_trunc('hour', timestamp), and filter when you read the view."


@lru_cache(maxsize=1024)
def index_of(sql: str) -> str:
    """Returns the index of a view. Refuses SQL whose answer can change while the documents do not."""
    tree = parse_unbound(sql, "The SQL")
    if reads_clock(tree) or is_volatile(tree):
        raise InvalidRequest(f"A view cannot depend on the clock or on chance. {_TIME}")
    for search in searches_in(tree):
        if function_name(search) in ("dsl", "query_string"):
            raise InvalidRequest(
                f"A view cannot use {function_name(search)}(); use SQL conditions or match()."
            )
    indexes = ParsedSql(sql, 0).indexes
    if len(indexes) != 1:
        raise InvalidRequest(_SHAPE)
    if "<" in indexes[0]:
        raise InvalidRequest(f"A view cannot name its index by date math. {_TIME}")
    return indexes[0]


@lru_cache(maxsize=256)
def view_over(definition: MaterializedView, namespace: Namespace) -> View:
    return ViewContents(definition, namespace).view


class ViewContents:
    def __init__(self, definition: MaterializedView, namespace: Namespace) -> None:
        select = ParsedSql(definition.sql, 0).divided({index_of(definition.sql): namespace})
        if not isinstance(select, SimpleSelect):
            raise InvalidRequest(_SHAPE)
        self._select = select
        (self.read,) = select.reads
        if any(column.name == "_score" for column in select.tree.find_all(exp.Column)):
            raise InvalidRequest("A view cannot use _score, which changes with every document that is added.")
        if repeated := [name for name, count in Counter(map(str.lower, select.names)).items() if count > 1]:
            raise InvalidRequest(f"The view has two columns named {repeated[0]!r}; give one another name.")
        try:
            self._split = PartialAggregation(select.tree, self.read.columns)
        except Unsplittable:
            raise InvalidRequest(_SHAPE) from None
        if self._split.lists:
            raise InvalidRequest(_SHAPE)
        self._split.also_count()
        self.view = View(
            definition.name,
            conjuncts(self.read.condition),
            self._split.keys,
            self._split.partials,
            select.names,
        )

    def schema(self, scan: Scan) -> pa.Schema:
        inputs = inputs_of(scan, self.read.columns)
        columns = columns_of(scan, self.read.columns)
        self._select.in_duckdb(columns)
        try:
            keys, calls = self._split.rewritten_parts(columns)
            partials = travelling_schema(self._split.partial_sql(keys, calls), {TABLE: inputs})
            self._split.final_stage(columns, keys, inputs, partials)
        except Unsplittable:
            raise InvalidRequest(_SHAPE) from None
        return named(partials, [render(each) for each in (*self.view.keys, *self.view.partials)])

    def fragment(self, scan: Scan, group: int) -> Fragment:
        paths = self.read.columns
        sql = self._split.partial_sql(*self._split.rewritten_parts(columns_of(scan, paths)))
        return scan.fragment(group, paths).then(Aggregate(sql, tuple(paths)))
