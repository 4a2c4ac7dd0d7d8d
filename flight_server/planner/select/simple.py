"""A SELECT from one table with no subquery: a plain read, partial aggregates, or else its columns alone."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
from sqlglot import exp

from flight_server.core.cancellation import current_cancellation
from flight_server.operators.database import SqlError
from flight_server.operators.duck import TABLE, evaluate, internal_name, with_internal_names, with_own_names
from flight_server.operators.slicing import empty_table
from flight_server.operators.steps import Project, Skip, Step
from flight_server.planner.results import Result, gathered, in_one_stream, rows_of, single
from flight_server.planner.select.aggregates import partially_aggregated
from flight_server.planner.select.tables import (
    PlannedSubquery,
    Read,
    given_parts,
    index_name,
    named,
    plain_count,
    schema_of,
    statement_task,
    survives_arrow,
)
from flight_server.planner.select.view_matching import View
from flight_server.planner.semantics.calls import operands_of
from flight_server.planner.semantics.inference import is_unnest
from flight_server.planner.semantics.queries import STARRED, rewritten, rewritten_query
from flight_server.planner.semantics.references import (
    Resolver,
    internal_sql,
    internal_tree,
    name_parts,
    paths_in,
)
from flight_server.planner.semantics.scopes import Relation
from flight_server.planner.semantics.value_types import with_addresses
from flight_server.planner.sources import Statement
from flight_server.planner.syntax.budgets import size_of
from flight_server.planner.syntax.parsing import Node, default_name, is_volatile, render
from flight_server.planner.syntax.search import refuse_stray_searches
from flight_server.spi.table import PinnedScan
from flight_server.spi.tasks import ROW_ID
from shardflight.errors import InvalidRequest
from shardflight.protocol.request import SortKey
from shardflight.protocol.writes import empty_batch

_CLAUSES = {"expressions", "from_", "where", "group", "having", "order", "limit", "offset", "distinct"}
_INTRICATE = (exp.Subquery, exp.Columns, exp.PositionalColumn, exp.Window, exp.Collate, exp.Pivot)


# Nodes that aliases, positions and stars may add. Each alias of the one before it can double them.
_MOST_COPIES = 5000


class _NotSimple(Exception):
    pass


class SimpleSelect:
    """A SELECT that the splits can mostly answer by themselves."""

    @classmethod
    def of(cls, tree: Node, table: exp.Table, resolver: Resolver) -> SimpleSelect | None:
        if (
            not isinstance(tree, exp.Select)
            or not given_parts(tree) <= _CLAUSES
            or table.parent is not tree.args.get("from_")
        ):
            return None
        if not given_parts(table) <= {"this", "db", "catalog", "alias"} or table.alias_column_names:
            return None
        if tree.find(*_INTRICATE) or len([*tree.find_all(exp.Query)]) > 1 or is_volatile(tree):
            return None
        try:
            return cls(tree, table, resolver)
        except _NotSimple:
            return None

    def __init__(
        self, tree: exp.Select, table: exp.Table, resolver: Resolver, star: Sequence[str] | None = None
    ) -> None:
        """`star` is what `*` stands for, once the empty fields are known."""
        self._given = tree, table
        self._star = resolver.names.top_level if star is None else star
        self.starred: set[int] = set()  # the positions of the items that it gave
        self.views: Sequence[View] = ()  # that may answer it
        self.resolver = resolver
        self._table_alias = table.alias_or_name.lower()
        self._aliases: dict[str, Node] = {}
        self._unaliased: set[int] = set()  # the positions of the items that are bare names
        self._copies_left = _MOST_COPIES + 2 * (len(self._star) + size_of(tree))
        self.names: list[str] = []
        self.items: list[Node] = []
        for expression in tree.expressions:
            self._add_item(expression)
        where = tree.args.get("where")
        condition = where and self._resolved(where.this)
        self.tree = self._rewritten(tree)
        refuse_stray_searches(self.tree)
        self._paths = list(paths_in(self.tree))
        any_rows = all(isinstance(item, exp.Column) for item in self.items) and given_parts(tree).isdisjoint(
            ("group", "order", "distinct", "offset")
        )
        limit = plain_count(tree, "limit") if any_rows else None
        self.reads = [Read(index_name(table), self._paths, condition, limit, named=self._named())]

    def result(self, pinned: Sequence[PinnedScan]) -> Result:
        (read,) = pinned
        return self._settled(read)._result(read)

    def as_subquery(self, read: PinnedScan) -> PlannedSubquery:
        settled = self._settled(read)
        _, outputs = settled.in_duckdb(settled.resolver.columns(read.scan.schema(settled._paths)))
        result = in_one_stream(settled._result(read, keeps_types=True))
        [(task, _)] = result.endpoints
        sql = f"FROM {TABLE}"
        if isinstance(task.source, Statement):
            sql, task = task.source.sql, task.source.tables[TABLE]
        return PlannedSubquery(sql, task, outputs.renamed(settled.names), result.steps)

    def is_row_by_row(self) -> bool:
        """Returns whether its items and sort keys are functions of one row, by the types known so far."""
        order = self.tree.args.get("order")
        values = [*self.items, *(each.this for each in (order.expressions if order else ()))]
        if not (computed := [each for each in values if not isinstance(each, exp.Column)]):
            return True
        used = paths_in(*computed)
        schema = pa.schema(map(self.resolver.names.field, used or [ROW_ID]))
        try:
            made = [rewritten(each, self.resolver.columns(schema), settled=False) for each in computed]
        except InvalidRequest:
            return False
        return _are_scalar([internal_sql(each, used) for each in made], schema)

    def _settled(self, read: PinnedScan) -> SimpleSelect:
        """Returns the SELECT with its star as the pinned table has it."""
        if not (self.starred and (read.scan.dropped or read.scan.added)):
            return self
        star = read.scan.with_wildcards_settled(self._star)
        try:
            settled = SimpleSelect(*self._given, self.resolver, star)
        except _NotSimple:
            raise InvalidRequest(f"A position is past the {len(star)} columns that * gives.") from None
        settled.views = self.views
        return settled

    def _named(self) -> list[str] | None:
        if not self.starred:
            return None
        items = (item for position, item in enumerate(self.items) if position not in self.starred)
        clauses = (self.tree.args.get(key) for key in ("group", "having", "order"))
        return list(paths_in(*items, *filter(None, clauses)))

    def _result(self, read: PinnedScan, keeps_types: bool = False) -> Result:
        inputs = read.scan.schema(self._paths or [ROW_ID])
        columns = self.resolver.columns(read.scan.schema(self._paths))
        tree, outputs = self.in_duckdb(columns)
        plain, is_computed = (
            self._plain(read, inputs, columns),
            any(not isinstance(each, exp.Column) for each in self.items),
        )
        if plain is not None and not (keeps_types and is_computed):
            return plain
        sql = render(tree)
        renamed = with_internal_names(inputs)
        if plain is not None and survives_arrow(sql, {TABLE: renamed}):
            return plain
        try:
            schema = with_addresses(named(schema_of(sql, {TABLE: renamed}), self.names), outputs.types)
        except SqlError as error:
            raise InvalidRequest(f"The SQL is invalid: {with_own_names(error, inputs.names)}") from None
        if (aggregated := partially_aggregated(self.tree, columns, read, schema, self.views)) is not None:
            return aggregated
        rename = Project(tuple(zip(renamed.names, inputs.names, strict=True)))
        rows = gathered(read, renamed, lambda group: read.scan.fragment(group, inputs.names).then(rename))
        task = statement_task(sql, {TABLE: rows}, schema)
        return single(task, None, ["The nodes filter and project; DuckDB does the rest at the coordinator."])

    def in_duckdb(self, columns: Relation) -> tuple[Node, Relation]:
        """Returns the statement over internal names, and its outputs, unless it has lost its meaning."""
        internal = columns.renamed([*map(internal_name, range(len(self._paths)))])
        return rewritten_query(internal_tree(self.tree, self._paths), {TABLE: internal})

    def _plain(self, read: PinnedScan, inputs: pa.Schema, columns: Relation) -> Result | None:
        """Returns a plan with no final SQL, if each output row is a function of one row that is read."""
        select = self.tree
        if not given_parts(select).isdisjoint(("group", "having", "distinct")):
            return None
        limit, offset = plain_count(select, "limit"), plain_count(select, "offset")
        if any(
            select.args.get(key) and count is None for key, count in (("limit", limit), ("offset", offset))
        ):
            return None
        orders = select.args["order"].expressions if select.args.get("order") else []
        if any(each.args.get("nulls_first") or not isinstance(each.this, exp.Column) for each in orders):
            return None
        sort = [SortKey(each.this.name, "desc" if each.args.get("desc") else "asc") for each in orders]
        if not all(read.scan.can_sort_by(key.field) for key in sort) or (
            offset and limit is None and not sort
        ):
            return None
        computed = [rewritten(item, columns) for item in self.items if not isinstance(item, exp.Column)]
        used = paths_in(*computed)
        expressions = tuple(internal_sql(item, used) for item in computed)
        outputs = [item.name if isinstance(item, exp.Column) else None for item in self.items]
        project = Project(tuple(zip(self.names, outputs, strict=True)), expressions, used)
        if computed and not _are_scalar(expressions, read.scan.schema(used or [ROW_ID])):
            return None
        names = paths_in(*self.items)
        empty = empty_batch(inputs)
        steps: list[Step] = [Skip(offset), project] if offset else [project]
        wanted = limit and min(limit + (offset or 0), 2**63 - 1)
        result = rows_of(read, names, sort, wanted, steps, project.projected(empty).schema)
        if offset and result.rows is not None:
            result.rows = max(0, result.rows - offset)
        return result

    def _add_item(self, expression: Node) -> None:
        star = expression.this if isinstance(expression, exp.Column) else expression
        if isinstance(star, exp.Star):
            qualifier = (
                [part.name.lower() for part in expression.parts[:-1]]
                if isinstance(expression, exp.Column)
                else []
            )
            if given_parts(star) or qualifier not in ([], [self._table_alias]):
                raise _NotSimple
            self._spend(len(self._star))
            self.starred.update(range(len(self.items), len(self.items) + len(self._star)))
            self.names += self._star
            self.items += [exp.column(name, quoted=True) for name in self._star]
            return
        item = self._resolved(expression.unalias()).unnest()
        if any(map(self._may_spread, item.find_all(exp.Func))):
            raise _NotSimple
        parts = name_parts(expression.unnest())
        if isinstance(expression, exp.Alias):
            self._aliases[expression.alias.lower()] = item
            self.names.append(expression.alias)
        elif parts is not None:
            self._unaliased.add(len(self.items))
            own = item.name[-len(parts[-1]) :]
            self.names.append(own if own.lower() == parts[-1].lower() else parts[-1])
        elif (name := default_name(expression)) is not None:
            self.names.append(name)
        else:
            raise _NotSimple
        self.items.append(item)

    def _may_spread(self, call: Node) -> bool:
        """Whether it is an unnest that may give several columns, as that of an object does."""
        if not is_unnest(call):
            return False
        first, *options = operands_of(call) or [call]
        return (
            bool(options) or not isinstance(first, exp.Column) or not self.resolver.names.is_leaf(first.name)
        )

    def _rewritten(self, tree: exp.Select) -> exp.Select:
        """Returns the SELECT with no WHERE, and with no alias or position left to look up."""
        select = tree.copy()
        select.meta[STARRED] = self.starred
        select.set("expressions", [item.copy() for item in self.items])
        select.set("from_", exp.From(this=exp.to_table(TABLE)))
        select.set("where", None)
        if (distinct := select.args.get("distinct")) and distinct.args.get("on"):
            raise _NotSimple
        if group := select.args.get("group"):
            if not given_parts(group) <= {"expressions", "all"}:
                raise _NotSimple
            group.set(
                "expressions", [self._at_position(each) or self._key(each) for each in group.expressions]
            )
        if having := select.args.get("having"):
            having.set("this", self._resolved(having.this, aliases_may_win=True))
        for ordered in select.args["order"].expressions if select.args.get("order") else ():
            key = ordered.this
            ordered.set(
                "this", self._at_position(key) or self._output(key) or self._key(key, aliases_may_win=True)
            )
        return select

    def _copy(self, item: Node) -> Node:
        self._spend(size_of(item))
        return item.copy()

    def _spend(self, nodes: int) -> None:
        self._copies_left -= nodes
        if self._copies_left < 0:
            raise _NotSimple

    def _at_position(self, key: Node) -> Node | None:
        if not key.is_int:
            return None
        if not 1 <= key.to_py() <= len(self.items):
            raise _NotSimple
        return _varying(self._copy(self.items[key.to_py() - 1]))

    def _output(self, key: Node) -> Node | None:
        parts = name_parts(key) or []
        # The name that a member gets by default does not hide the table's own column of that name.
        hidden = self._unaliased if len(parts) == 1 and self.resolver.find(parts) else ()
        found = [
            item
            for position, (name, item) in enumerate(zip(self.names, self.items, strict=True))
            if [name.lower()] == [*map(str.lower, parts)] and position not in hidden
        ]
        if any(item != found[0] for item in found):
            raise _NotSimple
        return _varying(self._copy(found[0])) if found else None

    def _key(self, key: Node, aliases_may_win: bool = False) -> Node:
        return _varying(self._resolved(key, aliases_may_win).unnest())

    def _resolved(self, tree: Node, aliases_may_win: bool = False) -> Node:
        cancellation = current_cancellation()

        def change(node: Node) -> Node:
            cancellation.check()
            if isinstance(node, exp.Star) and not isinstance(node.parent, exp.Count):
                raise _NotSimple
            if (parts := name_parts(node)) is None:
                return node
            aliased = self._aliases.get(parts[0].lower())
            if self.resolver.find(parts) is None:
                if aliased is not None and len(parts) == 1:
                    copy = self._copy(aliased)
                    return copy if isinstance(copy, exp.Column) else exp.paren(copy, copy=False)
                if aliased is not None or [*map(str.lower, parts)] in (["all"], [self._table_alias]):
                    raise _NotSimple
            column = self.resolver.resolved(node)
            if aliases_may_win and aliased not in (None, column) and not node.find_ancestor(exp.AggFunc):
                raise _NotSimple
            return column

        resolved: Node = tree.transform(change)
        return resolved


def _varying(key: Node) -> Node:
    """Returns a key that is no constant, which GROUP BY or ORDER BY would read as a position."""
    if isinstance(key, exp.Literal | exp.Neg) and not key.find(exp.Column):
        raise _NotSimple
    return key


def _are_scalar(expressions: Sequence[str], schema: pa.Schema) -> bool:
    """Returns whether none is an aggregate, a window or an unnest, all of which a WHERE refuses."""
    tests = " AND ".join(f"({each}) IS NULL" for each in expressions)
    try:
        evaluate(f"SELECT 1 FROM {TABLE} WHERE {tests}", empty_table(schema))
    except SqlError:
        return False
    return True
