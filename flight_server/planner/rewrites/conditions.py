"""Pushes a condition into the subquery whose columns it tests."""

from __future__ import annotations

import pyarrow as pa
from sqlglot import exp

from flight_server.core.cancellation import current_cancellation
from flight_server.planner.rewrites.queries import (
    GROUPING_SETS,
    NAMELESS,
    Namespaces,
    is_bare_star,
    member,
    names_in,
    query_in,
    resolver_of,
    sources_of,
    within,
)
from flight_server.planner.select.general import may_filter_early
from flight_server.planner.select.tables import given_parts
from flight_server.planner.semantics.calls import EQUALITIES, ORDERINGS
from flight_server.planner.semantics.inference import is_unnest
from flight_server.planner.semantics.references import name_parts
from flight_server.planner.syntax.budgets import size_of
from flight_server.planner.syntax.parsing import Node, conjuncts, is_volatile
from flight_server.planner.syntax.search import searches_in

_MOST_COPIES = 20_000
# A filter on a column that passes through these unchanged may come before them.
_TRANSPARENT = {"with_", "expressions", "from_", "joins", "where", "group", "having", "order", "distinct"}


def push_conditions(tree: Node, namespaces: Namespaces) -> None:
    """Works from the outside in. A condition also stays where it was, unless only an index can judge it."""
    copies_left = _MOST_COPIES + 2 * size_of(tree)
    for select in [*tree.find_all(exp.Select)]:
        for source in sources_of(select):
            inner = query_in(source)
            if inner is None or not select.args.get("where") or not _is_transparent(inner):
                continue
            assert isinstance(source, exp.Subquery)
            conditions = conjuncts(select.args["where"].this) if may_filter_early(source, select) else []
            movable = []
            for condition in conditions:
                current_cancellation().check()
                if (copies_left := copies_left - size_of(condition)) < 0:
                    return
                if (pushed := _inside(condition, select, source, inner, namespaces)) is not None:
                    movable.append((condition, pushed))
            # A cast, say, must not meet a value that the statement drops before it.
            drops_later = len(movable) < len(conditions) or bool(given_parts(inner) & {"having", "joins"})
            for condition, pushed in movable:
                if searches_in(condition):
                    condition.replace(exp.true())
                elif drops_later and not cannot_fail(pushed, inner, namespaces):
                    continue
                inner.where(pushed, copy=False)


def cannot_fail(test: Node, select: exp.Select, namespaces: Namespaces) -> bool:
    """Returns whether a condition in this SELECT surely converts and computes nothing from a row."""
    operands = [each.unnest() for each in test.iter_expressions()]
    if name_parts(test) is not None:
        return _is_known_as_no_text(test, select, namespaces)
    if isinstance(test, exp.And | exp.Or | exp.Not | exp.Paren):
        return all(cannot_fail(each, select, namespaces) for each in operands)
    varying = [each for each in operands if each.find(exp.Column)]
    if len(varying) != 1 or name_parts(varying[0]) is None:
        return False
    constants = [each for each in operands if each is not varying[0]]
    # DuckDB converts a literal text to the column's type, and refuses to order text by anything else.
    if isinstance(test, (*EQUALITIES, exp.Is, exp.Like, exp.ILike)) and all(
        each.is_string or isinstance(each, exp.Null) for each in constants
    ):
        return True
    if isinstance(test, EQUALITIES):
        return _is_known_as_no_text(varying[0], select, namespaces)
    return isinstance(test, ORDERINGS)


def _is_known_as_no_text(column: Node, select: exp.Select, namespaces: Namespaces) -> bool:
    """Returns whether this is a table's own column of numbers, times or truth values."""
    resolvers = [resolver_of(source, namespaces) for source in sources_of(select)]
    kinds = [
        resolver.names.field(found[0]).type
        for resolver in resolvers
        if resolver is not None and (found := resolver.find(name_parts(column) or []))
    ]
    return bool(kinds) and all(map(pa.types.is_primitive, kinds))


def _is_transparent(select: exp.Select) -> bool:
    if not given_parts(select) <= _TRANSPARENT or (
        (distinct := select.args.get("distinct")) and distinct.args.get("on")
    ):
        return False
    group = select.args.get("group")
    if group and (group.find(*GROUPING_SETS, exp.Tuple) or given_parts(group) - {"expressions", "all"}):
        return False
    parts = [*select.expressions, *filter(None, [select.args.get("order"), group])]
    return not any(
        part.find(exp.Window, exp.Collate, *NAMELESS)
        or is_volatile(part)
        or any(map(is_unnest, part.find_all(exp.Func)))
        for part in parts
    )


def _inside(
    condition: Node, select: exp.Select, source: Node, inner: exp.Select, namespaces: Namespaces
) -> Node | None:
    """Returns the condition as the subquery's own WHERE would say it."""
    if condition.find(exp.Query, exp.Star, *NAMELESS) or is_volatile(condition):
        return None
    holder = exp.Paren(this=condition.copy())
    names = [*names_in(holder)]
    others = {each.alias_or_name.lower() for each in sources_of(select) if each is not source}
    shares_names = any(join.args.get("using") or join.method for join in select.args.get("joins") or ())
    for node, parts in names:
        head, *keys = own = within(parts, source.alias)
        if own is parts and (shares_names or head.lower() in others):
            return None
        if (column := _origin(head, inner, namespaces)) is None:
            return None
        node.replace(member(column, keys))
    pushed: Node = holder.this.pop()
    # A search that names no column is about documents, which a group is not.
    is_of_rows = given_parts(inner).isdisjoint(("group", "having", "distinct")) and not inner.find(
        exp.AggFunc
    )
    return pushed if names or (is_of_rows and not others and searches_in(pushed)) else None


def _origin(name: str, select: exp.Select, namespaces: Namespaces) -> Node | None:
    """Returns the column of its sources that a SELECT gives unchanged under this name."""
    sources, found = sources_of(select), []
    aliases = {each.alias.lower(): each.unalias() for each in select.expressions if each.alias}
    for item in select.expressions:
        if item.is_star:
            if len(sources) != 1 or not is_bare_star(item, sources[0].alias_or_name):
                return None
            if (has := _has_column(sources[0], name, namespaces)) is None:
                return None
            found += [exp.column(name, sources[0].alias_or_name or None, quoted=True)] * has
        elif item.output_name.lower() == name.lower():
            found.append(item.unalias())
    parts = name_parts(found[0]) if len(found) == 1 else None
    # It may be the alias of an aggregate.
    if parts is None or name_parts(aliases.get(parts[0].lower(), found[0])) != parts:
        return None
    column: Node = found[0].copy()
    return column


def _has_column(source: Node, name: str, namespaces: Namespaces) -> bool | None:
    """Returns whether a star over the source gives this name, or None if that is not known."""
    if (resolver := resolver_of(source, namespaces)) is not None:
        return any(each.lower() == name.lower() for each in resolver.names.top_level)
    if (inner := query_in(source)) is None:
        return None
    return True if _origin(name, inner, namespaces) is not None else None
