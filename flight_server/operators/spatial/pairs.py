"""The pairs of rows that stand in a relation: boxes give the candidates, and the relation decides."""

from __future__ import annotations

import numpy as np

from flight_server.operators.spatial.boxes import PAIRS_AT_ONCE, Flags, Pairs, Rows, expanded
from flight_server.operators.spatial.geometries import Geometries
from flight_server.operators.spatial.relations import holds

# If every box met every other, one query of the tree would give this many candidates.
_WORST_CANDIDATES = 1 << 22


def related(relation: str, passing: Geometries, held: Geometries) -> Pairs:
    """Each pair once, for `relation(passing, held)`. What is built for `held` serves the next call too."""
    if relation == "disjoint":
        yield from _disjoint(passing, held)
        return
    for rows, others in _candidates(passing, held):
        kept = holds(relation, passing, rows, held, others)
        yield rows[kept], others[kept]
    if relation == "equals" and held.empty.any():
        rows, others = np.flatnonzero(passing.empty), np.flatnonzero(held.empty)
        for owners, places in expanded(np.zeros_like(rows), np.full_like(rows, len(others))):
            yield rows[owners], others[places]


def matching(relation: str, passing: Geometries, held: Geometries) -> Flags:
    """The rows that are related to any."""
    found = np.zeros(len(passing), np.bool_)
    for rows, _ in related(relation, passing, held):
        found[rows] = True
    return found


def _candidates(passing: Geometries, held: Geometries) -> Pairs:
    if passing.points is not None:
        yield from passing.point_index.inside(held.boxes)
    elif held.points is not None:
        yield from ((rows, others) for others, rows in held.point_index.inside(passing.boxes))
    else:
        step = max(1, _WORST_CANDIDATES // max(1, len(held)))
        for start in range(0, len(passing), step):
            rows, others = held.tree.query(passing.shapes[start : start + step])
            for first in range(0, len(rows), PAIRS_AT_ONCE):
                yield rows[first : first + PAIRS_AT_ONCE] + start, others[first : first + PAIRS_AT_ONCE]


def _disjoint(passing: Geometries, held: Geometries) -> Pairs:
    step = max(1, 4 * PAIRS_AT_ONCE // max(1, len(held)))
    for start in range(0, len(passing), step):
        some = passing.slice(start, step)
        apart = np.outer(some.present, held.present)
        for meeting in related("intersects", some, held):
            apart[meeting] = False
        rows: Rows
        rows, others = np.nonzero(apart)
        yield rows + start, others
