"""Splits aggregates and distinct values into what the splits and the coordinator each do."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa
from sqlglot import exp

from flight_server.operators.addresses import ADDRESS_KEY
from flight_server.operators.combination import Combination, Combined, Function
from flight_server.operators.duck import TABLE
from flight_server.planner.select.combinations import as_combination
from flight_server.planner.select.tables import schema_of, sql_types
from flight_server.planner.semantics.addresses import is_address
from flight_server.planner.semantics.calls import operands_of
from flight_server.planner.semantics.queries import rewritten, rewritten_query
from flight_server.planner.semantics.references import internal_sql
from flight_server.planner.semantics.scopes import Relation
from flight_server.planner.semantics.value_types import Family, type_of
from flight_server.planner.syntax.parsing import Node, function_name, render

# Each with what its count is reduced by, and whether it is the root of a variance.
_SPREADS: dict[type[Node], tuple[int, bool]] = {
    exp.Variance: (1, False),
    exp.VariancePop: (0, False),
    exp.Stddev: (1, True),
    exp.StddevSamp: (1, True),
    exp.StddevPop: (0, True),
}
_PICKS = (exp.ArgMin, exp.ArgMax)
_SIMPLE: dict[type[Node], Function] = {exp.Count: "count", exp.Sum: "sum", exp.Min: "min", exp.Max: "max"}
_SPLITTABLE: tuple[type[Node], ...] = (*_SIMPLE, exp.Avg, *_PICKS, *_SPREADS)
_QUANTILES = ("median", "quantile", "quantile_cont", "quantile_disc")


class Unsplittable(Exception):
    pass


class _Combiner(NamedTuple):
    """What combines an aggregate's partials. The SQL has the keys' types as fields to format."""

    sql: str
    plain: Combined | None = None


def sql_types_of(
    expressions: Sequence[Node], grouped: int, paths: Sequence[str], inputs: pa.Schema
) -> list[str]:
    columns = ", ".join(internal_sql(each, paths) for each in expressions)
    return [*sql_types(f"SELECT {columns} FROM {TABLE}{_by_positions(grouped)}", {TABLE: inputs})]


class PartialAggregation:
    """Two stages: splits give keys k0... and partials p0..., which become g0... and f0...."""

    def __init__(self, select: exp.Select, paths: Sequence[str]) -> None:
        self._paths = paths
        self._grouped = _grouping(select)
        self.keys = [*self._grouped]
        self.partials: list[Node] = []
        self.lists: set[str] = set()  # the partials that hold every value, as a quantile needs
        self._calls: list[Node] = []
        self._windows: list[str] = []  # what the partials get as s0... before they are combined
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
            raise Unsplittable
        self._combiners = [*map(self._combiner, self._calls)]

    def also_count(self) -> None:
        position_in(self.partials, exp.Count(this=exp.Star()))

    def rewritten_parts(self, read: Relation) -> tuple[list[Node], list[Node]]:
        """Returns the keys and the partials, as DuckDB must have them."""
        keys, partials = ([rewritten(each, read) for each in part] for part in (self.keys, self.partials))
        return keys, partials

    def partial_sql(self, keys: Sequence[Node], partials: Sequence[Node]) -> str:
        columns = [
            f"{internal_sql(each, self._paths)} AS {letter}{i}"
            for letter, values in (("k", keys), ("p", partials))
            for i, each in enumerate(values)
        ]
        return f"SELECT {', '.join(columns)} FROM {TABLE}{_by_positions(len(self.keys))}"

    def final_stage(
        self, read: Relation, keys: Sequence[Node], inputs: pa.Schema, partials: pa.Schema
    ) -> tuple[str, Combination | None]:
        """Returns the SQL over the partials, and what gives the same if they are a Grouping's."""
        calls = [rewritten(each, read) for each in self._calls]
        # Arrow has no HUGEINT, and a sum of counts is one, so each value is given its own type back.
        found = sql_types_of([*keys, *calls], len(self.keys), self._paths, inputs)
        key_types, call_types = found[: len(self.keys)], found[len(self.keys) :]
        for call, type_ in zip(self._calls, call_types, strict=True):
            if (
                isinstance(called := _bare(call), exp.Avg)
                and type_ != "DOUBLE"
                and not isinstance(called.this, exp.Distinct)
            ):
                raise Unsplittable
        types = [*key_types[: len(self._grouped)], *call_types]
        combined = [
            _for_types(combiner.sql.format(*key_types), _bare(call), read)
            for combiner, call in zip(self._combiners, self._calls, strict=True)
        ]
        values = [*(f"k{i}" for i in range(len(self._grouped))), *combined]
        names = [*(f"g{i}" for i in range(len(self._grouped))), *(f"f{i}" for i in range(len(self._calls)))]
        columns = ", ".join(f"CAST({v} AS {t}) AS {n}" for v, t, n in zip(values, types, names, strict=True))
        inner = f"SELECT {columns} FROM {self._source()}{_by_positions(len(self._grouped))}"
        outer: Node = self._outer.copy()
        outer.set("from_", exp.From(this=exp.to_table("combined")))
        outer.set("where", self._having and exp.Where(this=self._having))
        value_types = map(type_of, [*keys[: len(self._grouped)], *calls])
        outer, _ = rewritten_query(outer, {"combined": Relation.of(zip(names, value_types, strict=True))})
        orders = outer.args["order"].expressions if self._orders else []
        having = outer.args["where"].this if self._having else exp.true()
        # An aggregate that is not among the splittable ones would see groups in place of rows.
        parts = [*outer.expressions, *(each.this for each in orders), having]
        scalar = " AND ".join(f"({render(part)}) IS NULL" for part in parts)
        schema_of(f"SELECT 1 FROM ({inner}) WHERE {scalar}", {TABLE: partials})
        # DuckDB interpolates a FLOAT's quantile in single precision.
        is_narrow = self.lists and "FLOAT" in call_types
        combination = (
            None if is_narrow else as_combination(outer, names, [it.plain for it in self._combiners])
        )
        return f"WITH combined AS ({inner}) {render(outer)}", combination

    def _source(self) -> str:
        """Returns the partials as the SQL that combines them needs them."""
        shifts = "".join(f", {sql} AS s{i}" for i, sql in enumerate(self._windows))
        source = f"(SELECT *{shifts} FROM {TABLE})" if shifts else TABLE
        if not self.lists:
            return source
        # Unnests run side by side, so each value of a list has a row, and any other partial is in the first.
        values = [
            *(f"p{i}" for i in range(len(self.partials))),
            *(f"s{i}" for i in range(len(self._windows))),
        ]
        columns = [f"k{i}" for i in range(len(self.keys))]
        columns += [f"unnest({name if name in self.lists else f'[{name}]'}) AS {name}" for name in values]
        return f"(SELECT {', '.join(columns)}, unnest([1]) FROM {source})"

    def _lifted(self, node: Node) -> Node:
        if node in self._grouped:
            return exp.column(f"g{self._grouped.index(node)}")
        if isinstance(_bare(node), _SPLITTABLE) or is_quantile(node):
            return exp.column(f"f{position_in(self._calls, node.copy())}")
        if isinstance(node, exp.Column):
            raise Unsplittable
        return node

    def _combiner(self, whole: Node) -> _Combiner:
        if is_quantile(whole):
            return self._quantile(whole)
        call = _bare(whole)
        name, argument = function_name(call), call.this
        more = [key for key, value in call.args.items() if value and key not in ("this", "big_int")]
        if more != ["expression"] * isinstance(call, _PICKS) or call.find(exp.Order):
            raise Unsplittable
        if isinstance(call, _PICKS) or type(call) in _SPREADS:
            if isinstance(argument, exp.Distinct):
                raise Unsplittable
            return _Combiner(self._pick(whole)) if isinstance(call, _PICKS) else self._spread(whole)
        if isinstance(argument, exp.Distinct):
            if call is not whole or len(argument.expressions) != 1:
                raise Unsplittable
            key = position_in(self.keys, argument.expressions[0].unnest())
            plain = Combined("distinct", (f"k{key}",)) if isinstance(call, exp.Count) else None
            return _Combiner(f"{name}(DISTINCT CAST(k{key} AS {{{key}}}))", plain)
        if not isinstance(call, exp.Avg):
            own = self._partial(whole)
            sql = f"coalesce(sum({own}), 0)" if isinstance(call, exp.Count) else f"{name}({own})"
            return _Combiner(sql, Combined(_SIMPLE[type(call)], (own,)))
        total, count = (self._partial(_called(whole, kind)) for kind in (exp.Sum, exp.Count))
        return _Combiner(f"CAST(sum({total}) AS DOUBLE) / sum({count})", Combined("avg", (total, count)))

    def _quantile(self, call: Node) -> _Combiner:
        """Takes a quantile of the values that the splits have listed for each group."""
        name, (subject, *ranks) = function_name(call), operands_of(call)
        self.lists.add(values := self._partial(exp.Anonymous(this="list", expressions=[subject.copy()])))
        rank = (
            0.5 if name == "median" else float(ranks[0].name) if isinstance(ranks[0], exp.Literal) else None
        )
        is_plain = rank is not None and name in ("median", "quantile_cont")
        sql = f"{name}({', '.join([values, *map(render, ranks)])})"
        return _Combiner(sql, Combined("quantile", (values,), rank or 0) if is_plain else None)

    def _pick(self, whole: Node) -> str:
        """Combines arg_min or arg_max, which passes over the rows where either operand is null."""
        call = _bare(whole)
        has_value: Node = exp.not_(exp.Is(this=exp.paren(call.this), expression=exp.Null()))
        if call is not whole:
            has_value = exp.and_(whole.expression.this, has_value)
        rank = (exp.Min if isinstance(call, exp.ArgMin) else exp.Max)(this=call.expression.copy())
        best = exp.Filter(this=rank, expression=exp.Where(this=has_value))
        return f"{function_name(call)}({self._partial(whole)}, {self._partial(best)})"

    def _spread(self, whole: Node) -> _Combiner:
        """Combines a variance from each piece's count, mean and variance.

        Sums of squares would cancel where values lie far from zero. So the means are taken as distances from
        that of the group's largest piece, and equal values give exactly zero.
        """
        call = _bare(whole)

        def partial(name: str) -> str:
            made: Node = exp.Anonymous(this=name, expressions=[exp.cast(call.this.copy(), "DOUBLE")])
            if call is not whole:
                made = exp.Filter(this=made, expression=whole.expression.copy())
            return self._partial(made)

        count, variance = partial("count"), partial("var_pop")
        place = partial("favg"), partial("min"), partial("max")
        mean = "least(greatest({}, {}), {})".format(*place)
        keys = ", ".join(f"k{i}" for i in range(len(self._grouped)))
        self._windows.append(f"{mean} - arg_max({mean}, {count}) OVER ({keys and 'PARTITION BY'} {keys})")
        shift, total = f"s{len(self._windows) - 1}", f"sum({count})"
        between = (
            f"sum({count} * {shift} * {shift}) - sum({count} * {shift}) / {total} * sum({count} * {shift})"
        )
        lost, is_root = _SPREADS[type(call)]
        value = f"(sum({count} * {variance}) + greatest({between}, 0)) / ({total} - {lost})"
        value = f"CASE WHEN {total} > 1 THEN {value} WHEN {total} > {lost} THEN 0 END"
        plain = Combined("deviation" if is_root else "variance", (count, variance, *place), lost)
        return _Combiner(f"sqrt({value})" if is_root else value, plain)

    def _partial(self, call: Node) -> str:
        return f"p{position_in(self.partials, call)}"


