"""DESCRIBE and SUMMARIZE: a row for each column of a query, as in DuckDB."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

import pyarrow as pa
from msgspec.structs import replace
from sqlglot import exp

from flight_server.operators.addresses import ADDRESS_KEY
from flight_server.operators.duck import TABLE, internal_name, with_internal_names
from flight_server.operators.steps import Extract
from flight_server.planner.results import Result, in_one_stream, inline, single
from flight_server.planner.select.tables import schema_of, sql_types, statement_task
from flight_server.planner.sources import Statement
from flight_server.planner.statement import Select
from flight_server.planner.syntax.parsing import render
from flight_server.spi.table import PinnedScan
from flight_server.spi.tasks import ROW_ID, Task
from shardflight.errors import InvalidRequest
from shardflight.protocol.arrow_types import holds_addresses

MOST_SUMMARIZED_COLUMNS = 1000

_DESCRIPTION = pa.schema(
    dict.fromkeys(("column_name", "column_type", "null", "key", "default", "extra"), pa.string())
)


def type_names(schema: pa.Schema) -> Sequence[str]:
    """Returns each column's type as SQL spells it."""
    return sql_types(f"FROM {TABLE}", {TABLE: with_internal_names(schema)}) if schema.names else ()


class Describe:
    """The columns of a query. Its tables are pinned, so the types are those of a read, but no row is read."""

    def __init__(self, query: Select) -> None:
        self._query = query
        self.reads = query.reads

    def result(self, pinned: Sequence[PinnedScan]) -> Result:
        schema = self._query.result(pinned).schema
        rows = [
            {"column_name": name, "column_type": kind, "null": "YES"}
            for name, kind in zip(schema.names, type_names(schema), strict=True)
        ]
        return inline(pa.Table.from_pylist(rows, _DESCRIPTION), "The plan gives the columns; no row is read.")


class Summarize:
    """Statistics of a query's columns. Each member of an object counts as a column."""

    def __init__(self, query: Select) -> None:
        self._query = query
        self.reads = query.reads

    def result(self, pinned: Sequence[PinnedScan]) -> Result:
        rows = in_one_stream(self._query.result(pinned))
        if repeated := [name for name, count in Counter(rows.schema.names).items() if count > 1]:
            raise InvalidRequest(f"SUMMARIZE has two columns named {repeated[0]!r}; give one another name.")
        leaves = [leaf for field in rows.schema for leaf in _leaves(field, (field.name,))]
        if not 0 < len(leaves) <= MOST_SUMMARIZED_COLUMNS:
            raise InvalidRequest(
                f"SUMMARIZE takes 1 to {MOST_SUMMARIZED_COLUMNS:,} columns and members, not {len(leaves):,}; "
                "give it a SELECT of those that you need."
            )
        flat = pa.schema(field for _, field in leaves)
        [(task, partition)] = rows.endpoints
        assert partition is None
        source, tables = _flattened(task, [way for way, _ in leaves], with_internal_names(flat))
        summaries = map(_summary, map(internal_name, range(len(flat))), flat, type_names(flat))
        sql = f"SELECT unnest([{', '.join(summaries)}], recursive := true) FROM {source}"
        schema = schema_of(sql, {name: each.schema for name, each in tables.items()})
        steps = [*rows.steps, "The coordinator summarizes the rows."]
        return single(statement_task(sql, tables, schema), len(flat), steps)


def _flattened(task: Task, ways: Sequence[tuple[str, ...]], flat: pa.Schema) -> tuple[str, dict[str, Task]]:
    """Returns a FROM that has a task's members as the columns of `flat`, and the tables that it reads."""
    if not isinstance(task.source, Statement):
        extract = Extract(tuple(ways), bytes(flat.serialize()), ROW_ID)
        steps = (*task.steps, extract)
        return TABLE, {TABLE: replace(task, serialized_schema=extract.serialized_schema, steps=steps)}
    # As a subquery, since two statements would each hold a sandbox, and one may wait for the other's.
    members = ", ".join(
        f"{_member(task.schema, way)} AS {n}" for way, n in zip(ways, flat.names, strict=True)
    )
    columns = ", ".join(f"r{position}" for position in range(len(task.schema)))
    return f"(SELECT {members} FROM ({task.source.sql}) AS summarized({columns}))", task.source.tables


def _member(schema: pa.Schema, way: tuple[str, ...]) -> str:
    """Returns the SQL of a member by its positions, since Arrow's names for them may not be DuckDB's."""
    sql, kind = f"r{schema.get_field_index(way[0])}", schema.field(way[0]).type
    for name in way[1:]:
        sql, kind = f"struct_extract_at({sql}, {kind.get_field_index(name) + 1})", kind.field(name).type
    return sql


def _leaves(field: pa.Field, way: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], pa.Field]]:
    if not pa.types.is_struct(field.type):
        yield way, field.with_name(".".join(way))
        return
    for member in field.type:
        yield from _leaves(member, (*way, member.name))


def _summary(column: str, field: pa.Field, type_name: str) -> str:
    """Returns the SQL of a struct with one column's statistics."""
    kind = field.type
    is_number = pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind)
    is_time = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    # DuckDB has a mean and quantiles only of times in microseconds.
    ranked = f"CAST({column} AS {type_name.partition('_')[0]})" if is_time else column
    texts = {
        "column_name": render(exp.Literal.string(field.name)),
        "column_type": render(exp.Literal.string(type_name)),
        **{
            end: f"arg_{end}({column}, {ADDRESS_KEY}({column}))"
            if holds_addresses(field) and not pa.types.is_nested(kind)
            else f"{end}({column})"
            for end in ("min", "max")
        },
    }
    moments = {
        "avg": f"avg({ranked})" if is_number or is_time else "NULL",
        "std": f"stddev({column})" if is_number else "NULL",
        **{
            f"q{share}": f"approx_quantile({ranked}, 0.{share})" if is_number or is_time else "NULL"
            for share in (25, 50, 75)
        },
    }
    members = {
        **{name: f"CAST({sql} AS VARCHAR)" for name, sql in texts.items()},
        "approx_unique": f"approx_count_distinct({column})",
        **{name: f"CAST({sql} AS VARCHAR)" for name, sql in moments.items()},
        "count": "count(*)",
        "null_percentage": f"CAST(100 - 100 * count({column}) / nullif(count(*), 0) AS DECIMAL(9, 2))",
    }
    return "{" + ", ".join(f"'{name}': {sql}" for name, sql in members.items()) + "}"
