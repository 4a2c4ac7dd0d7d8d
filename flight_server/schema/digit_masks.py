"""Groups texts that differ only in their digits.

A column of dates or points has a handful of such masks. Each is studied once, in Python, and tells where the
numbers lie in every text that has it.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_ZERO = np.uint8(ord("0"))


class MaskedTexts(NamedTuple):
    data: NDArray[np.uint8]
    offsets: NDArray[np.int64]  # into `data`, one more than there are texts
    masks: list[bytes]  # the distinct texts once every digit is "1"; a null counts as empty
    mask_of_row: NDArray[np.int32]


def mask_digits(texts: pa.Array) -> MaskedTexts:
    """`texts` is a string array, large or not, with at least one row."""
    if texts.null_count:
        texts = texts.fill_null("")
    _, offset_buffer, data_buffer = texts.buffers()
    offset_type = np.int64 if pa.types.is_large_string(texts.type) else np.int32
    offsets = np.frombuffer(offset_buffer, offset_type, len(texts) + 1 + texts.offset)[texts.offset :]
    data = np.frombuffer(data_buffer or b"", np.uint8)[offsets[0] : offsets[-1]]
    offsets = np.subtract(offsets, offsets[0], dtype=np.int64)

    # In place and branch-free: several times faster than a lookup table.
    masked = data - _ZERO
    is_digit = (masked < 10).view(np.uint8)
    masked -= 1
    masked *= is_digit
    np.subtract(data, masked, out=masked)

    width = int(offsets[1])
    if (np.diff(offsets) == width).all() and np.array_equal(masked[width:], masked[: len(masked) - width]):
        return MaskedTexts(data, offsets, [masked[:width].tobytes()], np.zeros(len(texts), np.int32))
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(masked)]
    encoded = pc.dictionary_encode(pa.Array.from_buffers(pa.large_binary(), len(texts), buffers))
    return MaskedTexts(data, offsets, encoded.dictionary.to_pylist(), encoded.indices.to_numpy())
