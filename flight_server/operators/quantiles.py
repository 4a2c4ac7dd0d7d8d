"""Exact quantiles of groups whose values have come in lists, as DuckDB's quantile_cont gives them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.core.buffers import Mask, Positions, as_mask, magnitude, numbers_of, offsets_from

# With more lists than this, their values are sorted together, and not one group at a time.
_FEW_LISTS = 4096


class SortedGroups:
    """The numbers of some lists, by group and then by size. `groups` has each list's, of `count` in all."""

    def __init__(self, chunks: Sequence[pa.Array], groups: Positions, count: int) -> None:
        pieces, lengths = zip(*map(_flattened, chunks), strict=True)
        sizes = np.concatenate(lengths)
        self._starts = offsets_from(np.bincount(groups, sizes, count).astype(np.int32))
        # Narrow numbers sort in half the time.
        is_narrow = pieces[0].dtype.kind == "i" and max(map(magnitude, pieces)) < 2**31
        kind = np.int32 if is_narrow else pieces[0].dtype
        if len(sizes) > _FEW_LISTS:
            numbers, owners = np.concatenate(pieces, dtype=kind), groups.astype(np.min_scalar_type(count))
            by_size = np.argsort(numbers)
            self.numbers = numbers[by_size[np.argsort(np.repeat(owners, sizes)[by_size], kind="stable")]]
            return
        lists = [
            it for each, own in zip(pieces, lengths, strict=True) for it in np.split(each, own.cumsum())[:-1]
        ]
        self.numbers = np.concatenate([lists[row] for row in np.argsort(groups)], dtype=kind)
        for group in np.split(self.numbers, self._starts[1:-1]):
            group.sort()

    def quantiles(self, rank: float) -> tuple[npt.NDArray[np.float64], Mask]:
        """Returns each group's quantile, and which groups have one."""
        sizes = np.diff(self._starts)
        if not len(self.numbers):
            return np.zeros(len(sizes)), sizes > 0
        place = np.maximum(sizes - 1, 0) * rank
        below, above = (
            self.numbers.take(self._starts[:-1] + whole(place).astype(np.int64), mode="clip").astype(
                np.float64
            )
            for whole in (np.floor, np.ceil)
        )
        share = place - np.floor(place)
        return np.where(share == 0, below, below * (1 - share) + above * share), sizes > 0


def _flattened(lists: pa.Array) -> tuple[npt.NDArray[Any], Positions]:
    """Returns the numbers of the lists, and how many each has. Nulls do not count."""
    values, lengths = lists.flatten(), numbers_of(pc.list_value_length(lists))
    if not values.null_count:
        return numbers_of(values), lengths
    present_before = offsets_from(as_mask(values.is_valid()))
    return numbers_of(values.drop_null()), np.diff(present_before[offsets_from(lengths)])
