"""The values of a number, date or boolean for which a comparison holds, found by asking DuckDB.

Copying its rules of coercion (a float32 against a decimal, a date against a string) would be a way to
be wrong. Instead the comparison is evaluated beside each of its constants and at the ends of the type.
Values are handled as ordinals: integers that keep their order and leave no gaps.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa

from flight_server.operators.duck import TABLE, SqlError, evaluate
from flight_server.schema.kinds import FLOATS, LEAF_TYPES, Kind

_Ordinals = npt.NDArray[np.int64]

# The far steps bracket the stretch of values that a coarser constant cannot tell apart.
_STEPS = (0, 1, 2, 1 << 11, 1 << 40)
_UNSIGNED_SHIFT = np.int64(-(2**63))
DOMAINS = {
    Kind.BOOL: (0, 1),
    Kind.INT8: (-(2**7), 2**7 - 1),
    Kind.INT16: (-(2**15), 2**15 - 1),
    Kind.INT32: (-(2**31), 2**31 - 1),
    Kind.INT64: (-(2**63), 2**63 - 1),
    Kind.UINT64: (-(2**63), 2**63 - 1),
    Kind.FLOAT32: (-0x7F7FFFFF - 1, 0x7F7FFFFF),
    Kind.FLOAT64: (-0x7FEFFFFFFFFFFFFF - 1, 0x7FEFFFFFFFFFFFFF),
    # As far as DuckDB's microseconds reach.
    Kind.DATE: (-(2**53), 2**53),
    Kind.DATE_NANOS: (0, 2**63 - 2),
}


@dataclass(frozen=True)
class Intervals:
    """Inclusive ranges of ordinals that hold every value for which the comparison is true."""

    kind: Kind
    firsts: _Ordinals
    lasts: _Ordinals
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


def values_of(ordinals: _Ordinals, kind: Kind) -> pa.Array:
    if kind in FLOATS:
        bits: Any = ordinals.astype(np.int32 if kind is Kind.FLOAT32 else np.int64)
        return pa.array(_flipped(bits)).view(LEAF_TYPES[kind])
    if kind is Kind.UINT64:
        return pa.array(ordinals ^ _UNSIGNED_SHIFT).view(pa.uint64())
    return pa.array(ordinals).cast(LEAF_TYPES[kind])


def _nearest(constants: tuple[str, ...], kind: Kind) -> _Ordinals:
    """Near each constant that the type can hold. Being a little off costs exactness, not rows."""
    if not constants:
        return np.empty(0, np.int64)
    one_row = pa.table([pa.nulls(1, LEAF_TYPES[kind])], [""])
    sql = f"SELECT try(cast_to_type(v, c0)) FROM {TABLE}, (SELECT unnest([{', '.join(constants)}]) AS v)"
    values = evaluate(sql, one_row).column(0).combine_chunks().drop_null().cast(LEAF_TYPES[kind], safe=False)
    if kind in FLOATS:
        ordinals = _flipped(values.view(pa.int32() if kind is Kind.FLOAT32 else pa.int64()).to_numpy())
    elif kind is Kind.UINT64:
        ordinals = values.view(pa.int64()).to_numpy() ^ _UNSIGNED_SHIFT
    else:
        ordinals = values.cast(pa.int64()).to_numpy()
    return np.clip(ordinals.astype(np.int64), *DOMAINS[kind])


def _flipped(bits: npt.NDArray[Any]) -> npt.NDArray[Any]:
    """Between a float's bits and its ordinal, either way."""
    return np.where(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)
