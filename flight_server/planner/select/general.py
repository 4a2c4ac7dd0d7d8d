"""Any SELECT: each table gives the columns and rows that may be needed, and DuckDB does the rest."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import pyarrow as pa
from sqlglot import exp

from flight_server.operators.database import SqlError
from flight_server.operators.duck import TABLE
from flight_server.operators.spatial.functions import MEMBERS
from flight_server.planner.results import Result, gathered, single
from flight_server.planner.select.tables import PlannedSubquery, Read, index_name, schema_of, statement_task
from flight_server.planner.semantics.members import twins_refusal
from flight_server.planner.semantics.queries import rewritten_query
from flight_server.planner.semantics.references import Resolver, name_parts, quoting_hint, unknown_column
from flight_server.planner.semantics.value_types import with_addresses
from flight_server.planner.syntax.parsing import Node, conjuncts, function_name, is_volatile, render
from flight_server.planner.syntax.search import refuse_stray_searches
from flight_server.spi.namespace import Namespace, SchemaNamespace
from flight_server.spi.table import PinnedScan
from flight_server.spi.tasks import ROW_ID, Task
from shardflight.errors import InvalidRequest

_NO_TABLE = Resolver(SchemaNamespace(pa.schema([])))
_UNKNOWN_COLUMN = re.compile(r'(?:Referenced column|does not have a column named) "([^"]+)"')


class GeneralSelect:
    """The plan of any SELECT. It takes the pushed conditions out of the tree, and renames its tables."""

    def __init__(self, tree: Node, tables: Sequence[exp.Table], namespaces: Mapping[str, Namespace]) -> None:
        self._tree = tree
        self._resolvers = {
            id(each): Resolver(namespaces[index_name(each)], each.alias_or_name) for each in tables
        }
        self._aliases = {each.alias_or_name.lower() for each in tree.find_all(exp.Table, exp.Subquery)}
        conditions = [self._take_conditions(table) for table in tables]
        refuse_stray_searches(tree)
        self.reads = [
            self._read(table, condition) for table, condition in zip(tables, conditions, strict=True)
        ]
        for number, table in enumerate(tables):
            self.rename(table, _table_name(number))

    @staticmethod
    def rename(table: exp.Table, name: str) -> None:
        """Gives a table another name, and its old one as its alias."""
        if not table.alias:
            table.set("alias", exp.TableAlias(this=exp.to_identifier(table.name, quoted=True)))
        table.set("this", exp.to_identifier(name, quoted=True))
        table.set("db", None)
        table.set("catalog", None)

    def result(
        self,
        pinned: Sequence[PinnedScan],
        others: Mapping[str, Task] | None = None,
        parts: Mapping[str, PlannedSubquery] | None = None,
    ) -> Result:
        """Returns the plan. It names the views in `others`, and the subqueries in `parts`, as tables."""
        parts = parts or {}
        tables = dict(others or {}) | {
            _table_name(i): _rows(
                each, read.columns if read.named is None else each.scan.with_wildcards_settled(read.columns)
            )
            for i, (each, read) in enumerate(zip(pinned, self.reads, strict=True))
        }
        resolvers = {_table_name(i): each for i, each in enumerate(self._resolvers.values())}
        columns = {name: resolvers.get(name, _NO_TABLE).columns(t.schema) for name, t in tables.items()}
        tree, outputs = rewritten_query(
            self._tree, columns | {name: it.outputs for name, it in parts.items()}
        )
        for table in [each for each in tree.find_all(exp.Table) if each.name in parts]:
            tables[table.name] = parts[table.name].task
            table.replace(_spliced(table.name, parts[table.name]))
        sql = render(tree)
        try:
            schema = schema_of(sql, {name: task.schema for name, task in tables.items()})
        except SqlError as error:
            raise self._invalid(error) from None
        at_nodes = "The nodes filter and project each table; " if self.reads else ""
        steps = [f"{at_nodes}DuckDB does the rest at the coordinator."]
        return single(
            statement_task(sql, tables, with_addresses(schema, outputs.types if outputs.exact else ())),
            None,
            steps,
        )

    def _invalid(self, error: SqlError) -> InvalidRequest:
        """Returns the refusal with better suggestions than DuckDB's, which knows only the columns read."""
        unknown, resolvers = _UNKNOWN_COLUMN.search(str(error)), self._resolvers.values()
        if unknown and resolvers and not any(each.find([unknown[1]]) for each in resolvers):
            names = [path for each in resolvers for path in each.names.paths]
            names += [each.alias for each in self._tree.find_all(exp.Alias)]
            if unknown[1] not in names:
                uses = (each for each in self._tree.find_all(exp.Column) if each.name == unknown[1])
                return unknown_column(unknown[1], names, max(map(quoting_hint, uses), default=""))
        if MEMBERS in str(error) and (misspelled := self._unknown_geometry()) is not None:
            return misspelled
        return InvalidRequest(f"The SQL is invalid: {error}")

    def _unknown_geometry(self) -> InvalidRequest | None:
        """Returns the refusal of an unknown argument to a spatial function, which DuckDB does not name."""
        defined = {each.alias.lower() for each in self._tree.find_all(exp.Alias)}
        defined |= {
            name.name.lower() for each in self._tree.find_all(exp.TableAlias) for name in each.columns
        }
        calls = [each for each in self._tree.find_all(exp.Func) if function_name(each).startswith("st_")]
        for column in (column for call in calls for column in call.find_all(exp.Column)):
            parts = name_parts(column) or []
            meant = [each for each in self._resolvers.values() if each.is_named_in(parts)]
            if not meant and defined.intersection(map(str.lower, parts)):
                continue
            bare = parts[1:] if len(parts) > 1 and parts[0].lower() in self._aliases else parts
            inner = parts if meant else bare
            meant = meant or [*self._resolvers.values()]
            if parts and meant and not any(each.find(inner) for each in meant):
                known = [path for each in meant for path in each.names.paths]
                return unknown_column(".".join(bare), known)
        return None

    def _take_conditions(self, table: exp.Table) -> Node | None:
        select = table.parent.parent if isinstance(table.parent, exp.From | exp.Join) else None
        if (
            not isinstance(select, exp.Select)
            or not select.args.get("where")
            or not may_filter_early(table, select)
        ):
            return None
        taken, left = [], []
        for condition in conjuncts(select.args["where"].this):
            if self._is_about(condition, table, select):
                taken.append(self._resolvers[id(table)].resolved(condition))
            else:
                left.append(condition)
        # The same nodes go back, since the tables in subqueries are known by their identity.
        select.set("where", exp.Where(this=exp.and_(*left, copy=False)) if left else None)
        return exp.and_(*taken, copy=False) if taken else None

    def _is_about(self, condition: Node, table: exp.Table, select: exp.Select) -> bool:
        if condition.find(exp.Query, exp.Star, exp.Columns, exp.PositionalColumn) or is_volatile(condition):
            return False
        sources = [select.args["from_"].this, *(join.this for join in select.args.get("joins") or ())]
        others = [self._resolvers.get(id(source)) for source in sources if source is not table]
        names = [name_parts(column) or [] for column in condition.find_all(exp.Column)]
        for parts in names:
            qualifier = parts[0].lower() if len(parts) > 1 and parts[0].lower() in self._aliases else None
            if self._resolvers[id(table)].find(parts) is None or qualifier not in (
                None,
                table.alias_or_name.lower(),
            ):
                return False
            if qualifier is None and any(other is None or other.find(parts[:1]) for other in others):
                return False
        return bool(names) or not others

    def _read(self, table: exp.Table, condition: Node | None) -> Read:
        resolver, alias = self._resolvers[id(table)], table.alias_or_name.lower()
        dotted = [name_parts(column) or [column.table] for column in self._tree.find_all(exp.Column)]
        joins = [*self._tree.find_all(exp.Join)]
        written = [name for parts in dotted for name in parts[: 1 + (parts[0].lower() == alias)]]
        using = [each.name for join in joins for each in join.args.get("using") or ()]
        written += using
        found = (resolver.find([name]) for name in dict.fromkeys(written))
        columns = list(dict.fromkeys(each[0] for each in found if each is not None))
        select, named = table.parent_select, None
        stars = [
            each for each in (select.find_all(exp.Star) if select else ()) if each.parent_select is select
        ]
        stars = [each for each in stars if not isinstance(each.parent, exp.Count)]
        is_implied = any(join.method == "NATURAL" for join in joins) or self._tree.find(
            exp.Columns, exp.PositionalColumn, exp.Pivot
        )
        if (
            stars
            or is_implied
            or select is None
            or table.alias_column_names
            or any([*map(str.lower, parts)] == [alias] for parts in dotted)
        ):
            # Which fields are empty must not change the meaning of a position.
            if not (is_implied or goes_by_position(self._tree)):
                # Behind a subquery's alias, any tail of a dotted name may be one of this table's paths.
                tails = [parts[start:] for parts in dotted for start in range(len(parts))]
                tails += [[name] for name in using]
                named = [path for parts in tails for path in resolver.meant_by(parts)]
            unstarred = [name for name in columns if name not in resolver.names.top_level]
            columns = [*resolver.names.top_level, *unstarred]
            for star in stars:
                exclude_from(star, table, unstarred)
        if clash := [name for name, count in Counter(map(str.lower, columns)).items() if count > 1]:
            raise twins_refusal([name for name in columns if name.lower() == clash[0]])
        return Read(index_name(table), columns or [ROW_ID], condition, named=named)


