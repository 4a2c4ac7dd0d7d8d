"""Splits count, sum, min, max, avg and distinct values into what the nodes and the coordinator each do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

import pyarrow as pa
from msgspec.structs import replace
from sqlglot import exp

from flight_server.operators.duck import TABLE, SqlError, internal_name, shared_database
from flight_server.operators.steps import Aggregate
from flight_server.planning.results import Pinned, Result, gathered, single
from flight_server.planning.sql.parsing import Node, function_name, render
from flight_server.planning.sql.references import internal_sql
from flight_server.planning.sql.tables import named, schema_of, statement_task
from flight_server.planning.tasks import Job

_T = TypeVar("_T")

_SPLITTABLE = (exp.Count, exp.Sum, exp.Min, exp.Max, exp.Avg)
_ROW_COUNT = "COUNT(*)"


class _Unsplittable(Exception):
    pass


def partially_aggregated(
    select: exp.Select, paths: Sequence[str], read: Pinned, schema: pa.Schema
) -> Result | None:
    """`select` is valid, has its columns resolved, and gives `schema`."""
    inputs = read.scan.schema(paths or ["_seq_no"])
    inputs = named(inputs, [*map(internal_name, range(len(inputs)))])
    try:
        split = _Split(select, paths, inputs)
        partial_sql = split.partial_sql()
        partials = _travelling_schema(partial_sql, inputs)
        final_sql = split.final_sql(partials)
    except (_Unsplittable, SqlError):
        return None
    only_counts = split.partials == [_ROW_COUNT] and not split.keys

    def job(group: int) -> Job:
        if only_counts and read.scan.is_exact(group):
            return replace(read.scan.job(group, []), counts=True)
        return read.scan.job(group, paths, [Aggregate(partial_sql, tuple(paths))])

    task = statement_task(final_sql, {TABLE: gathered(read, partials, job)}, schema)
    counted = only_counts and all(map(read.scan.is_exact, range(len(read.scan.columns))))
    step = "Each shard counts its matches" if counted else "Each shard aggregates its rows"
    return single(task, None, [f"{step}, and the coordinator combines the results."])


def _travelling_schema(sql: str, inputs: pa.Schema) -> pa.Schema:
    """Of partial results, which must come back from Arrow as they were. A sum fits in its decimal."""
    with shared_database().session({TABLE: inputs.empty_table()}) as session:
        sent = session.sql(sql)
        table = sent.limit(0).to_arrow_table()
        for before, after in zip(sent.types, session.from_arrow(table).types, strict=True):
            if str(before) not in (str(after), "HUGEINT"):
                raise _Unsplittable
        return table.schema


class _Split:
    """The nodes give keys k0... and partials p0..., which combine to g0... and f0... for the rest."""

    def __init__(self, select: exp.Select, paths: Sequence[str], inputs: pa.Schema) -> None:
        self._paths = paths
        self._inputs = inputs
        self._grouped = _grouping(select)
        self.keys = [internal_sql(key, paths) for key in self._grouped]
        self.partials: list[str] = []
        self._calls: list[Node] = []
        self._outer = select.copy()
        self._outer.set("group", None)
        self._outer.set("having", None)
        self._outer.set("expressions", [each.transform(self._lifted) for each in select.expressions])
        having = select.args.get("having")
        self._having = having and having.this.transform(self._lifted)
        self._orders = self._outer.args["order"].expressions if select.args.get("order") else []
        for ordered in self._orders:
            ordered.set("this", ordered.this.transform(self._lifted))
        if not self._calls and not self.keys:
            raise _Unsplittable
        self._combined = [self._combination(call) for call in self._calls]

    def partial_sql(self) -> str:
        columns = [f"{sql} AS k{i}" for i, sql in enumerate(self.keys)]
        columns += [f"{sql} AS p{i}" for i, sql in enumerate(self.partials)]
        return f"SELECT {', '.join(columns)} FROM {TABLE}{_by_positions(len(self.keys))}"

    def final_sql(self, partials: pa.Schema) -> str:
        # Arrow has no HUGEINT, and a sum of counts is one, so each value is given its own type back.
        types = self._types([*self._grouped, *self._calls], len(self._grouped))
        values = [*(f"k{i}" for i in range(len(self._grouped))), *self._combined]
        names = [*(f"g{i}" for i in range(len(self._grouped))), *(f"f{i}" for i in range(len(self._calls)))]
        columns = ", ".join(f"CAST({v} AS {t}) AS {n}" for v, t, n in zip(values, types, names, strict=True))
        inner = f"SELECT {columns} FROM {TABLE}{_by_positions(len(self._grouped))}"
        outer = self._outer.copy()
        outer.set("from_", exp.From(this=exp.to_table("combined")))
        outer.set("where", self._having and exp.Where(this=self._having))
        # An aggregate that is not among the splittable ones would see groups in place of rows.
        parts = [*outer.expressions, *(each.this for each in self._orders), self._having or exp.true()]
        scalar = " AND ".join(f"({render(part)}) IS NULL" for part in parts)
        schema_of(f"SELECT 1 FROM ({inner}) WHERE {scalar}", {TABLE: partials})
        return f"WITH combined AS ({inner}) {render(outer)}"

    def _lifted(self, node: Node) -> Node:
        if node in self._grouped:
            return exp.column(f"g{self._grouped.index(node)}")
        if isinstance(node.this if isinstance(node, exp.Filter) else node, _SPLITTABLE):
            return exp.column(f"f{_position(self._calls, node.copy())}")
        if isinstance(node, exp.Column):
            raise _Unsplittable
        return node

    def _combination(self, whole: Node) -> str:
        call = whole.this if isinstance(whole, exp.Filter) else whole
        name, argument = function_name(call), call.this
        more = [key for key, value in call.args.items() if value and key not in ("this", "big_int")]
        if more or isinstance(argument, exp.Order):
            raise _Unsplittable
        if isinstance(argument, exp.Distinct):
            if call is not whole or len(argument.expressions) != 1:
                raise _Unsplittable
            value = argument.expressions[0]
            key = _position(self.keys, internal_sql(value, self._paths))
            return f"{name}(DISTINCT CAST(k{key} AS {self._types([value], 0)[0]}))"
        if isinstance(call, exp.Count):
            return f"coalesce(sum({self._partial(whole)}), 0)"
        if not isinstance(call, exp.Avg):
            return f"{name}({self._partial(whole)})"
        if self._types([whole], 0) != ["DOUBLE"]:
            raise _Unsplittable
        total, count = (self._partial(_called(whole, kind)) for kind in (exp.Sum, exp.Count))
        return f"CAST(sum({total}) AS DOUBLE) / sum({count})"

    def _partial(self, call: Node) -> str:
        return f"p{_position(self.partials, internal_sql(call, self._paths))}"

    def _types(self, expressions: Sequence[Node], grouped: int) -> list[str]:
        columns = ", ".join(internal_sql(each, self._paths) for each in expressions)
        with shared_database().session({TABLE: self._inputs.empty_table()}) as session:
            return [*map(str, session.sql(f"SELECT {columns} FROM {TABLE}{_by_positions(grouped)}").types)]


def _grouping(select: exp.Select) -> list[Node]:
    group = select.args.get("group")
    if select.find(exp.Rollup, exp.Cube, exp.GroupingSets) or (group and group.find(exp.Tuple)):
        raise _Unsplittable
    if group and group.expressions:
        return list(dict.fromkeys(group.expressions))
    plain = [each for each in select.expressions if each.find(exp.Column) and not each.find(exp.AggFunc)]
    distinct = select.args.get("distinct") and not select.find(exp.AggFunc)
    return list(dict.fromkeys(plain)) if group or distinct else []


def _called(whole: Node, kind: type[exp.AggFunc]) -> Node:
    changed: Node = whole.transform(lambda node: kind(this=node.this) if isinstance(node, exp.Avg) else node)
    return changed


def _position(known: list[_T], item: _T) -> int:
    if item not in known:
        known.append(item)
    return known.index(item)


def _by_positions(count: int) -> str:
    return f" GROUP BY {', '.join(map(str, range(1, count + 1)))}" if count else ""
