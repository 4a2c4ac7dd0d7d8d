"""Recognises the partial aggregates that need no SQL at the splits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import pyarrow as pa
from sqlglot import exp

from flight_server.operators.grouping import Call, Function, Grouping, Key
from flight_server.planner.select.tables import given_parts
from flight_server.planner.syntax.parsing import Node, function_name

_MOST_OUTPUTS = 32
_MILLISECONDS = {"second": 1000, "minute": 60_000, "hour": 3_600_000, "day": 86_400_000}
_TIME = pa.timestamp("ms", "UTC")
# Floats are left to DuckDB, which has its own order for NaN and takes both zeros as one key.
_INTEGERS = (pa.int8(), pa.int16(), pa.int32(), pa.int64())
_KEYS = (*_INTEGERS, _TIME, pa.string(), pa.bool_())
_CALLS: Mapping[type[Node], tuple[Function, Sequence[pa.DataType]]] = {
    exp.Count: ("count", (*_KEYS, pa.float32(), pa.float64())),
    exp.Sum: ("sum", _INTEGERS),
    exp.Min: ("min", (*_INTEGERS, _TIME)),
    exp.Max: ("max", (*_INTEGERS, _TIME)),
}


def as_grouping(
    keys: Sequence[Node], calls: Sequence[Node], paths: Sequence[str], inputs: pa.Schema, outputs: pa.Schema
) -> Grouping | None:
    """Returns the grouping of these rewritten expressions, if it has one. `inputs` has `paths` in order."""

    def position(node: Node, types: Sequence[pa.DataType]) -> int:
        if not isinstance(node, exp.Column) or inputs.field(paths.index(node.name)).type not in types:
            raise _NeedsSql
        return paths.index(node.name)

    def key(node: Node) -> Key:
        if function_name(node) != "date_trunc" or len(node.expressions) != 2:
            return Key(position(node, _KEYS))
        unit, time = node.expressions
        if not unit.is_string or unit.name.lower() not in _MILLISECONDS:
            raise _NeedsSql
        return Key(position(time, [_TIME]), _MILLISECONDS[unit.name.lower()])

    def call(node: Node) -> Call:
        if type(node) not in _CALLS or given_parts(node) - {"this", "big_int"}:
            raise _NeedsSql
        function, types = _CALLS[type(node)]
        counts_rows = function == "count" and isinstance(node.this, exp.Star)
        return Call(function, None if counts_rows else position(node.this, types))

    if len(outputs) > _MOST_OUTPUTS:
        return None
    try:
        return Grouping(tuple(map(key, keys)), tuple(map(call, calls)), bytes(outputs.serialize()))
    except _NeedsSql:
        return None


class _NeedsSql(Exception):
    pass
