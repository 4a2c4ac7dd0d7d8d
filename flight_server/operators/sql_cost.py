"""Upper bounds on the memory and time that SQL takes, for the SQL whose cost is linear in its input.

Such SQL reads one table, which it may join with VALUES, and uses only the operators and functions that are
listed here. The bounds come from DuckDB's own parse, so no spelling can hide a call. All other SQL has no
bound, and runs in a sandbox.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from flight_server.operators import sql_functions as known
from flight_server.operators.database import VECTOR_ROWS

Json = dict[str, Any]

MOST_LETTERS = 32 << 10
_MOST_NODES = 2000
_MOST_DEPTH = 64
_VECTOR_BYTES = 32 << 20
_STATE_BYTES = 128 << 20
# Reading a byte counts as this part of making one.
_READ = 1 / 16
_ROW, _ALL_COLUMNS = None, "*"
_QUOTED = re.compile(r"""'[^']*'|"[^"]*\"""")
_OTHER_QUOTING = re.compile(r"[$\\]|--|/\*")
_COPIED_BY_PARSER = re.compile(r"\b(window|cube|rollup|sets|pivot\w*|unpivot|symmetric)\b")
_SIMPLE_CASE = re.compile(r"\bcase\b(?!\s+when\b)")


def is_quick_to_parse(sql: str) -> bool:
    """Whether the text's tree is small. The parser copies the operand of a CASE into each WHEN."""
    if len(sql) > MOST_LETTERS:
        return False
    words = (sql if _OTHER_QUOTING.search(sql) else _QUOTED.sub(" ", sql)).lower()
    copies = max(1, words.count("when")) ** len(_SIMPLE_CASE.findall(words))
    return copies * len(sql) <= MOST_LETTERS and not _COPIED_BY_PARSER.search(words)


class Bytes(dict[str | None, float]):
    """A number of bytes, as so many times the size of each column. `_ROW` counts bytes for each row."""

    def __missing__(self, name: str | None) -> float:
        return 0

    def __add__(self, other: Bytes) -> Bytes:
        return Bytes({name: self[name] + other[name] for name in self.keys() | other.keys()})

    def __mul__(self, factor: float) -> Bytes:
        return Bytes({name: count * factor for name, count in self.items() if factor})

    def total(self, columns: Mapping[str, int], rows: int) -> float:
        """Returns the number for columns of these sizes. Any other name may stand for whole rows."""
        every = columns[_ALL_COLUMNS]
        return sum(n * (rows if name is None else columns.get(name, every)) for name, n in self.items())


@dataclass
class Cost:
    """The bounds of one statement."""

    output: Bytes = field(default_factory=Bytes)
    work: Bytes = field(default_factory=Bytes)  # what its expressions make and read
    state: Bytes = field(default_factory=Bytes)  # the values that its aggregates keep
    fanout: int = 1  # rows made of each row
    is_blocking: bool = False  # it reads all rows before it gives one
    repeats_values: bool = False  # any row may get a copy of the widest value, as from a window
    only_on_nulls: bool = False  # it compares shapes, which has no bound unless they are null

    def affordable_rows(self, table: pa.Table, result_bytes: int) -> int | None:
        """Returns how many rows of the result fit in `result_bytes`, or None if this input costs too much."""
        if self.only_on_nulls and any(each.null_count < len(each) for each in table.columns):
            return None
        if any(map(_is_encoded, table.schema.types)):
            return None
        rows = max(1, table.num_rows) * self.fanout
        # DuckDB takes 16 bytes for a text or a list, where Arrow takes 4.
        sizes = [each.nbytes * (4 if each.type.num_fields else 1) * self.fanout for each in table.columns]
        if self.repeats_values:
            sizes = [rows * _widest(each, size) for each, size in zip(table.columns, sizes, strict=True)]
        whole = _by_name(table, sizes)
        vector_rows = min(rows, VECTOR_ROWS)
        if self.work.total(whole, vector_rows) > _VECTOR_BYTES:
            most = [min(n, vector_rows * _widest(c, n)) for c, n in zip(table.columns, sizes, strict=True)]
            if self.work.total(_by_name(table, most), vector_rows) > _VECTOR_BYTES:
                return None
        room = result_bytes - self.output.total(whole, 0)
        if room <= 0 or self.state.total(whole, rows) > _STATE_BYTES:
            return None
        return int(room / max(1, self.output[_ROW]))


def cost_of(tree: Json) -> Cost | None:
    """Returns the bounds of a statement that `json_serialize_sql` has parsed, if it has any."""
    if tree["error"] or len(tree["statements"]) != 1:
        return None
    walk = _Walk()
    try:
        outputs = walk.select(tree["statements"][0]["node"], {})
    except (_Unbounded, KeyError):  # a later DuckDB may lay its tree out otherwise
        return None
    walk.cost.output = outputs[_ALL_COLUMNS].size
    return walk.cost


