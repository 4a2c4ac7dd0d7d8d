"""Recognises the statements whose partial aggregates need no SQL at the coordinator."""

from __future__ import annotations

from collections.abc import Sequence

from sqlglot import exp

from flight_server.operators.combination import Combination, Combined
from flight_server.planner.select.tables import given_parts, plain_count
from flight_server.planner.syntax.parsing import Node

_CLAUSES = {"expressions", "from_", "order", "limit", "offset", "distinct"}


def as_combination(
    outer: Node, names: Sequence[str], values: Sequence[Combined | None]
) -> Combination | None:
    """Returns the combination of a SELECT that only picks, sorts and limits groups.

    `names` are the columns that it selects from: the keys, and then `values`.
    """
    keys, clauses = len(names) - len(values), given_parts(outer)
    orders = outer.args["order"].expressions if "order" in clauses else []
    picked = [*(each.unalias() for each in outer.expressions), *(each.this for each in orders)]
    limit, offset = plain_count(outer, "limit"), plain_count(outer, "offset")
    if (
        None in values
        or not clauses <= _CLAUSES
        or not all(isinstance(each, exp.Column) and each.name in names for each in picked)
        or any(given_parts(each) - {"this", "desc"} for each in orders)
        or ("limit" in clauses and limit is None)
        or ("offset" in clauses and offset is None)
    ):
        return None
    positions = [names.index(each.name) for each in picked]
    outputs, order = positions[: len(outer.expressions)], positions[len(outer.expressions) :]
    if "distinct" in clauses and not set(outputs).issuperset(range(keys)):
        return None
    descends = [bool(each.args.get("desc")) for each in orders]
    return Combination(
        keys, (*filter(None, values),), (*outputs,), (*zip(order, descends, strict=True),), limit, offset or 0
    )
