"""Aggregates a table by its join keys before it is joined, so that its splits send groups and not rows."""

from __future__ import annotations

from contextlib import suppress

import pyarrow as pa
from sqlglot import exp

from flight_server.core.cancellation import current_cancellation
from flight_server.operators.sql_functions import is_scalar
from flight_server.planner.rewrites.conditions import cannot_fail
from flight_server.planner.rewrites.queries import (
    GROUPING_SETS,
    NAMELESS,
    Namespaces,
    aliased,
    as_simple,
    names_in,
    query_in,
    resolver_of,
    sources_of,
)
from flight_server.planner.select.general import may_filter_early
from flight_server.planner.select.partial_aggregation import position_in
from flight_server.planner.select.tables import definition_of, given_parts
from flight_server.planner.semantics.calls import operands_of
from flight_server.planner.semantics.queries import PLANNED
from flight_server.planner.semantics.references import Resolver, name_parts
from flight_server.planner.syntax.budgets import size_of
from flight_server.planner.syntax.parsing import Node, conjuncts, default_name, function_name
from flight_server.planner.syntax.search import is_search, searches_in

_CLAUSES = {"with_", "expressions", "from_", "joins", "where", "group", "having", "order", "limit", "offset"}
_AGGREGATES = (exp.Count, exp.Sum, exp.Min, exp.Max, exp.Avg)
_SCALARS = (exp.Cast, exp.Case, exp.If, exp.Connector)
_INTRICATE = (exp.Query, exp.Window, exp.Filter, exp.Lambda, exp.Collate, *NAMELESS, *GROUPING_SETS)
# Here a name may mean an output.
_LATE_CLAUSES = (exp.Order, exp.Having)
_MOST_KEYS = 4
_MOST_NODES = 5000


class _NotEager(Exception):
    pass


def aggregate_before_joins(tree: Node, namespaces: Namespaces) -> None:
    """Rewrites each SELECT that joins, and whose sums and counts are all of one table's columns."""
    for select in [*tree.find_all(exp.Select)]:
        if (
            not select.args.get("joins")
            or not given_parts(select) <= _CLAUSES
            or not select.find(*_AGGREGATES)
            or size_of(select) > _MOST_NODES
        ):
            continue
        resolvers = [resolver_of(source, namespaces) for source in sources_of(select)]
        tables = [(position, each) for position, each in enumerate(resolvers) if each is not None]
        # No number of rows is known yet, but the table with the most fields mostly has the most.
        for position, resolver in sorted(tables, key=lambda table: -len(table[1].names.paths)):
            current_cancellation().check()
            with suppress(_NotEager):
                _EagerAggregation(_copy_in_place(select), position, resolver, namespaces).rewrite()  # a trial
                _EagerAggregation(select, position, resolver, namespaces).rewrite()
                break