def goes_by_position(tree: Node) -> bool:
    unions = (each for each in tree.find_all(exp.SetOperation) if not each.args.get("by_name"))
    has_star = (any(side.is_star for side in each.find_all(exp.Select)) for each in unions)
    return any(has_star) or any(each.columns for each in tree.find_all(exp.TableAlias) if _renames_star(each))


def _renames_star(alias: exp.TableAlias) -> bool:
    named = alias.parent
    return isinstance(named, exp.Table) or bool(
        named and any(each.is_star for each in named.find_all(exp.Select))
    )


def _spliced(name: str, part: PlannedSubquery) -> Node:
    columns = [exp.to_identifier(each.name, quoted=True) for each in part.outputs.columns]
    sql = exp.Var(this=f'WITH {TABLE} AS NOT MATERIALIZED (FROM "{name}") FROM ({part.sql})')
    return exp.Subquery(this=sql, alias=exp.TableAlias(this=exp.to_identifier("part"), columns=columns))


def _table_name(number: int) -> str:
    return f"index {number}"


def _rows(pinned: PinnedScan, columns: Sequence[str]) -> Task:
    return gathered(pinned, pinned.scan.schema(columns), lambda group: pinned.scan.fragment(group, columns))


def may_filter_early(table: exp.Table | exp.Subquery, select: exp.Select) -> bool:
    """Returns False where a join would put nulls or other rows in place of those that a filter drops."""
    if select.args.get("sample") or select.args.get("laterals") or table.alias_column_names:
        return False
    if any(table.args.get(key) for key in ("sample", "pivots", "joins")):
        return False
    joins = select.args.get("joins") or []
    if any(join.side in ("RIGHT", "FULL") or join.method in ("ASOF", "POSITIONAL") for join in joins):
        return False
    own = table.parent
    return not isinstance(own, exp.Join) or (not own.side and own.kind in ("", "INNER", "CROSS"))


def exclude_from(star: exp.Star, table: exp.Table, names: Sequence[str]) -> None:
    """Keeps these columns out of a star, which stands only for the table's top-level fields."""
    qualified = isinstance(star.parent, exp.Column)
    if isinstance(star.parent, exp.Column) and star.parent.table.lower() != table.alias_or_name.lower():
        return
    listed = {
        each.name.lower()
        for each in star.args.get("except_") or ()
        if each.table in ("", table.alias_or_name)
    }
    for name in names:
        if name.lower() not in listed:
            star.append("except_", exp.column(name, None if qualified else table.alias_or_name, quoted=True))
