"""The values of a number, date or boolean for which a comparison holds, found by asking DuckDB.

Copying its rules of coercion (a float32 against a decimal, a date against a string) would be a way to
be wrong. Instead the comparison is evaluated beside each of its constants and at the ends of the type.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from flight_server.operators.duck import TABLE, SqlError, evaluate
from flight_server.schema.kinds import LEAF_TYPES, Kind
from flight_server.schema.ordinals import DOMAINS, Ordinals, ordinals_of, values_of

# The far steps bracket the stretch of values that a coarser constant cannot tell apart.
_STEPS = (0, 1, 2, 1 << 11, 1 << 40)


@dataclass(frozen=True)
class Intervals:
    """Inclusive ranges of ordinals that hold every value for which the comparison is true."""

    kind: Kind
    firsts: Ordinals
    lasts: Ordinals
    exact: bool

    def gaps(self) -> Intervals:
        lowest, highest = DOMAINS[self.kind]
        firsts = np.append(lowest, self.lasts + 1)
        lasts = np.append(self.firsts - 1, highest)
        kept = np.ones(len(firsts), np.bool_)
        if len(self.firsts):
            kept[0], kept[-1] = self.firsts[0] > lowest, self.lasts[-1] < highest
        return Intervals(self.kind, firsts[kept], lasts[kept], self.exact)


@lru_cache(maxsize=256)
def true_intervals(sql: str, constants: tuple[str, ...], kind: Kind, read_as: Kind) -> Intervals | None:
    """`sql` compares c0, a field of `kind` in a column of `read_as`, with `constants`."""
    lowest, highest = DOMAINS[kind]
    try:
        near = _nearest(constants, kind)
        samples = [np.array([lowest, highest])]
        for step in _STEPS:
            samples += [near[near <= highest - step] + step, near[near >= lowest + step] - step]
        ordinals = np.unique(np.concatenate(samples))
        column = values_of(ordinals, kind).cast(LEAF_TYPES[read_as])
        holds = evaluate(f"SELECT coalesce({sql}, false) FROM {TABLE}", pa.table([column], [""]))
    except (SqlError, pa.ArrowInvalid):
        return None
    truth = holds.column(0).to_numpy()
    changes = np.flatnonzero(truth[1:] != truth[:-1])
    rising, falling = changes[truth[changes + 1]], changes[truth[changes]]
    # Where the answer changes between samples that are not neighbours, all between them is included.
    firsts = np.concatenate([ordinals[:1][truth[:1]], ordinals[rising] + 1])
    lasts = np.concatenate([ordinals[falling + 1] - 1, ordinals[-1:][truth[-1:]]])
    return Intervals(kind, firsts, lasts, bool((ordinals[changes] + 1 == ordinals[changes + 1]).all()))


def _nearest(constants: tuple[str, ...], kind: Kind) -> Ordinals:
    """Near each constant that the type can hold. Being a little off costs exactness, not rows."""
    if not constants:
        return np.empty(0, np.int64)
    one_row = pa.table([pa.nulls(1, LEAF_TYPES[kind])], [""])
    sql = f"SELECT try(cast_to_type(v, c0)) FROM {TABLE}, (SELECT unnest([{', '.join(constants)}]) AS v)"
    values = evaluate(sql, one_row).column(0).combine_chunks().drop_null().cast(LEAF_TYPES[kind], safe=False)
    return np.clip(ordinals_of(values, kind), *DOMAINS[kind])
