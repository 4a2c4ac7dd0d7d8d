"""Comparisons of a number, date or boolean with constants, as Query DSL."""

from __future__ import annotations

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.index.kinds import DATES, Kind
from flight_server.index.mapping import Field
from flight_server.index.ordinals import DOMAINS, values_of
from flight_server.index.pushdown.intervals import Intervals
from flight_server.index.pushdown.narrowing import NO_ROW, Narrowing, all_of, any_of, exists, terms, without

_MOST_RANGES = 32
_LARGEST_HALF_FLOAT = 65504.0
_LARGEST_SCALED = 2.0**62


def narrow_numbers(field: Field, wanted: Intervals) -> Narrowing:
    """Narrows to the intervals. The caller must check that the index has every value of the field."""
    if not len(wanted.firsts):
        return NO_ROW
    rounds = field.mapped_type in ("half_float", "scaled_float")
    takes_terms = not rounds and field.kind not in DATES
    single = (wanted.firsts == wanted.lasts) & takes_terms
    if len(single) > _MOST_RANGES and takes_terms:
        if (points := _few_values(wanted)) is not None:
            return _as_exact(terms(field.path, points), wanted.exact)
        if (
            field.faithful
            and not field.may_be_unindexed
            and (points := _few_values(wanted.gaps())) is not None
        ):
            return _as_exact(all_of([exists(field.path), without(terms(field.path, points))]), wanted.exact)
    firsts, lasts = wanted.firsts[~single], wanted.lasts[~single]
    exact = wanted.exact and not rounds and len(firsts) <= _MOST_RANGES
    if len(firsts) > _MOST_RANGES:
        firsts, lasts = firsts[:1], lasts[-1:]
    ranges = [_range(field, first, last) for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True)]
    points = values_of(wanted.firsts[single], field.kind).to_pylist() if takes_terms else []
    return _as_exact(any_of([*ranges, terms(field.path, points)]), exact)


def _as_exact(narrowing: Narrowing, exact: bool) -> Narrowing:
    return narrowing if exact else narrowing.loosened()


def _few_values(intervals: Intervals) -> list[Any] | None:
    """Returns every value in the intervals, unless they are wide."""
    widths = intervals.lasts.astype(np.float64) - intervals.firsts.astype(np.float64)
    if widths.sum() > 100_000:
        return None
    counts = intervals.lasts - intervals.firsts + 1
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    values: list[Any] = values_of(np.repeat(intervals.firsts, counts) + within, intervals.kind).to_pylist()
    return values


def _range(field: Field, first: int, last: int) -> Narrowing:
    lowest, highest = DOMAINS[field.kind]
    bounds: dict[str, Any] = {}
    if first > lowest:
        bounds["gte"] = _bound(field, first, -1)
    if last < highest and field.kind in DATES:
        bounds["lt"] = _bound(field, last + 1, 1)  # "lte" would fill in the digits that a format leaves out
    elif last < highest:
        bounds["lte"] = _bound(field, last, 1)
    bounds = {key: value for key, value in bounds.items() if value is not None}
    if not bounds:
        return exists(field.path)
    if field.kind is Kind.DATE:
        bounds = millisecond_bounds(bounds)
    elif field.kind is Kind.DATE_NANOS:
        bounds["format"] = "strict_date_optional_time_nanos"
    return Narrowing({"range": {field.path: bounds}}, True)


def millisecond_bounds(bounds: dict[str, int]) -> dict[str, Any]:
    """Returns the members of a range query on a date, from its bounds in milliseconds."""
    # Elasticsearch 7 takes a negative epoch_millis only if it is a whole second.
    early = {key: _printed(value) for key, value in bounds.items() if value < 0 and value % 1000}
    formats = "epoch_millis||uuuu-MM-dd'T'HH:mm:ss.SSSX" if early else "epoch_millis"
    return {key: str(value) for key, value in bounds.items()} | early | {"format": formats}


def _printed(milliseconds: int) -> str:
    text = str(np.datetime64(milliseconds, "ms"))
    year, rest = text.removeprefix("-").split("-", 1)
    return f"{'-' if text.startswith('-') else ''}{year:0>4}-{rest}Z"


def _bound(field: Field, ordinal: int, outward: int) -> Any:
    """Returns the ordinal as a bound of a range query, or None if the index cannot take it."""
    if field.kind is Kind.DATE:
        return ordinal
    values = values_of(np.array([ordinal]), field.kind)
    if field.kind is Kind.DATE_NANOS:
        return pc.strftime(values.cast(pa.timestamp("ns")), "%Y-%m-%dT%H:%M:%SZ")[0].as_py()
    value = values[0].as_py()
    if field.mapped_type == "half_float":
        value += outward * (abs(value) / 512 + 2.0**-23)
        return value if abs(value) < _LARGEST_HALF_FLOAT else None
    if field.mapped_type == "scaled_float":
        value += outward * (2 / field.scaling_factor + abs(value) * 1e-12)
        return value if abs(value * field.scaling_factor) < _LARGEST_SCALED else None
    return value
