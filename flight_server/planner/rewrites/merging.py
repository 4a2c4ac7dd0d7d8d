"""Merges a SELECT with the subquery or WITH that it reads, where that only filters and projects a table."""

from __future__ import annotations

from collections import defaultdict

from sqlglot import exp

from flight_server.core.cancellation import current_cancellation
from flight_server.operators.sql_functions import is_scalar
from flight_server.planner.rewrites.queries import (
    GROUPING_SETS,
    NAMELESS,
    Namespaces,
    aliased,
    as_simple,
    is_bare_star,
    member,
    names_in,
    query_in,
    select_over,
    sources_of,
    within,
)
from flight_server.planner.select.simple import SimpleSelect
from flight_server.planner.select.tables import definition_of, given_parts
from flight_server.planner.semantics.inference import is_unnest
from flight_server.planner.semantics.references import name_parts
from flight_server.planner.syntax.budgets import size_of
from flight_server.planner.syntax.parsing import Node, default_name, function_name
from flight_server.planner.syntax.search import is_search

# Each level may double an expression, so merging stops once it has copied so many nodes.
_MOST_COPIES = 20_000
# Each inlined WITH makes the tree deeper, and trees are walked by recursion.
_MOST_INLINED = 32
_OUTER_CLAUSES = {
    *("with_", "expressions", "from_", "where", "group", "having", "qualify"),
    *("order", "limit", "offset", "distinct"),
}
_BLIND_TO_ORDER = (exp.Count, exp.Sum, exp.Min, exp.Max, exp.Avg, exp.Cast, exp.Case, exp.If, exp.Connector)


class _Unmergeable(Exception):
    pass


def inline_definitions(tree: Node) -> None:
    """Makes a subquery of each WITH query that is read once."""
    readers: dict[int, list[exp.Table]] = defaultdict(list)
    for table in tree.find_all(exp.Table):
        readers[id(definition_of(table))].append(table)
    for definition in [*tree.find_all(exp.CTE)][:_MOST_INLINED]:
        clause, tables = definition.parent, readers[id(definition)]
        if clause is None or len(tables) != 1 or not _can_inline(definition, tables[0]):
            continue
        name = exp.to_identifier(tables[0].alias_or_name, quoted=True)
        tables[0].replace(exp.Subquery(this=definition.this, alias=exp.TableAlias(this=name)))
        definition.pop()
        if not clause.expressions:
            clause.pop()


def _can_inline(definition: exp.CTE, table: exp.Table) -> bool:
    clause, select = definition.parent, select_over(table)
    assert clause is not None
    if select is None or clause.args.get("recursive") or definition.args.get("materialized"):
        return False
    if definition.alias_column_names or table.alias_column_names or given_parts(table) - {"this", "alias"}:
        return False
    # Below an expression it would run for each row, and among other names its tables could be other ones.
    above: Node = select
    while above is not clause.parent:
        if above.args.get("with_") or above.parent is None:
            return False
        above = above.parent
        if not isinstance(above, exp.Query | exp.From | exp.Join | exp.CTE | exp.With):
            return False
        if isinstance(above, exp.Subquery) and isinstance(above.parent, exp.Select):
            return False
    later = {each.alias.lower() for each in clause.expressions[(definition.index or 0) + 1 :]}
    return all(each.name.lower() not in later for each in definition.this.find_all(exp.Table))


def merge_subqueries(tree: Node, namespaces: Namespaces) -> None:
    """Merges from the inside out, so that any number of wrappers become one SELECT."""
    copies_left = _MOST_COPIES + 4 * size_of(tree)
    for number, select in enumerate(reversed([*tree.find_all(exp.Select)])):
        current_cancellation().check()
        sources = sources_of(select)
        inner = query_in(sources[0]) if len(sources) == 1 else None
        if inner is None or not given_parts(inner) <= {"expressions", "from_", "where", "order"}:
            continue
        copies_left -= size_of(select)
        if copies_left < 0:
            return
        if (plan := as_simple(inner, namespaces)) is None or not plan.is_row_by_row():
            continue
        merge = _Merge(select, inner, plan, f"_table{number}", copies_left)
        try:
            clauses = merge.clauses()
        except _Unmergeable:
            continue
        copies_left = merge.copies_left
        for key, clause in clauses.items():
            select.set(key, clause)