class _Unbounded(Exception):
    pass


@dataclass(frozen=True)
class _Bound:
    """The size of an expression's values, and the work and the nodes that it takes to make them."""

    size: Bytes
    work: Bytes = field(default_factory=Bytes)
    nodes: float = 1


# The columns of a subquery by name, with `_ALL_COLUMNS` for any other name. A table has none.
_Columns = dict[str, _Bound]


@dataclass(frozen=True)
class _Scope:
    """What names mean. An alias is None until its expression has been walked."""

    columns: _Columns
    aliases: dict[str, _Bound | None] = field(default_factory=dict)
    is_lambda: bool = False

    def find(self, path: list[str]) -> _Bound:
        names = [each.lower() for each in path]
        if self.is_lambda and names[0] not in self.columns:
            raise _Unbounded  # a captured value is copied for each element of the list
        if not self.columns:
            found = [_Bound(Bytes(dict.fromkeys(names[:2], 1)))]
        else:
            is_named = names[0] in self.columns and (len(names) == 1 or self.is_lambda)
            found = [self.columns[names[0] if is_named else _ALL_COLUMNS]]
        for name in self.aliases.keys() & names:
            if (aliased := self.aliases[name]) is None:
                raise _Unbounded
            found.append(aliased)
        return _joined(found)