def _for_types(combination: str, call: Node, read: Relation) -> str:
    """Returns the SQL that combines an aggregate's partials, as the types of its operands need it."""
    if not isinstance(call, _PICKS):
        return _of_addresses(combination) if is_address(rewritten(call, read)) else combination
    value, rank = (rewritten(each, read) for each in (call.this, call.expression))
    # IS NULL means more for a list or a member of JSON than it does to the aggregate.
    if type_of(value).is_list or Family.JSON_MEMBER in (type_of(value).family, type_of(rank).family):
        raise Unsplittable
    start, _, best = combination.removesuffix(")").rpartition(" ")
    return f"{start} {ADDRESS_KEY}({best}))" if is_address(rank) else combination


def _of_addresses(extreme: str) -> str:
    """Returns the SQL of a min or max as one in the order of addresses."""
    name, _, argument = extreme.removesuffix(")").partition("(")
    argument = argument.removeprefix("DISTINCT ")
    return f"arg_{name}({argument}, {ADDRESS_KEY}({argument}))"


def is_quantile(node: Node) -> bool:
    """Returns whether it takes quantiles of a column, at ranks that are written as numbers."""
    if (name := function_name(node)) not in _QUANTILES or len(operands_of(node)) != 1 + (name != "median"):
        return False
    subject, *ranks = operands_of(node)
    numbers = [
        each for rank in ranks for each in (rank.expressions if isinstance(rank, exp.Array) else [rank])
    ]
    return isinstance(subject, exp.Column) and all(type(it) is exp.Literal and it.is_number for it in numbers)


