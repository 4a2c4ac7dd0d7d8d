"""Small vectorised helpers between numpy and Arrow's string arrays."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import msgspec
import numpy as np
import numpy.typing as npt
import pyarrow as pa

Positions = npt.NDArray[np.integer[Any]]
Mask = npt.NDArray[np.bool_]

_BLOCK_BYTES = 1 << 16


def offsets_and_bytes(texts: pa.Array) -> tuple[Positions, npt.NDArray[np.uint8]]:
    """Returns where each text begins, and the bytes of just these texts."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(texts) + 1, texts.offset * 4)
    used = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
    return (bounds - bounds[0] if bounds[0] else bounds), used


def first_bytes(texts: pa.Array) -> npt.NDArray[np.uint8]:
    """Returns the first byte of each text. None may be null or empty."""
    if not len(texts):
        return np.empty(0, np.uint8)
    bounds, data = offsets_and_bytes(texts)
    return data.take(bounds[:-1])


def holds_byte(texts: pa.Array, byte: bytes) -> Mask:
    """Returns which texts hold the byte; for a rare one, ten times as fast as Arrow's substring search."""
    found = np.zeros(len(texts), np.bool_)
    if len(texts):
        bounds, data = offsets_and_bytes(texts)
        if _has_byte(data, byte):
            places = np.flatnonzero(data == byte[0])
            found[np.searchsorted(bounds, places, side="right") - 1] = True
    return found


def _has_byte(data: npt.NDArray[np.uint8], byte: bytes) -> bool:
    """Looks a block at a time, which stays in the processor's cache."""
    blocks = range(0, len(data), _BLOCK_BYTES)
    return any(byte in data[start : start + _BLOCK_BYTES].tobytes() for start in blocks)


def offsets_from(lengths: Positions | Mask) -> Positions:
    offsets = np.zeros(len(lengths) + 1, np.int32)
    np.cumsum(lengths, out=offsets[1:])
    return offsets


def joined(pieces: Sequence[msgspec.Raw | bytes]) -> pa.Array:
    """Returns the pieces as a string array, whose UTF-8 is not checked."""
    offsets = offsets_from(np.fromiter(map(len, pieces), np.int32, len(pieces)))
    return pa.Array.from_buffers(
        pa.string(), len(pieces), [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(pieces))]
    )


def as_mask(flags: pa.Array) -> Mask:
    return np.asarray(flags.to_numpy(zero_copy_only=False), np.bool_)


def numbers_of(values: pa.Array) -> npt.NDArray[Any]:
    """Returns signed integers, floats or times as numpy's numbers, with 0 for null. It calls no kernel."""
    kind = f"{'f' if pa.types.is_floating(values.type) else 'i'}{values.type.byte_width}"
    numbers = np.frombuffer(
        values.buffers()[1] or b"", kind, len(values), values.offset * values.type.byte_width
    )
    return np.where(as_mask(values.is_valid()), numbers, 0) if values.null_count else numbers


def magnitude(integers: Positions) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def validity(present: Mask | None) -> pa.Buffer | None:
    """Returns Arrow's validity bitmap for the mask, or None if every value is present."""
    return None if present is None or present.all() else pa.py_buffer(np.packbits(present, bitorder="little"))


def spread(values: pa.Array, places: Positions, size: int) -> pa.Array:
    """Returns an array of `size` with the values at their ascending, distinct places, and nulls between."""
    if len(places) == size:
        return values
    if not len(places):
        return pa.nulls(size, values.type)
    sources = np.zeros(size, np.int32)
    sources[places] = np.arange(len(places), dtype=np.int32)
    present = np.zeros(size, np.bool_)
    present[places] = True
    return values.take(pa.Array.from_buffers(pa.int32(), size, [validity(present), pa.py_buffer(sources)]))


def patched(values: pa.Array, places: Positions, replacements: pa.Array) -> pa.Array:
    """Returns `values` with those at `places` replaced. It takes any type, nested ones too."""
    if not len(places):
        return values
    if len(places) == len(values):
        return replacements
    sources = np.arange(len(values))
    sources[places] = np.arange(len(values), len(values) + len(places))
    return pa.concat_arrays([values, replacements]).take(sources)