class _EagerAggregation:
    """Puts a subquery in a table's place, with one row for all those that the SELECT cannot tell apart."""

    def __init__(self, select: exp.Select, position: int, resolver: Resolver, namespaces: Namespaces) -> None:
        self._select, self._resolver, self._namespaces = select, resolver, namespaces
        others = sources_of(select)
        self._table = others.pop(position)
        self._alias = self._table.alias_or_name
        join = self._table.parent
        # A row of nulls may take its place.
        self._is_optional = isinstance(join, exp.Join) and join.side == "LEFT" and join.kind in ("", "OUTER")
        self._other_columns = [name for each in others for name in _columns_of(each, namespaces)]
        self._other_names = {*map(str.lower, [*self._other_columns, *(it.alias_or_name for it in others)])}
        self._outputs: dict[str, Node] = {}
        self._keys: list[Node] = []
        self._partials: list[Node] = []

    def rewrite(self) -> None:
        select, table = self._select, self._table
        joins = select.args["joins"]
        assert isinstance(table, exp.Table)
        is_plain = not any(it.method or it.args.get("using") or it.side in ("RIGHT", "FULL") for it in joins)
        if not is_plain or not (self._is_optional or may_filter_early(table, select)):
            raise _NotEager
        for part in self._parts():
            _check_plain(part)
        select.set("expressions", [*map(self._named, select.expressions)])
        self._outputs = {each.alias.lower(): each.unalias().copy() for each in select.expressions}
        own = self._take_conditions()
        for call in [call for part in self._parts() for call in part.find_all(*_AGGREGATES)]:
            self._split(call)
        for name, parts in [each for part in self._parts() for each in names_in(part)]:
            if (path := self._path(name, parts)) is not None:
                name.replace(self._key(path))
        is_grouped = self._partials or select.args.get("group")
        if not (is_grouped and 0 < len(self._keys) <= _MOST_KEYS) or any(map(searches_in, self._parts())):
            raise _NotEager
        items = [
            aliased(each, f" {letter}{number}")
            for letter, values in (("k", self._keys), ("p", self._partials))
            for number, each in enumerate(values)
        ]
        group = exp.Group(expressions=[each.copy() for each in self._keys])
        group.meta[PLANNED] = True
        inner = exp.Select(expressions=items, group=group, where=own and exp.Where(this=own))
        name = exp.TableAlias(this=exp.to_identifier(self._alias, quoted=True))
        table.replace(exp.Subquery(this=inner, alias=name))
        inner.set("from_", exp.From(this=table))

    def _parts(self) -> list[Node]:
        """Returns all of the SELECT but its sources."""
        args = self._select.args
        clauses = [args.get(key) for key in ("where", "group", "having", "order", "limit", "offset")]
        return [*args["expressions"], *filter(None, [*clauses, *(it.args.get("on") for it in args["joins"])])]

    def _named(self, item: Node) -> Node:
        """Returns an item under the name that it has before the rewrite."""
        if isinstance(item, exp.Alias):
            return item
        if (parts := name_parts(item.unnest())) is None:
            name = default_name(item)
        elif (found := self._resolver.find(parts)) is not None:
            name = found[0][-len(parts[-1]) :]
            if name != found[0] and name.lower() in self._other_names:
                raise _NotEager  # as an alias, a member's name would hide the other table's column
        else:
            name = next((each for each in self._other_columns if each.lower() == parts[-1].lower()), None)
        if name is None or (parts and name.lower() != parts[-1].lower()):
            raise _NotEager
        return aliased(item, name)

    def _take_conditions(self) -> Node | None:
        """Takes out of the WHERE what is about the table alone."""
        where = self._select.args.get("where")
        own: list[Node] = []
        left: list[Node] = []
        for condition in conjuncts(where and where.this):
            paths = [self._path(*each) for each in names_in(condition)]
            # A cast must not meet a row that the join drops first.
            may_move = searches_in(condition) or cannot_fail(condition, self._select, self._namespaces)
            is_own = paths and None not in paths and not self._is_optional
            (own if is_own and may_move else left).append(condition)
        self._select.set("where", exp.Where(this=exp.and_(*left)) if left else None)
        return exp.and_(*own) if own else None

    def _split(self, call: Node) -> None:
        """Has an aggregate combine partials, unless repeated rows make no difference to it."""
        if len(operands_of(call)) != 1 or call.this.find(exp.Order, *_AGGREGATES):
            raise _NotEager
        parts = name_parts(call.this)
        path = parts and self._path(call.this, parts)
        if not (path or isinstance(call.this, exp.Star)):
            if isinstance(call, exp.Min | exp.Max) or isinstance(call.this, exp.Distinct):
                return
            raise _NotEager
        kind = self._resolver.names.field(path).type if path else pa.int64()
        is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind)
        if not (is_number or (_is_exact(kind) and not isinstance(call, exp.Sum | exp.Avg))):
            raise _NotEager

        def partial(function: type[Node]) -> Node:
            return self._column("p", self._partials, function(this=call.this.copy()))

        combined: Node
        if isinstance(call, exp.Count):
            counted = partial(exp.Count) if path or not self._is_optional else _or(partial(exp.Count), 1)
            total = _or(exp.Sum(this=counted), 0)
            combined = exp.cast(total, "BIGINT")
        elif isinstance(call, exp.Avg):
            total = exp.cast(exp.Sum(this=partial(exp.Sum)), "DOUBLE")
            combined = exp.paren(exp.Div(this=total, expression=exp.Sum(this=partial(exp.Count))))
        else:
            combined = type(call)(this=partial(type(call)))
        call.replace(combined)

    def _path(self, name: Node, parts: list[str]) -> str | None:
        """Returns the table's path that a name means, or None if it means something else."""
        first = parts[0].lower()
        is_qualified = self._resolver.is_named_in(parts)
        if is_qualified and parts[1].startswith(" "):
            return None
        if not is_qualified and first != self._alias.lower() and not self._resolver.meant_by(parts):
            return None
        output = self._outputs.get(first)
        may_be_output = output is not None and name_parts(output) != parts and not is_qualified
        is_late = isinstance(
            name.find_ancestor(exp.Order, exp.Having, exp.AggFunc, exp.Select), _LATE_CLAUSES
        )
        found = self._resolver.find(parts)
        if found is None or found[1] or first in self._other_names or (may_be_output and is_late):
            raise _NotEager
        return found[0]

    def _key(self, path: str) -> Node:
        if not _is_exact(self._resolver.names.field(path).type):
            raise _NotEager
        return self._column("k", self._keys, exp.column(path, quoted=True))

    def _column(self, letter: str, known: list[Node], value: Node) -> Node:
        """Returns the subquery's column with this value. No field has its name, which begins with a space."""
        return exp.column(f" {letter}{position_in(known, value)}", self._alias, quoted=True)


