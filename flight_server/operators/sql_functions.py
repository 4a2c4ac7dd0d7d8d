"""The SQL functions and casts whose time and output are linear in their input, each with its factors."""

from __future__ import annotations

import re
from typing import NamedTuple

from flight_server.operators.addresses import ADDRESS_KEY, CIDR_MATCH
from flight_server.operators.spatial.functions import MEMBERS
from flight_server.operators.spatial.relations import RELATION_OF_FUNCTION


class Rule(NamedTuple):
    """The cost of a call, from the size of its arguments."""

    growth: float = 0  # bytes of the result for each byte of the arguments
    fixed: int = 16  # and for each row
    passes: float = 1  # how often it reads them
    copies: int = 1  # how often a macro repeats their expressions


TEST, NUMBER, COPY = Rule(fixed=1), Rule(), Rule(growth=1)
SHAPE_RELATIONS = frozenset(RELATION_OF_FUNCTION)


def _each(rule: Rule, names: str) -> dict[str, Rule]:
    return dict.fromkeys(names.split(), rule)


AGGREGATES = {
    **_each(NUMBER, "count count_star sum avg favg mean bool_and bool_or count_if"),
    **_each(NUMBER, "stddev stddev_pop stddev_samp variance var_pop var_samp"),
    **_each(COPY, "min max any_value first last arg_min arg_max"),
}
WINDOWS = {
    **AGGREGATES,
    **_each(NUMBER, "row_number rank dense_rank percent_rank cume_dist ntile"),
    **_each(COPY, "lag lead first_value last_value nth_value"),
}
CASTS = {
    **_each(NUMBER, "tinyint smallint integer bigint hugeint utinyint usmallint uinteger ubigint uhugeint"),
    **_each(NUMBER, "int int128 uint128 float real double decimal date time interval uuid"),
    **_each(NUMBER, "timestamp timestamptz timestamp_s timestamp_ms timestamp_ns"),
    "timestamp with time zone": NUMBER,
    "boolean": TEST,
    **_each(Rule(growth=4, fixed=64), "varchar text blob"),
    **_each(Rule(growth=8, fixed=64, passes=16), "json geometry"),
}
_FUNCTIONS = {
    **AGGREGATES,
    **_each(NUMBER, "- * / // % ** ^ & | << >> ~ abs sign ceil ceiling floor round trunc xor pow power sqrt"),
    **_each(NUMBER, "exp ln log log2 log10 sin cos tan asin acos atan atan2 radians degrees pi isnan isinf"),
    **_each(NUMBER, "isfinite hash length len strlen char_length octet_length array_length"),
    **_each(NUMBER, "date_trunc datetrunc date_diff datediff time_bucket timezone to_timestamp make_date"),
    **_each(NUMBER, "make_timestamp make_timestamp_ns epoch epoch_ms epoch_us epoch_ns year quarter month"),
    **_each(NUMBER, "week day dayofweek dayofmonth dayofyear isodow hour minute second millisecond"),
    **_each(NUMBER, "to_years to_months to_weeks to_days to_hours to_minutes to_seconds to_milliseconds"),
    **_each(NUMBER, "to_microseconds st_x st_y st_distance"),
    **_each(TEST, "starts_with prefix ^@ ends_with suffix list_contains list_has array_contains array_has"),
    **_each(TEST, f"list_bool_or list_bool_and st_dwithin {CIDR_MATCH} {' '.join(SHAPE_RELATIONS)}"),
    # + also joins lists, and date_part takes a list of parts.
    **_each(COPY, "+ || concat date_part datepart greatest least ifnull trim ltrim rtrim left right substr"),
    **_each(COPY, "substring reverse unhex from_hex encode decode list_value list_extract list_any_value"),
    **_each(COPY, "struct_extract flatten"),
    **_each(Rule(growth=2), "lower lcase upper ucase hex"),
    **_each(Rule(fixed=80), f"md5 sha1 sha256 dayname monthname {ADDRESS_KEY}"),
    **_each(Rule(growth=1, copies=2), "nullif st_setsrid st_setcrs"),
    **_each(Rule(growth=16, fixed=64), "strftime typeof"),
    **_each(Rule(growth=4, fixed=64), "cast_to_type"),
    **_each(Rule(fixed=128, copies=2), "st_point st_makepoint st_makeenvelope"),
    **_each(Rule(growth=8, passes=16, copies=2), f"st_geomfromtext st_geomfromgeojson {MEMBERS}"),
    **_each(COPY, "st_geomfromwkb st_aswkb"),
    # The parser of JSON makes a node of 16 bytes for every two, so these count as many passes.
    **_each(Rule(passes=128), "json_valid json_type"),
}
# These are linear only if their second argument is a literal.
_SEARCHES = {**_each(TEST, "contains"), **_each(NUMBER, "instr strpos position"), **_each(COPY, "split_part")}
_LIKES = ("~~", "!~~")
_BACKTRACKING_LIKES = ("~~*", "!~~*", "like_escape", "not_like_escape", "ilike_escape", "not_ilike_escape")
_JSON_PATHS = ("json_extract", "json_extract_string", "->>")


def rule_of(name: str, literal: str | None) -> Rule | None:
    """Returns the cost of a function, if it is linear. `literal` is its second argument, if that is one."""
    if name in _FUNCTIONS or literal is None:
        return _FUNCTIONS.get(name)
    if name in _SEARCHES or (name in _LIKES and not re.search(r"[_\\]", literal)):
        return _SEARCHES.get(name, TEST)._replace(passes=1 + len(literal) / 16)
    # At each % the general matcher tries every place, so its time is a power of their number.
    if name in (*_LIKES, *_BACKTRACKING_LIKES) and len(re.findall("%+[^%]", literal)) <= 1:
        return TEST._replace(passes=16 + len(literal))
    if name in _JSON_PATHS and ".." not in literal and "**" not in literal:
        return Rule(growth=8 if "*" in literal else 2, passes=128)
    return None


def is_scalar(name: str) -> bool:
    """Returns whether a function is known to work on one row."""
    return name not in AGGREGATES and (name in ("coalesce", "extract") or rule_of(name, "") is not None)