class _Merge:
    """Writes the outer SELECT in terms of the inner one's table, which gets the name `alias`."""

    def __init__(
        self, outer: exp.Select, inner: exp.Select, plan: SimpleSelect, alias: str, copies_left: int
    ) -> None:
        self._outer, self._inner, self._plan, self._alias = outer, inner, plan, alias
        self._subquery = sources_of(outer)[0]
        self.copies_left = copies_left
        self._outputs: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(plan.names):
            self._outputs[name.lower()].append(position)
        self._aliases = {each.alias.lower(): each.unalias() for each in outer.expressions if each.alias}

    def clauses(self) -> dict[str, object]:
        outer = self._outer
        if not given_parts(outer) <= _OUTER_CLAUSES:
            raise _Unmergeable
        own = {key: outer.args[key] for key in given_parts(outer) - {"with_", "from_", "expressions"}}
        if any(
            part.find(exp.Query, *NAMELESS, *GROUPING_SETS) for part in (*outer.expressions, *own.values())
        ):
            raise _Unmergeable
        if any(own[key].find(exp.Tuple) for key in own.keys() & {"group", "distinct"}):
            raise _Unmergeable
        items = [item for each in outer.expressions for item in self._items(each)]
        clauses = {key: self._substituted(clause) for key, clause in own.items() if key != "order"}
        if "order" in own:
            clauses["order"] = self._order(own["order"], items)
        if inner_order := self._plan.tree.args.get("order"):
            if not self._is_blind_to_order([*outer.expressions, *own.values()]):
                raise _Unmergeable
            if own.keys().isdisjoint(("group", "order", "distinct")) and not any(
                each.find(exp.AggFunc) for each in items
            ):
                clauses["order"] = self._qualified(inner_order)
        if (condition := self._plan.reads[0].condition) is not None:
            later = [clauses["where"].this] if "where" in clauses else []
            clauses["where"] = exp.Where(this=exp.and_(self._qualified(condition), *later, copy=False))
        table = sources_of(self._inner)[0].copy()
        table.set("alias", exp.TableAlias(this=exp.to_identifier(self._alias, quoted=True)))
        return {**clauses, "expressions": items, "from_": exp.From(this=table)}

    def _items(self, item: Node) -> list[Node]:
        if is_bare_star(item, self._subquery.alias):
            return self._all_outputs()
        if item.is_star or (not item.alias and any(map(is_unnest, item.find_all(exp.Func)))):
            raise _Unmergeable
        made = self._substituted(item)
        if isinstance(item, exp.Alias):
            return [made]
        if (parts := name_parts(item.unnest())) is None:
            if (name := default_name(item)) is None:
                raise _Unmergeable
            return [aliased(made, name)]
        head, *keys = within(parts, self._subquery.alias)
        positions = self._outputs.get(head.lower())
        return [aliased(made, self._plan.names[positions[0]]) if positions and not keys else made]

    def _all_outputs(self) -> list[Node]:
        """Returns the inner items. A star stays one, since only the pinned table knows its empty fields."""
        plan, stars = self._plan, [each for each in self._inner.expressions if each.is_star]
        has_repeats = any(len(each) > 1 for each in self._outputs.values())
        if has_repeats or len(stars) > 1 or self._outer.args.get("distinct"):
            raise _Unmergeable
        first = min(plan.starred, default=None)
        return [
            exp.Star() if position == first else aliased(self._output(position), name)
            for position, name in enumerate(plan.names)
            if position == first or position not in plan.starred
        ]

    def _order(self, order: Node, items: list[Node]) -> Node:
        """A bare name in ORDER BY means an output first, and so stays as it is."""
        names = [each.output_name.lower() for each in items]
        made = order.copy()
        for ordered in made.expressions:
            parts = name_parts(ordered.this.unnest()) or []
            count = names.count(parts[0].lower()) if len(parts) == 1 else 0
            if count > 1 or (count and any(each.is_star for each in items) and self._is_starred(parts[0])):
                raise _Unmergeable
            # A member's default name does not hide a column, and the table has other ones.
            if count and not items[names.index(parts[0].lower())].alias and self._is_column(parts[0]):
                raise _Unmergeable
            if not count:
                ordered.set("this", self._substituted(ordered.this, aliases_may_win=True))
        return made

    def _substituted(self, clause: Node, aliases_may_win: bool = False) -> Node:
        aliases_may_win |= isinstance(clause, exp.Having | exp.Qualify)
        holder = exp.Paren(this=clause.copy())
        if any(not isinstance(star.parent, exp.Count) for star in holder.find_all(exp.Star)):
            raise _Unmergeable
        for node, parts in names_in(holder):
            head, *keys = inner = within(parts, self._subquery.alias)
            alias = self._aliases.get(head.lower()) if inner is parts else None
            if positions := self._outputs.get(head.lower()):
                is_same = alias is None or within(name_parts(alias) or [], self._subquery.alias) == [head]
                may_lose = aliases_may_win and not is_same and not node.find_ancestor(exp.AggFunc)
                if len(positions) > 1 or may_lose:
                    raise _Unmergeable
                node.replace(member(self._output(positions[0]), keys))
            elif alias is not None:
                # A column that the subquery hides would take the place of the alias.
                if keys or self._plan.resolver.meant_by([head]):
                    raise _Unmergeable
            elif "." in head and self._is_starred(head) and (found := self._plan.resolver.find([head])):
                node.replace(member(exp.column(found[0], self._alias, quoted=True), keys))
            else:
                raise _Unmergeable
        made: Node = holder.this.pop()
        return made

    def _is_column(self, name: str) -> bool:
        return name.lower() in self._outputs or bool(self._plan.resolver.meant_by([name]))

    def _is_starred(self, path: str) -> bool:
        positions = self._outputs.get(path.partition(".")[0].lower(), ())
        return not self._plan.starred.isdisjoint(positions)

    def _output(self, position: int) -> Node:
        item = self._plan.items[position]
        self.copies_left -= size_of(item)
        # As a key, a constant would be read as a position, or left out of GROUP BY ALL.
        if self.copies_left < 0 or not item.find(exp.Column):
            raise _Unmergeable
        made = self._qualified(item)
        return made if name_parts(made) else exp.paren(made, copy=False)

    def _qualified(self, resolved: Node) -> Node:
        made: Node = resolved.transform(
            lambda node: (
                exp.column(node.name, self._alias, quoted=True) if isinstance(node, exp.Column) else node
            )
        )
        return made

    @staticmethod
    def _is_blind_to_order(parts: list[Node]) -> bool:
        """Returns whether no window, and no aggregate such as list(), can tell the order of the rows."""
        calls = (call for part in parts for call in part.find_all(exp.Func, exp.Window))
        return all(
            isinstance(call, _BLIND_TO_ORDER) or is_search(call) or is_scalar(function_name(call))
            for call in calls
        )
