"""A statement's parameters: the types that they should have, and their values as constants."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress

import pyarrow as pa
from sqlglot import exp

from flight_server.operators.duck import TABLE, evaluate
from flight_server.operators.slicing import empty_table
from flight_server.planner.select.tables import index_name, is_information_schema
from flight_server.planner.semantics.references import Resolver, internal_sql, paths_in
from flight_server.planner.statement import index_tables
from flight_server.planner.syntax.commands import as_query
from flight_server.planner.syntax.parsing import Node, function_name, parse_unbound
from flight_server.planner.syntax.search import is_search
from flight_server.spi.namespace import Namespace, SchemaNamespace
from flight_server.spi.tasks import ROW_ID
from shardflight.errors import InvalidRequest

MAX_PARAMETERS = 65_535

_NO_TABLE = SchemaNamespace(pa.schema([]))
_ALIKE_OPERANDS = (exp.Binary, exp.In, exp.Between, exp.Coalesce, exp.Greatest, exp.Least)


class Parameters:
    def __init__(self, sql: str) -> None:
        tree = parse_unbound(as_query(sql), "The SQL")
        self.tables = [table for table in index_tables(tree) if not is_information_schema(table)]
        self._marks: dict[int, Node] = {}
        for mark in tree.find_all(exp.Placeholder):
            if not mark.name.isdecimal() or len(mark.name) > 5 or not 1 <= int(mark.name) <= MAX_PARAMETERS:
                raise InvalidRequest(f"Write a parameter as ?, or as one of $1 to ${MAX_PARAMETERS}.")
            self._marks.setdefault(int(mark.name), mark)
        self.count = max(self._marks, default=0)

    def expected(self, namespaces: Mapping[str, Namespace]) -> tuple[pa.Schema, list[Node]]:
        """Returns their schema, and constants to plan with until there are values of any type."""
        known: dict[Node, pa.DataType] = {}
        fields, stand_ins = [], []
        for number in range(1, self.count + 1):
            mark = self._marks.get(number, exp.Null())
            while isinstance(mark.parent, exp.Paren):
                mark = mark.parent
            model = _model(mark)
            if model not in known:
                known[model] = self._type_of(model, namespaces)
            fields.append(pa.field(f"${number}", known[model]))
            stand_ins.append(_stand_in(mark, known[model]))
        return pa.schema(fields), stand_ins

    def _type_of(self, model: Node, namespaces: Mapping[str, Namespace]) -> pa.DataType:
        """Returns the type of an expression in the first table that has its columns, or else text."""
        for table in [*self.tables, None]:
            own = namespaces.get(index_name(table), _NO_TABLE) if table else _NO_TABLE
            with suppress(InvalidRequest):
                resolved = Resolver(own, table.alias_or_name if table else "").resolved(model)
                paths = paths_in(resolved) or (ROW_ID,)
                schema = pa.schema(map(own.field, paths))
                if isinstance(resolved, exp.Column):
                    kind = schema.field(0).type
                else:
                    sql = f"SELECT {internal_sql(resolved, paths)} FROM {TABLE}"
                    kind = evaluate(sql, empty_table(schema)).schema.field(0).type
                return _bindable(kind)
        return pa.string()


def constant(values: pa.Array) -> Node:
    """Returns the first of the values as a constant in SQL."""
    if pa.types.is_dictionary(values.type):
        values = values.dictionary_decode()
    value = values[0]
    if not value.is_valid:
        return exp.Null()
    if pa.types.is_boolean(value.type):
        return exp.Boolean(this=value.as_py())
    if pa.types.is_integer(value.type):
        number = exp.Literal.number(value.as_py())
        return exp.paren(number) if value.as_py() < 0 else number
    if value.type in (pa.string(), pa.large_string(), pa.string_view()):
        return _text(value.as_py())
    if isinstance(value, pa.ListScalar) and not isinstance(value, pa.MapScalar):
        return exp.Array(expressions=[constant(value.values[i:]) for i in range(len(value.values))])
    if pa.types.is_float64(value.type):
        return exp.cast(_text(repr(value.as_py())), "DOUBLE")
    spelt = evaluate(f"SELECT CAST(c0 AS VARCHAR), typeof(c0) FROM {TABLE}", pa.table([values[:1]], [""]))
    text, kind = (column[0].as_py() for column in spelt.columns)
    return exp.Cast(this=_text(text), to=exp.DataType(this=exp.DataType.Type.USERDEFINED, kind=kind))


def _text(text: str) -> Node:
    if "\0" not in text:
        return exp.Literal.string(text)
    # A literal cannot hold this character.
    encoded = exp.Anonymous(this="from_hex", expressions=[exp.Literal.string(text.encode().hex())])
    return exp.Anonymous(this="decode", expressions=[encoded])


def _model(mark: Node) -> Node:
    """Returns an expression of the type that the place of a parameter asks for."""
    parent = mark.parent
    if isinstance(parent, exp.Limit | exp.Offset | exp.Interval | exp.Fetch):
        return exp.cast(exp.Null(), "BIGINT")
    if isinstance(parent, exp.Cast):
        return exp.Cast(this=exp.Null(), to=parent.to.copy())
    if isinstance(parent, exp.Connector | exp.Not | exp.Where):
        return exp.true()
    if isinstance(parent, _ALIKE_OPERANDS):
        for operand in parent.iter_expressions():
            if not operand.find(exp.Placeholder, exp.Query):
                return operand.unnest()
    return exp.Literal.string("")


def _bindable(kind: pa.DataType) -> pa.DataType:
    """Returns the nearest type that JDBC can bind: a plain one, and none that is unsigned."""
    if pa.types.is_unsigned_integer(kind) or (pa.types.is_decimal(kind) and not kind.scale):
        return pa.int64()
    plain = pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or pa.types.is_binary(kind)
    return kind if plain and not pa.types.is_null(kind) else pa.string()


def _stand_in(mark: Node, kind: pa.DataType) -> Node:
    if mark.parent is not None and is_search(mark.parent):
        return exp.Literal.string('{"match_all": {}}' if function_name(mark.parent) == "dsl" else "a")
    if isinstance(mark.parent, exp.Predicate):
        return exp.Null()
    if pa.types.is_string(kind):
        return exp.cast(exp.Null(), "VARCHAR")
    return constant(pa.array([1]).cast(kind)) if pa.types.is_integer(kind) else exp.Null()
