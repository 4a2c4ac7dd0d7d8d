"""One SELECT: the tables that it names, and how the work on them is divided."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Protocol

from sqlglot import exp

from flight_server.planner.nested_select import NestedSelect, unnest_queries
from flight_server.planner.results import Result
from flight_server.planner.select.simple import SimpleSelect
from flight_server.planner.select.tables import Read, index_name, is_index, is_information_schema
from flight_server.planner.select.view_matching import View
from flight_server.planner.semantics.references import Resolver
from flight_server.planner.spatial.general import GeneralJoinSelect
from flight_server.planner.spatial.statements import JoinSelect
from flight_server.planner.syntax.commands import as_query
from flight_server.planner.syntax.parsing import READS_CLOCK, Node, function_name, parse
from flight_server.spi.namespace import Namespace
from flight_server.spi.table import PinnedScan
from shardflight.errors import InvalidRequest

MAX_TABLES = 64

_TABLE_FUNCTIONS = {"generate_series", "range", "unnest", "json_each", "json_tree"}
_NOT_READING = (exp.DDL, exp.DML, exp.Command, exp.Show, exp.Into, exp.Pragma)


class Select(Protocol):
    reads: list[Read]

    def result(self, pinned: Sequence[PinnedScan]) -> Result:
        """Returns the endpoints, given the pinned scan of each of `reads`."""


class ParsedSql:
    """A query and what it reads: `tables` by their names, `catalog_tables`, and the results of `commands`."""

    def __init__(self, sql: str | Node, now: int, parameters: Sequence[Node] = ()) -> None:
        tree = parse(as_query(sql), "The SQL", now, parameters) if isinstance(sql, str) else sql
        self.reads_clock = bool(tree.meta_get(READS_CLOCK))
        self.tree = exp.select("*").from_(exp.Subquery(this=tree), copy=False) if _is_command(tree) else tree
        _unqualify_columns(self.tree, index_tables(self.tree))
        # Each DESCRIBE or SUMMARIZE, with the table that has taken its place and the query that it is about.
        self.commands: list[tuple[exp.Table, Node, ParsedSql]] = []
        for command in [*filter(_is_command, self.tree.walk(prune=_is_command))]:
            query = ParsedSql(_query_of(command), now)
            self.commands.append((_replaced_by_table(command), command, query))
        stand_ins = {id(table) for table, _, _ in self.commands}
        named = [table for table in index_tables(self.tree) if id(table) not in stand_ins]
        self.catalog_tables = [*filter(is_information_schema, named)]
        self.tables = [table for table in named if not is_information_schema(table)]

    @property
    def indexes(self) -> list[str]:
        return list(dict.fromkeys(map(index_name, self.tables)))

    @property
    def may_aggregate_one_index(self) -> bool:
        return len(self.tables) == 1 and self.tree.find(exp.AggFunc, exp.Group, exp.Distinct) is not None

    def divided(self, namespaces: Mapping[str, Namespace], views: Sequence[View] = ()) -> Select:
        """Returns the plan that leaves the most to the splits. `namespaces` has each of `indexes`."""
        tree = self.tree
        own = _as_simple(tree, namespaces, views) or JoinSelect.of(tree, namespaces)
        if found := own or GeneralJoinSelect.of(tree, self.tables, namespaces):
            return found
        unnest_queries(tree, namespaces)
        return _as_simple(tree, namespaces, views) or NestedSelect(tree, namespaces, views)


def _as_simple(tree: Node, namespaces: Mapping[str, Namespace], views: Sequence[View]) -> SimpleSelect | None:
    tables = [table for table in tree.find_all(exp.Table) if is_index(table)]
    if len(tables) != 1 or index_name(tables[0]) not in namespaces:
        return None
    resolver = Resolver(namespaces[index_name(tables[0])], tables[0].alias_or_name)
    if (simple := SimpleSelect.of(tree, tables[0], resolver)) is not None:
        simple.views = views
    return simple


def index_tables(tree: Node) -> list[exp.Table]:
    """Returns the tables that a statement reads. Refuses any but a SELECT that reads nothing else."""
    for pivot in tree.find_all(exp.Pivot):
        if pivot is tree or not (pivot.unpivot or pivot.fields or all(map(_lists_values, pivot.expressions))):
            raise InvalidRequest(
                "The columns must be known at planning; write SELECT * FROM (PIVOT t ON c IN (1, 2) ...)."
            )
    if not (isinstance(tree, exp.Query) or _is_command(tree)) or tree.find(*_NOT_READING):
        raise InvalidRequest("The SQL must be one SELECT; to write, use DoPut or ingest.")
    for source in tree.find_all(exp.Table, exp.Lateral):
        called = source.this.expression if isinstance(source.this, exp.Dot) else source.this
        if isinstance(called, exp.Func) and function_name(called) not in _TABLE_FUNCTIONS:
            raise InvalidRequest(
                f"SQL here cannot call {function_name(called)}(): it reads indexes and nothing else."
            )
    tables = [table for table in tree.find_all(exp.Table) if is_index(table)]
    if len(tables) + len([*tree.find_all(exp.Describe, exp.Summarize)]) > MAX_TABLES:
        raise InvalidRequest(f"The SQL names over {MAX_TABLES} tables; read several by one pattern.")
    return tables


def _lists_values(key: Node) -> bool:
    return isinstance(key, exp.In) and bool(key.expressions)


def _is_command(node: Node) -> bool:
    return isinstance(node, exp.Describe | exp.Summarize)


def _query_of(command: Node) -> Node:
    """Takes out the query that a DESCRIBE or a SUMMARIZE is about."""
    word, subject = command.key.upper(), command.this
    options = {key for key, value in command.args.items() if value} - {"this", "kind", "table"}
    if options or not isinstance(subject, exp.Query | exp.Table):
        raise InvalidRequest(f"Write {word} before a SELECT or a table's name, in double quotes if need be.")
    defined = [table for table in subject.find_all(exp.Table) if not is_index(table)]
    query: Node = subject.pop()
    if any(map(is_index, defined)):
        raise InvalidRequest(f"{word} does not see the WITH around it; write the WITH after {word}.")
    if isinstance(query, exp.Table):
        return exp.select("*").from_(query, copy=False)
    return query


def _replaced_by_table(command: Node) -> exp.Table:
    table, holder = exp.table_(f"{command.key} result", quoted=True), command.parent
    if isinstance(holder, exp.Subquery) and isinstance(holder.parent, exp.From | exp.Join):
        for key, value in holder.args.items():
            if key != "this" and value:
                table.set(key, value)
        holder.replace(table)
    else:
        command.replace(exp.select("*").from_(table, copy=False))
    return table


def _unqualify_columns(tree: Node, tables: Sequence[exp.Table]) -> None:
    """Writes `main.logs.level` as `logs.level`, since DuckDB gets each table under an alias."""
    names = [[part.name.lower() for part in each.parts] for each in tables if not each.alias]
    qualified = {tuple(each[start:]) for each in names for start in range(len(each) - 1)}
    for column in [*tree.find_all(exp.Column)] if qualified else ():
        parts = column.parts
        for length in range(len(parts) - 1, 1, -1):
            if tuple(part.name.lower() for part in parts[:length]) in qualified:
                for key in ("catalog", "db")[4 - len(parts) :][: length - 1]:
                    column.set(key, None)
                break