class _Walk:
    def __init__(self) -> None:
        self.cost = Cost()
        self._nodes = 0.0
        self._depth = 0

    def select(self, node: Json, named: Mapping[str, _Columns]) -> _Columns:
        if node["type"] != "SELECT_NODE" or node["sample"] or node["qualify"] or len(node["group_sets"]) > 1:
            raise _Unbounded
        self._count(_Bound(Bytes(), nodes=_MOST_NODES / 16))
        named = dict(named)
        for entry in node["cte_map"]["map"]:
            named[entry["key"].lower()] = _renamed(
                self.select(entry["value"]["query_node"], named), entry["value"]["aliases"]
            )
        items = node["select_list"]
        aliases = [each["alias"].lower() for each in items if each["alias"]]
        scope = _Scope(self._source(node["from_table"], named), dict.fromkeys(aliases))
        if sum(each["class"] == "STAR" for each in items) > 1:
            raise _Unbounded
        outputs = [self._item(each, scope) for each in items]
        clauses = [node["where_clause"], node["having"], *node["group_expressions"]]
        for modifier in node["modifiers"]:
            clauses += [modifier.get("limit"), modifier.get("offset")]
            clauses += modifier.get("distinct_on_targets", ())
            clauses += [each["expression"] for each in modifier.get("orders", ())]
            self.cost.is_blocking |= modifier["type"] == "ORDER_MODIFIER"
        for clause in filter(None, clauses):
            self._item(clause, scope)
        self.cost.is_blocking |= bool(node["group_expressions"])
        names = [(each["alias"] or each.get("column_names", [""])[-1]).lower() for each in items]
        columns = dict(zip(names, outputs, strict=True))
        is_plain = "" not in columns and len(columns) == len(items)
        return {**(columns if is_plain else {}), _ALL_COLUMNS: _joined(outputs)}

    def _source(self, table: Json, named: Mapping[str, _Columns]) -> _Columns:
        if table["sample"] or table["type"] not in ("EMPTY", "BASE_TABLE", "SUBQUERY", "JOIN"):
            raise _Unbounded
        if table["type"] == "JOIN":
            return self._join(table, named)
        if table["type"] == "EMPTY":
            return {}
        if table["type"] == "SUBQUERY":
            columns = self.select(table["subquery"]["node"], named)
        else:
            columns = named.get(table["table_name"].lower(), {})
        return _renamed(columns, table["column_name_alias"])

    def _join(self, join: Json, named: Mapping[str, _Columns]) -> _Columns:
        """Bounds a join with VALUES of constants, in which each row may meet each of them, or none."""
        other, values = (
            (join["left"], join["right"]) if _values_in(join["right"]) else (join["right"], join["left"])
        )
        if not (rows := _values_in(values)) or join["ref_type"] not in ("REGULAR", "CROSS", "NATURAL"):
            raise _Unbounded
        if other is join["right"] and other["type"] != "BASE_TABLE":
            raise _Unbounded  # a subquery may repeat the constants before it
        no_columns = _Scope({}, is_lambda=True)
        constants = _one_of(
            [_joined(self._count(self._expression(it, no_columns)) for it in row) for row in rows]
        )
        columns = {
            _ALL_COLUMNS: _joined(
                [_Scope(self._source(other, named)).find([_ALL_COLUMNS]), _Bound(constants.size)]
            )
        }
        self.cost.fanout *= len(rows) + 1
        if join["condition"]:
            self._item(join["condition"], _Scope(columns))
        return columns

    def _item(self, node: Json, scope: _Scope) -> _Bound:
        if node["class"] == "STAR" and not (node["expr"] or node["replace_list"]):
            return self._count(_Scope(scope.columns).find([_ALL_COLUMNS]))
        alias = node["alias"].lower()
        earlier = scope.aliases.pop(alias, None)
        bound = self._count(self._expression(node, scope))
        if alias:
            scope.aliases[alias] = _joined([bound, earlier]) if earlier else bound
        return bound

    def _count(self, bound: _Bound) -> _Bound:
        self._nodes += bound.nodes
        if self._nodes > _MOST_NODES:
            raise _Unbounded
        self.cost.work += bound.work
        return bound

    def _expression(self, node: Json, scope: _Scope) -> _Bound:
        self._depth += 1
        if self._depth > _MOST_DEPTH or (bound := self._bound(node, scope)).nodes > _MOST_NODES:
            raise _Unbounded
        self._depth -= 1
        return bound

    def _bound(self, node: Json, scope: _Scope) -> _Bound:
        def of(*operands: Json) -> list[_Bound]:
            return [self._expression(each, scope) for each in operands]

        match node["class"], node["type"].removeprefix("OPERATOR_"):
            case "CONSTANT", _:
                text = node["literal"]["text"]
                if len(text) > 80 and node["literal"]["kind"] != "STRING":
                    raise _Unbounded
                return _Bound(Bytes({_ROW: 16 + len(text.encode())}), nodes=0.1)
            case "COLUMN_REF", _:
                return scope.find(node["column_names"])
            case "CAST", _:
                return _call(_cast_rule(node["type_expr"]), of(node["child"]))
            case "COMPARISON", _:
                return _call(known.TEST, of(node["left"], node["right"]))
            case "BETWEEN", _:
                return _call(known.TEST, of(node["input"]) * 2 + of(node["lower"], node["upper"]))
            case "OPERATOR", "COMPARE_IN" | "COMPARE_NOT_IN":
                # The optimizer turns a short list into a comparison for each value.
                subject, *values = of(*node["children"])
                is_constant = all(each.size.keys() == {_ROW} for each in values)
                return _call(known.TEST, [subject] * min(len(values), 6 if is_constant else 1000) + values)
            case ("CONJUNCTION", _) | ("OPERATOR", "NOT" | "IS_NULL" | "IS_NOT_NULL"):
                return _call(known.TEST, of(*node["children"]))
            case "OPERATOR", "COALESCE" | "TRY" | "STRUCT_EXTRACT" | "ARRAY_EXTRACT" | "ARRAY_SLICE":
                return _call(known.COPY, of(*node["children"]))
            case "CASE", _:
                tests = _call(known.TEST, of(*(each["when_expr"] for each in node["case_checks"])))
                values = of(*(each["then_expr"] for each in node["case_checks"]), node["else_expr"])
                return _call(known.COPY, [tests, _one_of(values)])
            case "FUNCTION", _ if not (node["schema"] or node["order_bys"]["orders"] or node["export_state"]):
                return self._function(node, scope)
            case "WINDOW", _ if not (node["schema"] or node["distinct"] or node["arg_orders"]):
                return self._window(node, scope)
        raise _Unbounded

    def _window(self, node: Json, scope: _Scope) -> _Bound:
        """Bounds a window, which DuckDB sorts for, and computes for any frame from a segment tree."""
        if (rule := known.WINDOWS.get(node["function_name"].lower())) is None:
            raise _Unbounded
        arguments = [*(each["expression"] for each in node["arguments"]), node["default_expr"]]
        others = [*node["partitions"], *(each["expression"] for each in node["orders"])]
        others += [node[key] for key in ("start_expr", "end_expr", "offset_expr", "filter_expr")]
        value, frame = (
            _call(own, [self._expression(each, scope) for each in filter(None, operands)])
            for own, operands in ((rule, arguments), (known.COPY, others))
        )
        self.cost.is_blocking = True
        self.cost.repeats_values |= bool(rule.growth)
        self.cost.state += value.size + frame.size
        return _Bound(value.size, value.work + frame.work, value.nodes + frame.nodes)

    def _function(self, node: Json, scope: _Scope) -> _Bound:
        name, arguments = node["function_name"].lower(), [each["expression"] for each in node["arguments"]]
        first = arguments[0] if arguments else {}
        if name == "list_transform" and len(arguments) == 2:
            return self._mapped(self._expression(first, scope), arguments[1])
        if name == "unnest" and len(arguments) == 1 and first.get("function_name") == "list_value":
            elements = [self._expression(each["expression"], scope) for each in first["arguments"]]
            self.cost.fanout *= max(1, len(elements))
            return _one_of(elements)
        if name in known.SHAPE_RELATIONS:
            columns = [each["column_names"][0].lower() for each in arguments if "column_names" in each]
            if scope.columns or not set(columns) - scope.aliases.keys():
                raise _Unbounded
            self.cost.only_on_nulls = True
        rule = known.rule_of(name, arguments[1].get("literal", {}).get("text") if arguments[1:] else None)
        if rule is None:
            raise _Unbounded
        bound = _call(rule, [self._expression(each, scope) for each in filter(None, arguments)])
        if name in known.AGGREGATES:
            self.cost.is_blocking = True
            self.cost.state += bound.size * bool(rule.growth)
        if node["filter"]:
            return _joined([bound, _call(known.TEST, [self._expression(node["filter"], scope)])])
        return bound

    def _mapped(self, values: _Bound, function: Json) -> _Bound:
        if function["class"] != "LAMBDA" or len(names := function["lhs"].get("column_names", ())) != 1:
            raise _Unbounded
        element = _Bound(Bytes({_ALL_COLUMNS: 1}))
        body = self._expression(function["expr"], _Scope({names[0].lower(): element}, is_lambda=True))
        # An element counts as four bytes at least, which bounds their number.
        size, work = (each[_ALL_COLUMNS] + each[_ROW] / 4 for each in (body.size, body.work))
        made = values.size * size + Bytes({_ROW: 16})
        return _Bound(made, values.work + values.size * (work + size), values.nodes + body.nodes)