def _copy_in_place(select: exp.Select) -> exp.Select:
    """Returns a copy that sees the same WITH queries, though its parent does not hold it."""
    copy = select.copy()
    copy.parent, copy.index = select.parent, select.index
    return copy


def _or(value: Node, otherwise: int) -> Node:
    return exp.Coalesce(this=value, expressions=[exp.Literal.number(otherwise)])


def _is_exact(kind: pa.DataType) -> bool:
    """Returns whether equal values of a type are the same, as a float's two zeros are not."""
    return bool(pa.types.is_string(kind) or (pa.types.is_primitive(kind) and not pa.types.is_floating(kind)))


def _check_plain(part: Node) -> None:
    """Refuses whatever may tell a group from its rows, as an aggregate that is not split here does."""
    for node in part.walk():
        is_star = isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count)
        is_known = (
            isinstance(node, _AGGREGATES + _SCALARS) or is_search(node) or is_scalar(function_name(node))
        )
        if is_star or isinstance(node, _INTRICATE) or (isinstance(node, exp.Func) and not is_known):
            raise _NotEager


def _columns_of(source: Node, namespaces: Namespaces) -> list[str]:
    """Returns the columns of a source that takes nothing from those before it."""
    if (resolver := resolver_of(source, namespaces)) is not None:
        return [*resolver.names.paths]
    if (inner := query_in(source)) is not None and (plan := as_simple(inner, namespaces)) is not None:
        return plan.names
    named: Node | None = source
    if isinstance(source, exp.Table) and not (source.alias_column_names or source.args.get("pivots")):
        named = definition_of(source)
    # Without a name or a second source, only VALUES or stars over it can give the columns.
    if named is not None and not named.find(exp.Column, exp.Table, exp.Join, exp.Pivot):
        rows = [values.expressions[0] for values in named.find_all(exp.Values)]
        selects_all = all([*map(type, each.expressions)] == [exp.Star] for each in named.find_all(exp.Select))
        if selects_all and [len(each.expressions) for each in rows] == [len(named.alias_column_names)]:
            return named.alias_column_names
    raise _NotEager
