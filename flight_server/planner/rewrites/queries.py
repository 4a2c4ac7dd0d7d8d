"""The parts of a SELECT, as the rewrites ask for them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress

from sqlglot import exp

from flight_server.planner.select.simple import SimpleSelect
from flight_server.planner.select.tables import given_parts, index_name, is_index
from flight_server.planner.semantics.references import Resolver, name_parts
from flight_server.planner.syntax.parsing import Node
from flight_server.spi.namespace import Namespace
from shardflight.errors import InvalidRequest

Namespaces = Mapping[str, Namespace]

# With any of these, a column can be used without its name.
NAMELESS = (exp.Columns, exp.PositionalColumn, exp.Pivot)
GROUPING_SETS = (exp.Rollup, exp.Cube, exp.GroupingSets)


def sources_of(select: Node) -> list[Node]:
    clauses = [select.args.get("from_"), *(select.args.get("joins") or ())]
    return [each.this for each in clauses if each is not None]


def select_over(source: Node) -> exp.Select | None:
    """Returns the SELECT whose FROM or JOIN has this source."""
    select = source.parent.parent if isinstance(source.parent, exp.From | exp.Join) else None
    return select if isinstance(select, exp.Select) else None


def query_in(source: Node) -> exp.Select | None:
    """Returns the SELECT of a subquery that does nothing but name it."""
    inner = source
    while isinstance(inner, exp.Subquery) and given_parts(inner) <= {"this", "alias"}:
        if inner.alias_column_names:
            return None
        inner = inner.this
    return inner if isinstance(inner, exp.Select) and inner is not source else None


def resolver_of(source: Node, namespaces: Namespaces) -> Resolver | None:
    """Returns the names of a source that is a table with all of its own columns."""
    if not (isinstance(source, exp.Table) and is_index(source) and index_name(source) in namespaces):
        return None
    if source.alias_column_names or not given_parts(source) <= {"this", "db", "catalog", "alias"}:
        return None
    return Resolver(namespaces[index_name(source)], source.alias_or_name)


def as_simple(select: Node, namespaces: Namespaces) -> SimpleSelect | None:
    """Returns the plan of a subquery, if it reads one table and names nothing of the queries around it."""
    sources = sources_of(select)
    if len(sources) == 1 and (resolver := resolver_of(sources[0], namespaces)) is not None:
        assert isinstance(sources[0], exp.Table)
        with suppress(InvalidRequest):
            return SimpleSelect.of(select, sources[0], resolver)
    return None


def names_in(tree: Node) -> Iterator[tuple[Node, list[str]]]:
    """Yields each whole dotted name with its parts. Those of `a.*` end before the star."""
    for column in [*tree.find_all(exp.Column)]:
        whole: Node = column
        while whole is not tree and isinstance(whole.parent, exp.Dot) and name_parts(whole.parent):
            whole = whole.parent
        yield whole, name_parts(whole) or [part.name for part in column.parts[:-1]]


def within(parts: list[str], alias: str) -> list[str]:
    """Returns a dotted name without its source's alias."""
    return parts[1:] if len(parts) > 1 and parts[0].lower() == alias.lower() else parts


def member(owner: Node, keys: list[str]) -> Node:
    for key in keys:
        owner = exp.Dot(this=owner, expression=exp.to_identifier(key, quoted=True))
    return owner


def aliased(expression: Node, name: str) -> Node:
    return exp.Alias(this=expression, alias=exp.to_identifier(name, quoted=True))


def is_bare_star(item: Node, alias: str) -> bool:
    """Returns whether an item is `*` or `alias.*`, with no EXCLUDE or the like."""
    if isinstance(item, exp.Column) and [part.name.lower() for part in item.parts[:-1]] == [alias.lower()]:
        item = item.this
    return isinstance(item, exp.Star) and not given_parts(item)
