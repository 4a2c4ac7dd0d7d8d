"""Timestamps as JSON, in a spelling that the field's own format accepts."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardflight.errors import InvalidRequest
from shardflight.formats.text_columns import TEXT, concat, keep, literal
from shardflight.formats.timestamps import in_utc, iso_days, iso_times, plain_times, split_years
from shardflight.protocol.arrow_types import TICKS_PER_SECOND

_DEFAULT_FORMAT = "strict_date_optional_time"
_NAMED_PATTERNS = {
    "year_month": "uuuu-MM",
    "year": "uuuu",
    "basic_date": "uuuuMMdd",
    "basic_date_time": "uuuuMMdd'T'HHmmss.SSSX",
    "basic_date_time_no_millis": "uuuuMMdd'T'HHmmssX",
    "date_time": "uuuu-MM-dd'T'HH:mm:ss.SSSX",
    "date_time_no_millis": "uuuu-MM-dd'T'HH:mm:ssX",
    "date_hour_minute": "uuuu-MM-dd'T'HH:mm",
    "date_hour_minute_second": "uuuu-MM-dd'T'HH:mm:ss",
    "date_hour_minute_second_millis": "uuuu-MM-dd'T'HH:mm:ss.SSS",
    "date_hour_minute_second_fraction": "uuuu-MM-dd'T'HH:mm:ss.SSS",
}
# Where each pattern letter's digits stand in "2024-01-31 10:20:30.123456789".
_SPANS = {"yyyy": (0, 4), "uuuu": (0, 4), "MM": (5, 7), "dd": (8, 10), "HH": (11, 13), "mm": (14, 16)}
_SPANS |= {"ss": (17, 19)} | {"S" * digits: (20, 20 + digits) for digits in range(1, 10)}
_UTC = {"X": "Z", "XX": "Z", "XXX": "Z", "Z": "+0000", "xx": "+0000", "xxx": "+00:00"}
_ORIGIN = "0000-01-01 00:00:00.000000000"
_TOKEN = re.compile(r"'[^']*'|([A-Za-z])\1*|.")

_Speller = Callable[[pa.Array], pa.Array]


def encode_dates(values: pa.Array, formats: str | None) -> pa.Array:
    """Spells each time in the first format that loses nothing, or else in ISO 8601, to be refused."""
    values = in_utc(values)
    spellers = [_speller(name.removeprefix("strict_")) for name in (formats or _DEFAULT_FORMAT).split("||")]
    texts = pa.nulls(len(values), TEXT)
    for speller in [*filter(None, spellers), _iso]:
        if texts.null_count > values.null_count:
            texts = speller(values) if texts.null_count == len(texts) else pc.coalesce(texts, speller(values))
    return texts


def format_dates(values: pa.Array, pattern: str) -> pa.Array:
    """Spells times by a pattern, in UTC and without quotes, whatever the pattern leaves out."""
    if (tokens := _tokens(pattern.replace("YYYY", "yyyy"))) is None:
        raise InvalidRequest(f"The date format {pattern!r} is not made of yyyy, MM, dd, HH, mm and ss.")
    return _formatted(in_utc(values), tokens)[0]


def in_milliseconds(values: pa.Array) -> pa.Array:
    """Casts times to milliseconds if none is finer, so that an engine's wider unit changes no spelling."""
    if pa.types.is_timestamp(values.type) and values.type.unit in ("us", "ns"):
        with suppress(pa.ArrowInvalid):
            return in_utc(values).cast(pa.timestamp("ms"))
    return values


def _speller(name: str) -> _Speller | None:
    if name.startswith("date_optional_time"):
        return _iso
    if name in ("epoch_millis", "epoch_second"):
        return partial(_epoch, wanted_rate=1000 if name == "epoch_millis" else 1)
    if name in ("date", "year_month_day"):
        return _day
    tokens = _tokens(_NAMED_PATTERNS.get(name, name))
    return None if tokens is None else lambda values: keep(*_formatted(values, tokens, '"'))


def _tokens(pattern: str) -> list[str] | None:
    """Splits a date pattern, or returns None if it has a letter that is not supported."""
    tokens = [match[0] for match in _TOKEN.finditer(pattern)]
    known = all(it in _SPANS or it in _UTC or re.fullmatch(r"'[\w ]+'|[-/.:, _]", it) for it in tokens)
    return tokens if any(it in _SPANS for it in tokens) and known else None


def _iso(values: pa.Array) -> pa.Array:
    return iso_times(values, '"', 'Z"')


def _day(values: pa.Array) -> pa.Array:
    per_day = 86_400 * TICKS_PER_SECOND[values.type.unit]
    midnight = np.asarray(values.view(pa.int64()).fill_null(0)) % per_day == 0
    return keep(concat('"', iso_days(values), '"'), pa.array(midnight))


def _formatted(values: pa.Array, tokens: list[str], quote: str = "") -> tuple[pa.Array, pa.Array]:
    """The texts, and whether each has all of its value."""
    years, plain = split_years(values, plain_times(values))
    full = pc.utf8_rpad(concat(plain, "." if values.type.unit == "s" else ""), len(_ORIGIN), "0")
    # A year of an era has no sign for those before 1.
    spelled = _UTC | {
        "uuuu": years,
        "yyyy": keep(years, pc.invert(pc.starts_with(years, "-")).fill_null(True)),
    }
    parts = [
        pc.utf8_slice_codeunits(full, *_SPANS[it])
        if it in _SPANS.keys() - spelled
        else spelled.get(it, it.strip("'"))
        for it in tokens
    ]
    end = max(_SPANS[it][1] for it in tokens if it in _SPANS)
    lossless = pc.equal(pc.utf8_slice_codeunits(full, end), literal(_ORIGIN[end:]))
    return concat(quote, *parts, quote), lossless.fill_null(False)


def _epoch(values: pa.Array, wanted_rate: int) -> pa.Array:
    ticks, rate = values.view(pa.int64()), TICKS_PER_SECOND[values.type.unit]
    scale = len(str(rate)) - len(str(wanted_rate))
    exact = decimal_text(ticks.cast(pa.decimal128(19, 0)).view(pa.decimal128(19, scale)))
    if scale <= 0:
        return exact
    trimmed = pc.ascii_rtrim(pc.ascii_rtrim(exact, "0"), ".")
    if wanted_rate == 1:
        # Some engines read "-1.25" as 0.75 s before 1970.
        is_unclear = pc.match_substring_regex(trimmed, r"^-.*\.").fill_null(False)
        trimmed = keep(trimmed, pc.invert(is_unclear))
    # A fraction goes as a string, or the cluster would take it through a double.
    return pc.if_else(pc.match_substring(trimmed, "."), concat('"', trimmed, '"'), trimmed)


def decimal_text(values: pa.Array) -> pa.Array:
    """Spells decimals with every digit, and never with an exponent."""
    kind = values.type
    whole = getattr(pa, f"decimal{kind.bit_width}")(kind.precision, 0)
    digits = values.view(whole).cast(TEXT)
    if kind.scale <= 0:
        return pc.if_else(pc.equal(digits, literal("0")), digits, concat(digits, "0" * -kind.scale))
    padded = pc.utf8_lpad(pc.ascii_ltrim(digits, "-"), kind.scale + 1, "0")
    sign = pc.if_else(pc.starts_with(digits, "-"), literal("-"), literal(""))
    return concat(sign, pc.binary_replace_slice(padded, -kind.scale, -kind.scale, "."))