def _values_in(table: Json) -> list[list[Json]]:
    """Returns the rows of a source that is VALUES and no more, or none."""
    if (
        table["type"] != "SUBQUERY"
        or table["sample"]
        or (node := table["subquery"]["node"])["type"] != "SELECT_NODE"
    ):
        return []
    first, *others = node["select_list"]
    is_star = first["class"] == "STAR" and not (others or first["expr"] or first["replace_list"])
    clauses = ("modifiers", "where_clause", "group_expressions", "having", "sample", "qualify")
    is_bare = is_star and not any(map(node.get, clauses)) and not node["cte_map"]["map"]
    return node["from_table"].get("values", []) if is_bare else []


def _cast_rule(kind: Json) -> known.Rule:
    name, parameters = kind["type_name"].lower(), kind["children"]
    if name == "list":
        return _cast_rule(parameters[0])._replace(growth=8)
    if name not in known.CASTS or any(each["class"] != "CONSTANT" for each in parameters):
        raise _Unbounded
    return known.CASTS[name]


def _call(rule: known.Rule, operands: Iterable[_Bound]) -> _Bound:
    given = _joined(operands)
    size = given.size * rule.growth + Bytes({_ROW: rule.fixed})
    work = given.work * rule.copies + given.size * rule.passes * _READ + size
    # Literals with their casts are folded once, so a long list of them is cheap.
    is_literal = given.nodes < 0.25
    return _Bound(size, work, given.nodes * rule.copies + (0.15 if is_literal else 1))


def _joined(bounds: Iterable[_Bound]) -> _Bound:
    size, work, nodes = Bytes(), Bytes(), 0.0
    for each in bounds:
        size, work, nodes = size + each.size, work + each.work, nodes + each.nodes
    return _Bound(size, work, nodes)


def _one_of(bounds: list[_Bound]) -> _Bound:
    every = _joined(bounds)
    size = Bytes({name: max(each.size[name] for each in bounds) for name in every.size})
    return _Bound(size, every.work, every.nodes)


def _renamed(columns: _Columns, names: list[str]) -> _Columns:
    return {_ALL_COLUMNS: _Scope(columns).find([_ALL_COLUMNS])} if names else columns


def _by_name(table: pa.Table, sizes: list[int]) -> dict[str, int]:
    named = dict(zip(map(str.lower, table.column_names), sizes, strict=True))
    return {**(named if len(named) == len(sizes) else {}), _ALL_COLUMNS: sum(sizes)}


def _widest(column: pa.ChunkedArray, otherwise: int) -> int:
    if pa.types.is_primitive(column.type) or pa.types.is_decimal(column.type):
        return 16
    if column.type in (pa.string(), pa.binary(), pa.large_string(), pa.large_binary()):
        return 16 + int(pc.max(pc.binary_length(column)).as_py() or 0)
    return otherwise


def _is_encoded(kind: pa.DataType) -> bool:
    """Whether values may be far larger than the buffers that hold them."""
    tests = (pa.types.is_dictionary, pa.types.is_run_end_encoded, pa.types.is_string_view)
    members = (kind.field(position).type for position in range(kind.num_fields))
    return any(test(kind) for test in tests) or any(map(_is_encoded, members))
