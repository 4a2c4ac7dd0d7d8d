"""The tables of a statement as reads, and the SQL that finishes over what they gather."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
from sqlglot import exp

from flight_server.operators.combination import Combination
from flight_server.operators.duck import ask_binder, remembered, without_enums
from flight_server.operators.introspection import lossless_schema, result_schema, result_types
from flight_server.operators.spatial.inputs import with_crs84
from flight_server.planner.semantics.scopes import Relation
from flight_server.planner.sources import Statement
from flight_server.planner.syntax.catalog_names import CATALOG, INFORMATION_SCHEMA, SCHEMA
from flight_server.planner.syntax.parsing import Node
from flight_server.spi.tasks import Fragment, Task

# In a table's meta: a catalog has its name with the very capitals that the statement has.
KEEPS_CASE = "keeps case"


@dataclass(frozen=True)
class Read:
    """What a statement needs of one of its tables."""

    index: str
    columns: list[str]
    condition: Node | None
    limit: int | None = None  # so many rows, if they are any rows at all, are enough
    joined_by: list[str] = field(default_factory=list)  # geometry fields
    # Where a star gave `columns` the top-level fields: the paths that the statement names, which always stay.
    named: list[str] | None = None


@dataclass(frozen=True)
class PlannedSubquery:
    """The rest of a subquery once the splits have done their share: `sql` over the rows of `task` as TABLE.

    It becomes part of the statement around it, so no type of its result is lost on a way through Arrow.
    """

    sql: str
    task: Task
    outputs: Relation
    steps: Sequence[str]


def given_parts(node: Node) -> set[str]:
    """Returns the names of the clauses or options that a node has."""
    return {key for key, value in node.args.items() if value not in (None, [], False)}


def plain_count(select: Node, clause: str) -> int | None:
    """Returns the plain number in LIMIT or OFFSET."""
    node = select.args.get(clause)
    if node is None or given_parts(node) != {"expression"} or not node.expression.is_int:
        return None
    count: int = node.expression.to_py()
    return count if 0 <= count < 2**63 else None


def is_index(table: exp.Table) -> bool:
    return isinstance(table.this, exp.Identifier | exp.Dot) and definition_of(table) is None


def definition_of(table: exp.Table) -> Node | None:
    """Returns the WITH query that a table's name means."""
    if not isinstance(table.this, exp.Identifier) or len(table.parts) > 1:
        return None
    below: Node = table
    while (above := below.parent) is not None:
        own = above.args.get("with_")
        visible: list[Node] = own.expressions if own is not None and own is not below else []
        if isinstance(above, exp.With):
            visible = above.expressions[: (below.index or 0) + (above.recursive and _recurs(below, table))]
        # DuckDB folds only ASCII letters. A name that it does not find here would be one of its own views.
        for each in visible:
            if each.alias.encode().lower() == table.name.encode().lower():
                return each
        below = above
    return None


def unused_name(tree: Node, name: str) -> str:
    """Returns a name for a table that none of the statement's tables and WITH queries has."""
    taken = {each.name.lower() for each in tree.find_all(exp.Table)}
    taken |= {each.alias.lower() for each in tree.find_all(exp.CTE)}
    while name in taken:
        name += "'"
    return name


def _recurs(definition: Node, table: exp.Table) -> bool:
    """Returns whether a recursive query means itself by this table, as it does after its last UNION."""
    query = definition.this.unnest()
    return isinstance(query, exp.Union) and any(
        each is table for each in query.expression.find_all(exp.Table)
    )


def is_information_schema(table: exp.Table) -> bool:
    qualifiers = [part.name.lower() for part in table.parts[:-1]]
    return qualifiers in ([INFORMATION_SCHEMA], [CATALOG, INFORMATION_SCHEMA])


def written_name(table: exp.Table) -> str:
    """Returns a table's name as the statement spells it, without the catalog and the schema."""
    parts = [part.name for part in table.parts]
    for qualifier in (CATALOG, SCHEMA):
        if len(parts) > 1 and parts[0].lower() == qualifier:
            del parts[0]
    return ".".join(parts)


def index_name(table: exp.Table) -> str:
    name = written_name(table)
    return name if name.startswith("<") or table.meta_get(KEEPS_CASE) else name.lower()


@remembered
def schema_of(sql: str, tables: Mapping[str, pa.Schema]) -> pa.Schema:
    """Returns the schema of a statement, or refuses one that DuckDB cannot bind."""
    types, names = ask_binder(result_schema, sql, tables)
    return named(pa.schema([with_crs84(without_enums(each)) for each in types]), names)


@remembered
def sql_types(sql: str, tables: Mapping[str, pa.Schema]) -> tuple[str, ...]:
    """Returns the SQL type of each of a statement's columns."""
    return ask_binder(result_types, sql, tables)


def survives_arrow(sql: str, tables: Mapping[str, pa.Schema]) -> bool:
    """Returns whether a statement's columns have the same SQL types after a way through Arrow."""
    return "HUGEINT" not in sql_types(sql, tables) and ask_binder(lossless_schema, sql, tables) is not None


def named(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    return pa.schema([each.with_name(name) for each, name in zip(schema, names, strict=True)])


def statement_task(
    sql: str, tables: dict[str, Task], schema: pa.Schema, combination: Combination | None = None
) -> Task:
    return Task.of(schema, Fragment(Statement(sql, tables, combination)), repeatable=False)
