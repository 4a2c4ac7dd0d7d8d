"""Where the quotes and separators of some CSV are, with one bit for each byte."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from flight_server.schema.buffers import Mask
from flight_server.sources.external.contents import Bytes

_Bits = npt.NDArray[np.uint64]

_ONE, _LAST = np.uint64(1), np.uint64(63)


class Marks:
    """The text begins with a row."""

    def __init__(self, text: Bytes, delimiter: str) -> None:
        self._data = np.frombuffer(text, np.uint8)
        self._flags: Mask = np.zeros(-(-len(self._data) // 64) * 64, np.bool_)
        self._quotes = self._of('"')
        self._edges = self._quotes | self._of(delimiter) | self._of("\n") | self._of("\r")

    def quoted(self) -> _Bits | None:
        """The bytes inside quotes. None unless every quote opens a cell, closes one or is doubled."""
        inside = self._quotes.copy()
        for shift in (1, 2, 4, 8, 16, 32):
            inside ^= inside << np.uint64(shift)
        odd_words = inside >> _LAST
        inside ^= -(np.bitwise_xor.accumulate(odd_words) ^ odd_words)
        before_edge = _earlier(self._edges)
        last = len(self._data) - 1
        before_edge[last // 64] |= _ONE << np.uint64(last % 64)
        strays = self._quotes & ((inside & ~_later(self._edges, _ONE)) | ~(inside | before_edge))
        return None if strays.any() else inside

    def has_leading_zero(self) -> bool:
        """Whether any cell may be such as 007 or 0x10."""
        starts = _later(self._edges, _ONE)
        if (starts & self._of(" ")).any():  # the zero may come after any number of these
            return True
        return bool((starts & self._of("0") & ~_earlier(self._edges | self._of("."))).any())

    def _of(self, mark: str) -> _Bits:
        np.equal(self._data, ord(mark), out=self._flags[: len(self._data)])
        return np.packbits(self._flags, bitorder="little").view("<u8")


def is_set(bits: _Bits, at: int) -> bool:
    return bool(int(bits[at // 64]) >> at % 64 & 1)


def _later(bits: _Bits, first: np.uint64) -> _Bits:
    moved = bits << _ONE
    moved[1:] |= bits[:-1] >> _LAST
    moved[0] |= first
    return moved


def _earlier(bits: _Bits) -> _Bits:
    moved = bits >> _ONE
    moved[:-1] |= bits[1:] << _LAST
    return moved
