"""Narrows what tables are asked for: a star to the columns that are used, and an object to its members."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from sqlglot import exp

from flight_server.core.cancellation import current_cancellation
from flight_server.planner.rewrites.queries import (
    NAMELESS,
    Namespaces,
    aliased,
    is_bare_star,
    member,
    names_in,
    query_in,
    resolver_of,
    select_over,
    sources_of,
    within,
)
from flight_server.planner.select.tables import definition_of
from flight_server.planner.semantics.inference import is_unnest
from flight_server.planner.semantics.references import Resolver, name_parts
from flight_server.planner.syntax.parsing import Node, default_name

# What DuckDB adds to the second of two columns with one name.
_REPEAT = re.compile(r"[_:]\d+$")


def narrow_columns(tree: Node, namespaces: Namespaces) -> None:
    if tree.find(*NAMELESS) or any(join.method == "NATURAL" for join in tree.find_all(exp.Join)):
        return
    uses = _Uses(tree)
    for select in [*tree.find_all(exp.Select)]:
        resolvers = {id(each): resolver_of(each, namespaces) for each in sources_of(select)}
        if not any(resolvers.values()):
            continue
        current_cancellation().check()
        if any(item.is_star for item in select.expressions) and uses.only_by_name(select):
            _expand_stars(select, resolvers, uses.names_outside(select))
        for source in sources_of(select):
            if (resolver := resolvers[id(source)]) is not None and not _stars_over(source, select):
                _flatten_members(select, source.alias_or_name, resolver)


class _Uses:
    """How a statement uses the columns of its subqueries."""

    def __init__(self, tree: Node) -> None:
        self._tree = tree
        self._bare_names = {each.name.lower() for each in tree.find_all(exp.Column) if not each.table}
        self._known: dict[int, bool] = {}

    def only_by_name(self, select: exp.Select) -> bool:
        """Returns whether a column of this SELECT matters only if the statement names it."""
        if id(select) not in self._known:
            self._known[id(select)] = False  # for a query that reads itself
            self._known[id(select)] = self._only_by_name(select)
        return self._known[id(select)]

    def _only_by_name(self, select: exp.Select) -> bool:
        order = select.args.get("order")
        keys = [each.this for each in order.expressions] if order else []
        if select.args.get("distinct") or select.args.get("group"):
            return False
        if any(not key.find(exp.Column) or key.name.lower() == "all" for key in keys):
            return False
        readers = [*self._readers(select)]
        for reader in readers:
            outer = select_over(reader)
            if outer is None or reader.alias_column_names or reader.alias_or_name.lower() in self._bare_names:
                return False
            stars = _stars_over(reader, outer)
            if not all(any(star is item for item in outer.expressions) for star in stars):
                return False
            if not all(is_bare_star(star, reader.alias_or_name) for star in stars):
                return False
            if stars and not self.only_by_name(outer):
                return False
        return bool(readers)

    def _readers(self, select: exp.Select) -> Iterator[Node]:
        holder = select.parent
        if isinstance(holder, exp.CTE) and not holder.alias_column_names:
            tables = (
                each for each in self._tree.find_all(exp.Table) if each.name.lower() == holder.alias.lower()
            )
            yield from (each for each in tables if definition_of(each) is holder)
        elif holder is not None and query_in(holder) is select:
            yield holder

    def names_outside(self, select: exp.Select) -> set[str]:
        """Returns what may be the name of one of its columns, in lower case."""
        aliases = {each.alias_or_name.lower() for each in self._tree.find_all(exp.Table, exp.Subquery)}
        names = set()
        for node in self._tree.walk(prune=lambda each: each is select):
            if isinstance(node, exp.Column):
                parts = [part.name.lower() for part in node.parts]
                names.update(parts[: 1 + (parts[0] in aliases)])
            elif isinstance(node, exp.Join):
                names.update(each.name.lower() for each in node.args.get("using") or ())
        return names | {_REPEAT.sub("", name) for name in names}


def _stars_over(source: Node, select: exp.Select) -> list[Node]:
    """Returns the stars below a SELECT that may stand for the columns of this source."""
    alias = source.alias_or_name.lower()
    found: list[Node] = []
    for star in select.find_all(exp.Star):
        holder = star.parent
        if isinstance(holder, exp.Column):
            found += [holder] if holder.table.lower() == alias else []
        elif not isinstance(holder, exp.Count) and star.parent_select is select:
            found.append(star)
    return found


def _expand_stars(select: exp.Select, resolvers: dict[int, Resolver | None], names: set[str]) -> None:
    """Puts the columns that have these names in place of each star over tables."""
    joins = select.args.get("joins") or ()
    hides_columns = any(join.args.get("using") or join.kind in ("SEMI", "ANTI") for join in joins)
    items: list[Node] = []
    for item in select.expressions:
        sources = [each for each in sources_of(select) if is_bare_star(item, each.alias_or_name)]
        tables = [(each.alias_or_name, own) for each in sources if (own := resolvers[id(each)]) is not None]
        # The pinned table may add such a column to its star.
        may_be_added = any(
            name.startswith("_") and own.meant_by([name]) for _, own in tables for name in names
        )
        if not tables or len(tables) < len(sources) or may_be_added or hides_columns:
            items.append(item)
            continue
        for alias, resolver in tables:
            paths = [name for name in resolver.names.top_level if name.lower() in names]
            paths += [path for name in sorted(names) if "." in name for path in resolver.meant_by([name])]
            items += [exp.column(path, alias, quoted=True) for path in dict.fromkeys(paths)]
    select.set("expressions", items or [aliased(exp.true(), " ")])


def _flatten_members(select: exp.Select, alias: str, resolver: Resolver) -> None:
    """Names each member by its whole path, so that the table gives it without the rest of its object."""
    others = {each.alias_or_name.lower() for each in sources_of(select)} - {alias.lower()}
    taken = others | {each.alias.lower() for each in select.expressions}
    joins = select.args.get("joins") or ()
    taken |= {name.name.lower() for join in joins for name in join.args.get("using") or ()}
    by_object: dict[str, list[tuple[Node, list[str]]]] = defaultdict(list)
    for node, parts in names_in(select):
        by_object[within(parts, alias)[0].lower()].append((node, parts))
    if any(len(parts) == 1 for _, parts in by_object.get(alias.lower(), ())):
        return  # it names whole rows
    changes = []
    for name, uses in by_object.items():
        uses = [(node, parts) for node, parts in uses if _is_in_sight(node, select)]
        if not any(len(within(parts, alias)) > 1 for _, parts in uses) or not resolver.meant_by([name]):
            continue
        found = [resolver.find(parts) for _, parts in uses]
        paths = sorted({f"{each[0].lower()}." for each in found if each is not None})
        is_sure = all(
            node.parent_select is select
            and not node.is_star
            and (name not in taken or resolver.is_named_in(parts))
            and not (_is_output(node, select) and parts[-1].lower() in by_object)
            for node, parts in uses
        )
        # A member of what is read anyway costs nothing more, and may be valid only because that is a key.
        if is_sure and all(found) and not any(b.startswith(a) for a, b in pairwise(paths)):
            changes += [(node, each) for (node, _), each in zip(uses, found, strict=True) if each is not None]
    changed = {id(node) for node, _ in changes}
    for item in [*select.expressions]:
        if not item.alias and any(id(each) in changed for each in item.walk()):
            parts = name_parts(item.unnest()) or []
            if (output := parts[-1] if parts else default_name(item)) is None or is_unnest(item):
                return
            item.replace(holder := aliased(exp.Null(), output))
            holder.set("this", item)
    for node, (path, keys) in changes:
        node.replace(member(exp.column(path, alias, quoted=True), [*keys]))


def _is_output(node: Node, select: exp.Select) -> bool:
    while isinstance(node.parent, exp.Paren):
        node = node.parent
    return node.parent is select


def _is_in_sight(node: Node, select: exp.Select) -> bool:
    """Returns whether a name below a SELECT could mean its columns. One in its WITH cannot."""
    above = node.find_ancestor(exp.With)
    return above is None or above.parent is not select
