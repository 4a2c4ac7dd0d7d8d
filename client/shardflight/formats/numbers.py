"""Numbers as spreadsheets and people spell them."""

from __future__ import annotations

from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardflight.protocol.collection import DecimalMark

# Up to here, a double holds every integer.
EXACT_DOUBLES = 2**53

_SPACERS = " \u00a0\u202f\u2009'\u2019"


def _pattern(mark: str, group: str) -> str:
    # A zero or a plus in front marks a code or a telephone number, whose spelling matters.
    grouped = rf"[1-9]\d{{0,2}}(?:[{group}{_SPACERS}]\d{{3}})+|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}}"
    plain = rf"[-\x{{2212}}]?(?:(?:0|[1-9]\d*|{grouped})(?:[{mark}]\d+)?|[{mark}]\d+)"
    return rf"^(?:{plain}|\+(?:0|[1-9]\d{{0,5}})(?:[{mark}]\d+)?)(?:[eE][-+]?\d{{1,3}})?$"


PATTERNS: dict[DecimalMark, str] = {"point": _pattern(".", ","), "comma": _pattern(",", ".")}
PLAIN_INTEGER = r"^(?:0|-?[1-9]\d{0,14})$"
IP_ADDRESS = r"^\d{1,3}(?:\.[12]\d\d){3}$"
# A number to the eye: with a currency, a unit, an accountant's brackets or minus, or another script's digits.
ADORNED = r"^[-(]?(?:\p{Sc}|[A-Z]{3} )? ?-?\p{Nd}[\p{Nd}.,\x{ff0e} ]*\s?(?:\p{Sc}|%|-|\pL{1,3})?\)?$"


def plain_numbers(texts: pa.Array, mark: DecimalMark) -> pa.Array:
    """Returns the numbers spelled as Arrow's casts take them."""
    if not pc.match_substring_regex(texts, r"[^-0-9.]" if mark == "point" else r"[^-0-9]").true_count:
        return texts
    texts = pc.replace_substring_regex(texts, rf"^\+|[{',' if mark == 'point' else '.'}{_SPACERS}]", "")
    return pc.replace_substring(pc.replace_substring(texts, ",", "."), "\u2212", "-")


def first_rounded(plain: pa.Array, doubles: pa.Array | None = None) -> str | None:
    """The first of these plain numbers that a double would change. `doubles` saves parsing them again."""
    doubles = plain.cast(pa.float64()) if doubles is None else doubles
    length = pc.binary_length(plain)
    if (pc.max(length).as_py() or 0) <= 15 and _has_no_letter(plain):
        return None
    # A double holds any 15 digits, unless their exponent is out of its range.
    extreme = pc.or_(pc.is_inf(doubles), pc.and_(pc.less(pc.abs(doubles), 1e-307), pc.greater(length, 5)))
    doubtful = pc.or_(pc.greater(length, 15), extreme)
    if not doubtful.true_count:
        return None
    plain, doubles = plain.filter(doubtful), doubles.filter(doubtful)
    respelled = plain.filter(pc.not_equal(plain, doubles.cast(plain.type)))
    return next(filter(is_rounded, pc.unique(respelled).to_pylist()), None)


def _has_no_letter(texts: pa.Array) -> bool:
    is_plain = isinstance(texts, pa.StringArray)
    return is_plain and bool(np.frombuffer(texts.buffers()[2] or b"", np.uint8).max(initial=0) <= ord("9"))


def is_rounded(text: str) -> bool:
    number, double = Decimal(text), float(text)
    if not number.is_finite() or number == Decimal(repr(double)):
        return False
    # Many programs print a double with more digits than it needs, as in 0.10000000000000001.
    is_printed = "e" in text.lower() or len(text.partition(".")[2]) > 5
    return not is_printed or number != Decimal(f"{double:.{len(number.as_tuple().digits) - 1}e}")
