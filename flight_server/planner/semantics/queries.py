"""Follows types through a statement's tables, subqueries and stars, and rewrites its expressions."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from sqlglot import exp

from flight_server.core.cancellation import current_cancellation
from flight_server.operators.duck import TABLE
from flight_server.planner.semantics.addresses import key_of
from flight_server.planner.semantics.calls import call, operands_of, wrap
from flight_server.planner.semantics.expressions import ExpressionRewriter, matching_columns
from flight_server.planner.semantics.inference import is_unnest
from flight_server.planner.semantics.lists import changed_meaning
from flight_server.planner.semantics.members import member_name, twins_refusal
from flight_server.planner.semantics.references import name_parts
from flight_server.planner.semantics.scopes import Attribute, Relation, Scope
from flight_server.planner.semantics.value_types import Family, ValueType, folded, merged, type_of
from flight_server.planner.syntax.budgets import check_width, duplicate
from flight_server.planner.syntax.parsing import Node, default_name
from shardflight.errors import InvalidRequest

# In a SELECT's meta: the positions of the items that a star was expanded to. Whole rows may be told apart.
STARRED = "starred"
# In a GROUP BY's meta: the planner has added it, and its keys may be whole lists.
PLANNED = "planned"


def rewritten_query(query: Node, tables: Mapping[str, Relation]) -> tuple[Node, Relation]:
    """Returns a copy that gives in DuckDB what the query means, and its columns."""
    copy = query.copy()
    scope = Scope(tables={folded(name): each for name, each in tables.items()})
    return copy, _QueryRewriter(tables.values()).query(copy, scope)


def rewritten(expression: Node, columns: Relation, settled: bool = True) -> Node:
    """Returns a rewritten copy of an expression over one table, with its type for `type_of`."""
    holder = exp.Paren(this=expression.copy())
    _QueryRewriter([columns], settled).expressions.rewrite(holder.this, Scope(sources=[(TABLE, columns)]))
    made: Node = holder.this.pop()
    return made


def check_key(found: ValueType, use: str) -> None:
    """Refuses a list that drifts where rows are kept, told apart or ordered by its value."""
    if found.drifting_part:
        raise changed_meaning(found, use)


class _QueryRewriter:
    def __init__(self, tables: Iterable[Relation], settled: bool = True) -> None:
        twins = [paths for table in tables for each in table.types for paths in each.twins]
        self.expressions = ExpressionRewriter(self.query, twins, settled)
        self._columns = 0

    def _counted(self, relation: Relation) -> Relation:
        current_cancellation().check()
        self._columns += len(relation.columns)
        check_width(self._columns)
        return relation

    def query(self, node: Node, outer: Scope) -> Relation:
        scope = Scope(outer)
        for definition in node.args["with_"].expressions if node.args.get("with_") else ():
            self._define(definition, scope)
        if isinstance(node, exp.Select):
            return self._select(node, scope)
        if isinstance(node, exp.SetOperation):
            relation = self._combination(node, scope)
        elif isinstance(node, exp.Subquery):
            relation = self.query(node.this, scope)
        elif isinstance(node, exp.Pivot):
            self._source(node.this, scope)
            return self._pivot(node, scope)
        elif isinstance(node, exp.Table | exp.Values | exp.Unnest):
            self._source(node, scope)
            return _star(scope)
        else:
            return Relation(exact=False)
        relation = Relation([Attribute(each.name, each.type) for each in relation.columns], relation.exact)
        scope.add("", relation)
        self._order(node, relation, scope)
        return relation

    def _define(self, definition: Node, scope: Scope) -> None:
        body, name, names = definition.this.unnest(), folded(definition.alias), definition.alias_column_names
        if isinstance(body, exp.Union) and definition.parent and definition.parent.args.get("recursive"):
            scope.tables[name] = self.query(duplicate(body.left), scope).renamed(names)
        scope.tables[name] = self.query(definition.this, scope).renamed(names)

    def _combination(self, node: exp.SetOperation, scope: Scope) -> Relation:
        left, right = self.query(node.left, scope), self.query(node.right, scope)
        if node.args.get("distinct") or not isinstance(node, exp.Union):
            for side, relation in ((node.left, left), (node.right, right)):
                for found in () if side.is_star else relation.types:
                    check_key(found, node.key.upper())
        others: Sequence[Attribute | None] = [*right.columns, *[None] * len(left.columns)]
        if node.args.get("by_name"):
            others = [right.find(each.name) for each in left.columns]
        columns = [
            Attribute(own.name, merged([own.type, other.type]) if other else own.type)
            for own, other in zip(left.columns, others, strict=False)
        ]
        if node.args.get("by_name"):
            columns += [each for each in right.columns if not left.find(each.name)]
        return Relation(columns, left.exact and right.exact)

    def _select(self, select: exp.Select, scope: Scope) -> Relation:
        if source := select.args.get("from_"):
            self._source(source.this, scope)
        self._joins(select, scope)
        items = [self._counted(self._item(each, scope)) for each in [*select.expressions]]
        relation = Relation([c for each in items for c in each.columns], all(each.exact for each in items))
        for clause in filter(None, map(select.args.get, ("where", "having", "qualify", "limit", "offset"))):
            self.expressions.rewrite(clause, scope)
        for window in select.args.get("windows") or ():
            self.expressions.rewrite(window, scope)
        group, distinct = select.args.get("group"), select.args.get("distinct")
        on = distinct and distinct.args.get("on")
        for keys, use in ((group, "GROUP BY"), (on, "DISTINCT ON")):
            for key in [*keys.iter_expressions()] if keys else ():
                if (output := _at_position(key, relation)) is not None:
                    check_key(output.type, use)
                elif keys and keys.meta_get(PLANNED):
                    self._rewrite(key, scope)
                else:
                    self._key(key, scope, use)
        by_all = bool(group and group.args.get("all"))
        if by_all or (distinct and not on):
            for item, own in zip(select.expressions, items, strict=True):
                is_starred = item.is_star or item.index in select.meta_get(STARRED, ())
                for found in () if is_starred or (by_all and item.find(exp.AggFunc)) else own.types:
                    check_key(found, "GROUP BY" if by_all else "DISTINCT")
        self._order(select, relation, scope)
        return relation

    def _key(self, key: Node, scope: Scope, use: str) -> None:
        if isinstance(key, exp.Rollup | exp.Cube | exp.GroupingSets | exp.Tuple):
            for part in [*key.expressions]:
                self._key(part, scope, use)
        else:
            check_key(type_of(self._rewrite(key, scope)), use)

    def _rewrite(self, node: Node, scope: Scope) -> Node:
        """Returns what has taken the node's place."""
        holder = wrap(node, lambda each: exp.Paren(this=each))
        self.expressions.rewrite(node, scope)
        made: Node = holder.replace(holder.this)
        return made

    def _joins(self, node: Node, scope: Scope) -> None:
        for join in node.args.get("joins") or ():
            self._source(join.this, scope, join)
            if condition := join.args.get("on"):
                self.expressions.rewrite(condition, scope)

    def _source(self, node: Node, scope: Scope, join: exp.Join | None = None) -> None:
        inner = node.this if isinstance(node, exp.Lateral | exp.Table) else node
        if isinstance(node, exp.Table) and isinstance(inner, exp.Identifier):
            relation = scope.table(node.name)
        elif isinstance(inner, exp.Subquery):
            if isinstance(inner.this, exp.Table) and not node.alias:  # joins in brackets
                self._source(inner.this, scope, join)
                return
            relation = self.query(inner, scope)
        else:
            for operand in [*inner.expressions]:
                self.expressions.rewrite(operand, scope)
            given = [type_of(each).item for each in inner.expressions[:1]] if is_unnest(inner) else []
            relation = Relation.of(("unnest", each) for each in given) if given else Relation(exact=False)
        relation = self._counted(relation.renamed(node.alias_column_names))
        alias = node.alias_or_name if isinstance(node, exp.Table) else node.alias
        for pivot in node.args.get("pivots") or ():
            relation = self._pivot(pivot, Scope(scope, sources=[(alias, relation)]))
            alias = pivot.alias or alias
        for compared in scope.add(alias, relation, join):
            check_key(compared, "a join by its name")
        if isinstance(node, exp.Table):
            self._joins(node, scope)

    def _pivot(self, pivot: Node, scope: Scope) -> Relation:
        group = pivot.args.get("group")
        for key in [*group.expressions] if group else ():
            self._key(key, scope, "GROUP BY")
        for part in [*pivot.expressions, *(pivot.args.get("fields") or ()), *(pivot.args.get("using") or ())]:
            for tested in [part.this] if isinstance(part, exp.In) else []:
                self._key(tested, scope, "PIVOT")
            if part.find(exp.AggFunc):
                self.expressions.rewrite(part, scope)
        return Relation(scope.sources[0][1].columns, exact=False)

    def _item(self, item: Node, scope: Scope) -> Relation:
        if item.is_star and not isinstance(item, exp.Query):
            return self._expanded(item, scope)
        if isinstance(item.unalias(), exp.Columns):
            columns, exact = matching_columns(item.unalias(), scope)  # type: ignore[arg-type]
            return Relation(columns, exact)
        select, position, written = item.parent, item.index or 0, item.copy()
        assert select is not None
        self.expressions.rewrite(item, scope)
        item = select.expressions[position]
        value = item.unalias()
        if is_unnest(value) and (len(given := operands_of(value)) > 1 or type_of(given[0]).members):
            owner = type_of(given[0])
            members = (owner.item if owner.is_list else owner).members
            if members:
                return Relation([Attribute(*each) for each in members], exact=len(given) == 1)
        name = written.alias or (name_parts(written.unnest()) or [member_name(written) or ""])[-1]
        if isinstance(item, exp.Alias):
            scope.aliases[folded(name)] = type_of(value)
        elif item != written and not item.find(exp.Columns):
            # A column is named after what the statement says, not after what it became.
            name = name if name_parts(written) else default_name(written) or name
            wrap(item, lambda each: exp.Alias(this=each, alias=exp.to_identifier(name, quoted=True)))
        return Relation([Attribute(name, type_of(value), value)], exact=not value.find(exp.Columns))

    def _expanded(self, item: Node, scope: Scope) -> Relation:
        star = next(each for each in item.walk() if isinstance(each, exp.Star))
        if item is star:
            relation = _star(scope)
        else:
            owner = item.this if isinstance(item, exp.Dot) else item
            self.expressions.rewrite(owner, scope)
            found = type_of(item.this if isinstance(item, exp.Dot) else item)
            if found.own_twins:
                raise twins_refusal(found.own_twins[0])
            table = item.table if isinstance(item, exp.Column) and not item.db else None
            columns = [
                Attribute(n, t, (table and exp.column(n, table, quoted=True)) or None)
                for n, t in found.members
            ]
            relation = Relation(columns, exact=found.family is Family.STRUCT)
        for replacement in star.args.get("replace") or ():
            self.expressions.rewrite(replacement.this, scope)
        return _modified(relation, star)

    def _order(self, query: Node, relation: Relation, scope: Scope) -> None:
        if not (order := query.args.get("order")):
            return
        first = order.expressions[0]
        is_special = (each.family is Family.ADDRESS or each.drifting_part for each in relation.types)
        if isinstance(first.this, exp.Var) and any(is_special):  # ORDER BY ALL
            keys = [first.copy() for _ in relation.columns]
            for position, key in enumerate(keys, 1):
                key.set("this", exp.Literal.number(position))
            order.set("expressions", keys)
        for ordered in order.expressions:
            key = ordered.this
            is_name = isinstance(key, exp.Column) and not key.table
            output = relation.find(key.name) if is_name else _at_position(key, relation)
            found = output.type if output else type_of(self._rewrite(key, scope))
            check_key(found, "ORDER BY")
            if found.family is not Family.ADDRESS:
                continue
            if output is not None:
                ordered.set("this", _reference(output, relation, scope, by_position=not is_name))
            group = query.args.get("group")
            made = output.expression if output and output.expression else ordered.this
            if group and group.args.get("all") and not made.find(exp.AggFunc, exp.Window):
                # DuckDB's GROUP BY ALL allows no function of a key in ORDER BY.
                ordered.set("this", call("any_value", made.copy()))
            wrap(ordered.this, key_of)


