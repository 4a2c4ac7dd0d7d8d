"""A spatial join of two pinned scans, as one scan that the planner can sort, limit and aggregate."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import pyarrow as pa
from msgspec.structs import replace

from flight_server.operators.spatial.joined_rows import Output
from flight_server.operators.spatial.predicates import KEY
from flight_server.operators.steps import Filter, Keep
from flight_server.planner.results import gathered
from flight_server.planner.sources import InlineTable, SpatialJoin
from flight_server.spi.splits import Partition
from flight_server.spi.table import FirstRows, PinnedScan, Scan, SpatialScan, is_sortable
from flight_server.spi.tasks import Fragment, Task


@dataclass(frozen=True)
class SpatialJoinPlan:
    """A join by `relation(left field, right field)`. A right side that is a table has its geometry as KEY."""

    left: PinnedScan
    left_field: str
    relation: str
    right: PinnedScan | pa.Table
    right_field: str
    keeps_unmatched: bool = False

    def pinned(self, outputs: Iterable[Output], residue: Filter | None = None) -> PinnedScan:
        """Returns the pairs as a scan. `residue` calls the columns by the names of `outputs`."""
        scan = _JoinedScan(self, {each.name: each for each in outputs}, residue)
        return PinnedScan(scan, self.left.partitions)

    def description(self) -> str:
        left = self.left.scan.name
        if not isinstance(self.right, PinnedScan):
            return f"The table is sent to each shard of {left!r}, whose BKD index finds the candidates."
        return (
            f"Each shard of {left!r} is joined with {self.right.scan.name!r} through "
            "the BKD index: with all of it at once if it has at most --join-rows, or else block by block."
        )


class _JoinedScan(Scan):
    """The pairs of a join, split as its left side is. A name that is no output is the left side's own."""

    def __init__(self, plan: SpatialJoinPlan, outputs: Mapping[str, Output], residue: Filter | None) -> None:
        self._plan = plan
        self._outputs = outputs
        self._residue = residue
        self._left = spatial_side(plan.left)
        self.name, self.namespace, self.outputs = self._left.name, self._left.namespace, [*outputs]

    def schema(self, names: Iterable[str]) -> pa.Schema:
        return pa.schema([self._field(self._output(name)) for name in names])

    def can_sort_by(self, name: str) -> bool:
        output = self._output(name)
        side = self._plan.right if output.is_right else self._plan.left
        if isinstance(side, PinnedScan):
            return side.scan.can_sort_by(output.column)
        return is_sortable(self._field(output))

    def tie_breakers(self, partitions: Sequence[Partition]) -> list[str]:
        return self._left.tie_breakers(partitions)

    def fragment(self, group: int, names: Sequence[str], hint: FirstRows | None = None) -> Fragment:
        plan, residue = self._plan, self._residue
        outputs = tuple(map(self._output, dict.fromkeys([*names, *(residue.columns if residue else ())])))
        own, others = (
            list(dict.fromkeys(each.column for each in outputs if each.is_right == is_right))
            for is_right in (False, True)
        )
        schema = _keyed_schema(self._left, own, plan.left_field)
        left = Task.of(schema, self._left.keyed(group, own, plan.left_field))
        join = SpatialJoin(plan.relation, outputs, left, self._right(others), plan.keeps_unmatched)
        if isinstance(plan.right, PinnedScan):
            join = replace(join, fewest_right_rows=spatial_side(plan.right).fewest_rows)
        return Fragment(join, (residue, Keep(tuple(names))) if residue else ())

    def _right(self, names: Sequence[str]) -> Task:
        right, field = self._plan.right, self._plan.right_field
        if not isinstance(right, PinnedScan):
            table = right.select([*names, KEY])
            return Task.of(table.schema, Fragment(InlineTable.of(table)))
        scan = spatial_side(right)
        return gathered(right, _keyed_schema(scan, names, field), lambda n: scan.keyed(n, names, field))

    def _output(self, name: str) -> Output:
        return self._outputs.get(name) or Output(name, False, name)

    def _field(self, output: Output) -> pa.Field:
        side = self._plan.right if output.is_right else self._plan.left
        schema = side.scan.schema([output.column]) if isinstance(side, PinnedScan) else side.schema
        return schema.field(output.column).with_name(output.name)


def spatial_side(side: PinnedScan) -> SpatialScan:
    assert isinstance(side.scan, SpatialScan), "its namespace has promised a spatial index"
    return side.scan


def _keyed_schema(scan: Scan, names: Sequence[str], field: str) -> pa.Schema:
    return scan.schema(names).append(scan.schema([field]).field(0).with_name(KEY))
