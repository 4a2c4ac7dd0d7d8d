"""Recognises the partial aggregates that need no SQL at the splits."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import get_args

import pyarrow as pa
from sqlglot import exp

from flight_server.operators.grouping import DAY_MILLISECONDS, Call, Function, Grouping, Key, Period
from flight_server.planner.select.tables import given_parts
from flight_server.planner.semantics.calls import operands_of
from flight_server.planner.syntax.parsing import Node, function_name

_MOST_OUTPUTS = 32
_MILLISECONDS = {"second": 1000, "minute": 60_000, "hour": 3_600_000, "day": DAY_MILLISECONDS}
_PERIODS: Mapping[str, Period] = {each: each for each in get_args(Period)}
_INTERVAL = re.compile(rf"([1-9][0-9]{{0,4}}) ({'|'.join(_MILLISECONDS)})s?")
_TIME = pa.timestamp("ms", "UTC")
_INTEGERS = (pa.int8(), pa.int16(), pa.int32(), pa.int64())
_NUMBERS = (*_INTEGERS, pa.float32(), pa.float64())
# Floats are left to DuckDB, which takes both zeros as one key.
_KEYS = (*_INTEGERS, _TIME, pa.string(), pa.bool_())
_CALLS: Mapping[str, tuple[Function, Sequence[pa.DataType]]] = {
    "count": ("count", (*_KEYS, *_NUMBERS)),
    "sum": ("sum", _NUMBERS),
    "min": ("min", (*_NUMBERS, _TIME)),
    "max": ("max", (*_NUMBERS, _TIME)),
    "favg": ("mean", _NUMBERS),
    "var_pop": ("variance", _NUMBERS),
    "list": ("list", _NUMBERS),
}
# These give the same whether a number is made a DOUBLE before them or after.
_THROUGH_DOUBLE = ("count", "min", "max", "mean", "variance")


def as_grouping(
    keys: Sequence[Node], calls: Sequence[Node], paths: Sequence[str], inputs: pa.Schema, outputs: pa.Schema
) -> Grouping | None:
    """Returns the grouping of these rewritten expressions, if it has one. `inputs` has `paths` in order."""

    def position(node: Node, types: Sequence[pa.DataType]) -> int:
        if not isinstance(node, exp.Column) or inputs.field(paths.index(node.name)).type not in types:
            raise _NeedsSql
        return paths.index(node.name)

    def key(node: Node) -> Key:
        if _is_cast(node, "DATE"):
            return Key(position(node.this, [_TIME]), DAY_MILLISECONDS)
        if function_name(node) not in ("date_trunc", "time_bucket") or len(node.expressions) != 2:
            return Key(position(node, _KEYS))
        unit, time = node.expressions
        if function_name(node) == "time_bucket":
            return Key(position(time, [_TIME]), _bucket_milliseconds(unit))
        name = unit.name.lower() if unit.is_string else ""
        if name not in _MILLISECONDS and name not in _PERIODS:
            raise _NeedsSql
        return Key(position(time, [_TIME]), _MILLISECONDS.get(name, DAY_MILLISECONDS), _PERIODS.get(name))

    def call(node: Node) -> Call:
        if function_name(node) not in _CALLS or len(operands := operands_of(node)) != 1:
            raise _NeedsSql
        (function, types), (operand,) = _CALLS[function_name(node)], operands
        if function in _THROUGH_DOUBLE and _is_cast(operand, "DOUBLE"):
            return Call(function, position(operand.this, _NUMBERS))
        counts_rows = function == "count" and isinstance(operand, exp.Star)
        return Call(function, None if counts_rows else position(operand, types))

    if len(outputs) > _MOST_OUTPUTS:
        return None
    try:
        return Grouping(tuple(map(key, keys)), tuple(map(call, calls)), bytes(outputs.serialize()))
    except _NeedsSql:
        return None


def _is_cast(node: Node, kind: str) -> bool:
    return type(node) is exp.Cast and given_parts(node) == {"this", "to"} and node.to.is_type(kind)


def _bucket_milliseconds(width: Node) -> int:
    """Returns the length of an interval that divides a day, so that the buckets' origin does not matter."""
    text = ""
    if _is_cast(width, "INTERVAL") and width.this.is_string:
        text = width.this.name
    elif isinstance(width, exp.Interval) and isinstance(width.this, exp.Literal):
        text = f"{width.this.name} {width.text('unit')}"
    match = _INTERVAL.fullmatch(text.lower())
    if match is None or DAY_MILLISECONDS % (milliseconds := int(match[1]) * _MILLISECONDS[match[2]]):
        raise _NeedsSql
    return milliseconds


class _NeedsSql(Exception):
    pass