def _star(scope: Scope) -> Relation:
    return Relation(scope.starred, all(each.exact for _, each in scope.sources))


def _at_position(key: Node, relation: Relation) -> Attribute | None:
    key = key.this if isinstance(key, exp.PositionalColumn) else key
    return (
        relation.columns[key.to_py() - 1] if key.is_int and 0 < key.to_py() <= len(relation.columns) else None
    )


def _reference(output: Attribute, relation: Relation, scope: Scope, by_position: bool) -> Node:
    """Returns an output as an expression in ORDER BY may name it: there, a source's column hides an alias."""
    is_unique = sum(folded(each.name) == folded(output.name) for each in relation.columns) == 1
    is_own_name = output.expression is None or (
        isinstance(output.expression.parent, exp.Alias) and scope.source_column(output.name) is None
    )
    if (by_position and not relation.exact) or (
        output.expression is None and not (is_unique and output.name)
    ):
        raise InvalidRequest(
            f"{output.type.path!r} holds addresses; to order by it here, give it a name of its own."
        )
    if is_own_name and is_unique:
        return exp.column(output.name, quoted=True)
    assert output.expression is not None
    return duplicate(output.expression)


def _modified(relation: Relation, star: exp.Star) -> Relation:
    """Returns a star's columns after its EXCLUDE, REPLACE and RENAME."""
    replaced = {folded(each.alias): each.this for each in star.args.get("replace") or ()}
    renamed = {folded(each.this.name): each.alias for each in star.args.get("rename") or ()}
    left_out = {(folded(each.table), folded(each.name)) for each in star.args.get("except_") or ()}
    columns = []
    for each in relation.columns:
        name = folded(each.name)
        table = folded(each.expression.table) if isinstance(each.expression, exp.Column) else b""
        if name in replaced:
            columns.append(Attribute(each.name, type_of(replaced[name]), replaced[name]))
        elif left_out.isdisjoint({(b"", name), (table, name)}):
            columns.append(Attribute(renamed.get(name, each.name), each.type, each.expression))
    return Relation(columns, relation.exact)
