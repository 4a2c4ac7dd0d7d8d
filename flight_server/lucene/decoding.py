"""The kernel's buffers as Arrow arrays, with no copy where Lucene's encoding is already Arrow's."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pyarrow as pa

from flight_server.core.buffers import Positions
from flight_server.core.geometry import points_from_coordinates
from flight_server.index.kinds import LEAF_TYPES, TEXTS, Kind
from flight_server.index.mapping import Field

_EMPTY = pa.allocate_buffer(0)


@dataclass
class RawColumn:
    """One column's buffers, as `Values.java` lays them out."""

    row_ends: pa.Buffer
    fixed: pa.Buffer
    variable: pa.Buffer

    @property
    def offsets(self) -> Positions | None:
        """Where each row's values begin, or None if every row has one."""
        return np.frombuffer(self.row_ends, np.int32) if self.row_ends.size else None

    def texts(self) -> pa.Array:
        return pa.Array.from_buffers(pa.string(), self.fixed.size // 4 - 1, [None, self.fixed, self.variable])

    def numbers(self) -> Positions:
        return np.frombuffer(self.fixed, np.int64)

    def decoded(self, field: Field) -> pa.Array:
        if field.kind in TEXTS:
            return self.texts()
        if field.kind is Kind.VECTOR:
            floats = pa.Array.from_buffers(pa.float32(), self.variable.size // 4, [None, self.variable])
            return pa.FixedSizeListArray.from_arrays(floats, field.dimension)
        return _decode_numbers(field, self.numbers())


def padded_size(sizes: Sequence[int]) -> int:
    return sum([(size + 7) & ~7 for size in sizes])


class RawColumns:
    """A batch's columns in one buffer, cut out when they are asked for. `sizes` has three for each."""

    def __init__(self, buffer: pa.Buffer, sizes: list[int]) -> None:
        self._buffer = buffer
        self._sizes = sizes
        self._starts = [0, *accumulate([(size + 7) & ~7 for size in sizes])]
        self.fixed_sizes = sizes[1::3]

    def __len__(self) -> int:
        return len(self.fixed_sizes)

    def at(self, number: int) -> RawColumn:
        return RawColumn(self._part(3 * number), self._part(3 * number + 1), self._part(3 * number + 2))

    def _part(self, place: int) -> pa.Buffer:
        return self._buffer.slice(self._starts[place], size) if (size := self._sizes[place]) else _EMPTY


def _decode_numbers(field: Field, numbers: Positions) -> pa.Array:
    match field.mapped_type:
        case "unsigned_long" if field.is_shifted:
            return pa.array(numbers.view(np.uint64) ^ np.uint64(1 << 63))
        case "double":
            return pa.array(_unsorted_bits(numbers).view(np.float64))
        case "float":
            return pa.array(_unsorted_bits(numbers.astype(np.int32)).view(np.float32))
        case "half_float":
            return pa.array(_unsorted_bits(numbers.astype(np.int16)).view(np.float16).astype(np.float32))
        case "scaled_float":
            return pa.array(numbers / field.scaling_factor)
        case "boolean":
            bits = pa.py_buffer(np.packbits(numbers != 0, bitorder="little"))
            return pa.Array.from_buffers(pa.bool_(), len(numbers), [None, bits])
        case "geo_point":
            longitudes = numbers.astype(np.int32).astype(np.float64) * (360 / 2**32)
            latitudes = (numbers >> 32).astype(np.float64) * (180 / 2**32)
            return points_from_coordinates(longitudes, latitudes, None)
    arrow_type = LEAF_TYPES[field.kind]
    if arrow_type.bit_width < 64:
        numbers = numbers.astype(f"int{arrow_type.bit_width}")
    return pa.Array.from_buffers(arrow_type, len(numbers), [None, pa.py_buffer(numbers)])


def _unsorted_bits(sortable: Positions) -> Positions:
    """Lucene flips a negative float's lower bits, so that its integers sort as the floats do."""
    if sortable.min(initial=0) >= 0:
        return sortable
    return sortable ^ ((sortable >> (sortable.itemsize * 8 - 1)) & np.iinfo(sortable.dtype).max)