def _bare(call: Node) -> Node:
    """Returns an aggregate without its FILTER."""
    bare: Node = call.this if isinstance(call, exp.Filter) else call
    return bare


def _grouping(select: exp.Select) -> list[Node]:
    group = select.args.get("group")
    if select.find(exp.Rollup, exp.Cube, exp.GroupingSets) or (group and group.find(exp.Tuple)):
        raise Unsplittable
    if group and group.expressions:
        return list(dict.fromkeys(group.expressions))
    plain = [each for each in select.expressions if each.find(exp.Column) and not each.find(exp.AggFunc)]
    distinct = select.args.get("distinct") and not select.find(exp.AggFunc)
    return list(dict.fromkeys(plain)) if group or distinct else []


def _called(whole: Node, kind: type[exp.AggFunc]) -> Node:
    changed: Node = whole.transform(lambda node: kind(this=node.this) if isinstance(node, exp.Avg) else node)
    return changed


def position_in(known: list[Node], item: Node) -> int:
    """Returns an item's place in the list, and adds it if no item has its text."""
    texts, text = [*map(render, known)], render(item)
    if text not in texts:
        known.append(item)
    return [*texts, text].index(text)


def _by_positions(count: int) -> str:
    return f" GROUP BY {', '.join(map(str, range(1, count + 1)))}" if count else ""
