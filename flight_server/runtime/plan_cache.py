"""The plans of recent statements, since a dashboard sends the same ones again and again.

It holds no row and no pin. Each use finds the tables anew, under the caller's rights, and pins them anew.
"""

from __future__ import annotations

import threading
import time
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from flight_server.planner.analyzer import Analysis
from flight_server.planner.lookup import Lookup
from flight_server.planner.results import Result
from flight_server.planner.syntax.parsing import Node, render
from flight_server.spi.table import PinnedScan, Scan, Table
from shardflight.protocol.definitions import Defined
from shardflight.protocol.request import Request

_MOST_PLANS = 128
_MOST_REQUEST_BYTES = 16 << 10
_MOST_PARTITIONS = 1024
# A plan sizes its work by the table as it was, and keeps the table's mapping in memory.
_KEPT_SECONDS = 60.0


@dataclass(frozen=True)
class CachedPlan:
    """A statement's result, with all that it was made from."""

    structures: dict[str, object]  # of each table, by its name
    definitions: dict[str, Defined]
    scans: list[tuple[str, Scan]]
    pinned: list[object]
    result: Result
    made: float  # when its scans were

    def scans_in(self, lookup: Lookup) -> list[tuple[Table[Any], Scan]]:
        return [(lookup.table(name), scan) for name, scan in self.scans]

    def serves(self, reads: Sequence[PinnedScan]) -> bool:
        """Returns whether pinning has given the same types and splits as it did then."""
        return self.pinned == _shapes(reads)


class PlanCache:
    """The most recently used plans of one server."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._plans: OrderedDict[Hashable, CachedPlan] = OrderedDict()

    @staticmethod
    def key(request: Request, parameters: Sequence[Node]) -> Hashable | None:
        """Returns what stands for a request, or None if its plan is not kept."""
        if request.sql is None or request.join is not None or len(request.sql) > _MOST_REQUEST_BYTES:
            return None
        parts = (request.encode(), *map(render, parameters))
        return parts if sum(map(len, parts)) <= _MOST_REQUEST_BYTES else None

    def find(self, key: Hashable, lookup: Lookup) -> CachedPlan | None:
        """Returns the plan of a request, if its tables and the definitions are as they were."""
        with self._lock:
            if (plan := self._plans.get(key)) is None:
                return None
            self._plans.move_to_end(key)
        is_current = all(lookup.structure_of(name) == known for name, known in plan.structures.items())
        return plan if is_current and plan.definitions == lookup.recent_definitions else None

    def keep(
        self, key: Hashable, lookup: Lookup, analysis: Analysis, reads: Sequence[PinnedScan], result: Result
    ) -> None:
        """Keeps a plan that gathers, and that would be the same at another time or over other rows."""
        structures = {name: lookup.structure_of(name) for name in lookup.asked}
        gathers = result.rows is None and [partition for _, partition in result.endpoints] == [None]
        if (
            not (gathers and analysis.is_lasting and all(scan.is_lasting for _, scan in analysis.scans))
            or any(each is None for each in structures.values())
            or sum(len(read.partitions) for read in reads) > _MOST_PARTITIONS
        ):
            return
        names = {id(lookup.table(name)): name for name in structures}
        scans = [(names[id(table)], scan) for table, scan in analysis.scans]
        with self._lock:
            earlier = self._plans.get(key)
            made = earlier.made if earlier and earlier.scans == scans else time.monotonic()
            self._plans[key] = CachedPlan(
                structures, lookup.recent_definitions, scans, _shapes(reads), result, made
            )
            if len(self._plans) > _MOST_PLANS:
                self._plans.popitem(last=False)

    def sweep(self) -> None:
        oldest = time.monotonic() - _KEPT_SECONDS
        with self._lock:
            for key in [key for key, plan in self._plans.items() if plan.made < oldest]:
                del self._plans[key]


def _shapes(reads: Sequence[PinnedScan]) -> list[object]:
    """Returns all of the pinned scans but their numbers of rows. A scan equals only itself."""
    return [(read.scan, [replace(each, rows=None) for each in read.partitions]) for read in reads]
