"""The tables of a statement as reads, and the SQL that finishes over what they gather."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import pyarrow as pa
from sqlglot import exp

from flight_server.operators.duck import ask_binder, remembered
from flight_server.operators.introspection import result_schema, result_types
from flight_server.operators.spatial.inputs import with_crs84
from flight_server.planner.sources import Statement
from flight_server.planner.syntax.parsing import Node
from flight_server.spi.tasks import Fragment, Task

# What Flight SQL's metadata calls the one catalog and schema.
CATALOG = "shardflight"
SCHEMA = "main"
INFORMATION_SCHEMA = "information_schema"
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


def is_index(table: exp.Table) -> bool:
    if not isinstance(table.this, exp.Identifier | exp.Dot):
        return False
    if len(table.parts) > 1:
        return True
    below: Node = table
    while (above := below.parent) is not None:
        own = above.args.get("with_")
        visible = own.expressions if own is not None and own is not below else []
        if isinstance(above, exp.With):
            visible = above.expressions[: (below.index or 0) + (above.recursive and _recurs(below, table))]
        # DuckDB folds only ASCII letters. A name that it does not find here would be one of its own views.
        if any(each.alias.encode().lower() == table.name.encode().lower() for each in visible):
            return False
        below = above
    return True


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
    return named(pa.schema([*map(with_crs84, types)]), names)


@remembered
def sql_types(sql: str, tables: Mapping[str, pa.Schema]) -> tuple[str, ...]:
    """Returns the SQL type of each of a statement's columns."""
    return ask_binder(result_types, sql, tables)


def named(schema: pa.Schema, names: Sequence[str]) -> pa.Schema:
    return pa.schema([each.with_name(name) for each, name in zip(schema, names, strict=True)])


def statement_task(sql: str, tables: dict[str, Task], schema: pa.Schema) -> Task:
    return Task.of(schema, Fragment(Statement(sql, tables)), repeatable=False)
