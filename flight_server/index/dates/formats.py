"""A mapping's `format` as the list of ways in which OpenSearch tries to read a text."""

import functools
import re
from enum import Enum, auto
from typing import NamedTuple

from flight_server.index.dates.elements import Element, Fraction, Number, Section, Sign, Verbatim
from flight_server.index.dates.fields import DateField, UnknowableError
from flight_server.index.dates.patterns import compile_pattern
from flight_server.index.dates.reading import Digits, Guard, ParseState


class Overflow(Enum):
    """How a format treats a day that its month lacks, such as the 31st of April."""

    REJECT = auto()
    CLAMP = auto()  # also allows 24:00
    CARRY = auto()


class Format(NamedTuple):
    elements: list[Element]
    overflow: Overflow = Overflow.REJECT
    iso_weeks: bool = False  # rather than the locale's
    iso_week_fields: bool = False  # Java's own for ISO, which always refuse a week that the year lacks
    ignore_case: bool = False
    epoch_unit: int = 0  # in nanoseconds
    negative: bool = False
    replayable: bool = True


class _Rfc3339Limits:
    """Reads nothing, but stops the texts that OpenSearch's own RFC 3339 parser treats specially."""

    def read(self, text: str, start: int, reading: ParseState) -> int | None:
        if re.search("[.,][0-9]{10}", text):
            raise UnknowableError("a fraction of more than nine digits is not supported")
        if text[-6:-5] == "-" and text[-3] == ":":
            reading.guards.append(Guard(Digits(len(text) - 5, len(text) - 3), 1, 99))
        return None if text.endswith("-00:00") else start


_YEAR = "{u 4 10 WHEN_WIDE}"
_WEEK_YEAR = "{Y 4 10 WHEN_WIDE}"
_DATE = f"{_YEAR}[-MM[-dd]]"
_FRACTION = ".{S 1 9}"
_ANY_FRACTION = "[.{S 1 9}][,{S 1 9}]"
_ZONE = "<zone>"  # a zone id; failing that, the whole format again with an offset such as +0100

_LAX_DATE = "{u 1 5 MINUS}[-{M 1 2}[-{d 1 2}]]"
_LAX_MINUTES = "{H 1 2}:{m 1 2}"
_LAX_SECONDS = _LAX_MINUTES + ":{s 1 2}"
_LAX_ANY_SECONDS = _LAX_MINUTES + "[:{s 1 2}.{S 1 9}]"
_LAX_ORDINAL = _YEAR + "-{D 1 3}"
_LAX_WEEK_DATE = _WEEK_YEAR + "-'W'{w 1 2}-e"
_BASIC_DATE = "{u 4 4 MINUS}MMdd"
_BASIC_WEEK_DATE = "Y'W'{w 1 2}{E 1 19 MINUS}"

_BUILT_IN = {
    "iso8601": f"{_DATE}['T'[HH[:mm[:ss{_ANY_FRACTION}]]][VV][X]]",
    "rfc3339_lenient": "||".join(
        ["{u 4 4}[-MM[-dd]]"]
        + [
            f"{{u 4 4}}-MM-dd'{separator}'HH:mm[:ss{fraction}]{zone}"
            for separator in "T t"
            for fraction in (f"[{_FRACTION}]", ",{S 1 9}")
            for zone in ("XXX", "'z'")
        ]
    ),
    "basic_date": "{u 1 4 MINUS}{M 1 2}{d 1 2}",
    "basic_date_time": f"{_BASIC_DATE}'T'HHmmss{_FRACTION}{_ZONE}",
    "basic_date_time_no_millis": f"{_BASIC_DATE}'T'HHmmss{_ZONE}",
    "basic_ordinal_date": "uuuuDDD",
    "basic_ordinal_date_time": f"yyyyDDD'T'HHmmss{_FRACTION}{_ZONE}",
    "basic_ordinal_date_time_no_millis": f"uuuuDDD'T'HHmmss{_ZONE}",
    "basic_time": f"HHmmss{_FRACTION}{_ZONE}",
    "basic_time_no_millis": f"HHmmss{_ZONE}",
    "basic_t_time": f"'T'HHmmss{_FRACTION}{_ZONE}",
    "basic_t_time_no_millis": f"'T'HHmmss{_ZONE}",
    "basic_week_date": _BASIC_WEEK_DATE,
    "basic_week_date_time": f"{_BASIC_WEEK_DATE}'T'HHmmss{_FRACTION}{_ZONE}",
    "basic_week_date_time_no_millis": f"{_BASIC_WEEK_DATE}'T'HHmmss{_ZONE}",
    "date": _LAX_DATE,
    "date_hour": _LAX_DATE + "'T'{H 1 2}",
    "date_hour_minute": f"{_LAX_DATE}'T'{_LAX_MINUTES}",
    "date_hour_minute_second": f"{_LAX_DATE}'T'{_LAX_SECONDS}",
    "date_hour_minute_second_fraction": f"{_LAX_DATE}'T'{_LAX_SECONDS}{_FRACTION}",
    "date_hour_minute_second_millis": f"{_LAX_DATE}'T'{_LAX_SECONDS}.{{S 1 3}}",
    "date_optional_time": _LAX_DATE + "['T'[{H 1 2}[:{m 1 2}[:{s 1 2}]" + _ANY_FRACTION + "[VV][X]]]]",
    "date_time": "||".join(f"{_LAX_DATE}'T'{_LAX_ANY_SECONDS}{zone}" for zone in ("XXX", "X")),
    "date_time_no_millis": "||".join(
        f"{_LAX_DATE}'T'{_LAX_MINUTES}[:{{s 1 2}}]{zone}" for zone in ("XXX", "X", "[VV]")
    ),
    "hour": "{H 1 2}",
    "hour_minute": _LAX_MINUTES,
    "hour_minute_second": _LAX_SECONDS,
    "hour_minute_second_fraction": _LAX_SECONDS + _FRACTION,
    "hour_minute_second_millis": _LAX_SECONDS + ".{S 1 3}",
    "ordinal_date": _LAX_ORDINAL,
    "ordinal_date_time": f"{_LAX_ORDINAL}'T'{_LAX_ANY_SECONDS}{_ZONE}",
    "ordinal_date_time_no_millis": f"{_LAX_ORDINAL}'T'{_LAX_SECONDS}{_ZONE}",
    "time": _LAX_SECONDS + _FRACTION + _ZONE,
    "time_no_millis": _LAX_SECONDS + _ZONE,
    "t_time": f"'T'{_LAX_SECONDS}{_FRACTION}{_ZONE}",
    "t_time_no_millis": f"'T'{_LAX_SECONDS}{_ZONE}",
    "week_date": _LAX_WEEK_DATE,
    "week_date_time": f"{_LAX_WEEK_DATE}'T'{_LAX_SECONDS}{_FRACTION}{_ZONE}",
    "week_date_time_no_millis": f"{_LAX_WEEK_DATE}'T'{_LAX_SECONDS}{_ZONE}",
    "week_year": "Y",
    "weekyear": "Y",
    "weekyear_week": "Y-'W'{w 1 19 MINUS}",
    "weekyear_week_day": "Y-'W'{w 1 19 MINUS}-{e 1 19 MINUS}",
    "year": "u",
    "year_month": "u-M",
    "year_month_day": "u-M-d",
    "strict_basic_week_date": "{Y 4 4}'W'{w 1 2}{E 1 19 MINUS}",
    "strict_basic_week_date_time": "{Y 4 4}'W'{w 1 2}{E 1 19 MINUS}'T'HHmmss" + _FRACTION + _ZONE,
    "strict_basic_week_date_time_no_millis": "{Y 4 4}'W'ww{E 1 19 MINUS}'T'HHmmss" + _ZONE,
    "strict_date": f"{_YEAR}-MM-dd",
    "strict_date_hour": "uuuu-MM-dd'T'HH",
    "strict_date_hour_minute": "uuuu-MM-dd'T'HH:mm",
    "strict_date_hour_minute_second": "uuuu-MM-dd'T'HH:mm:ss",
    "strict_date_hour_minute_second_fraction": f"{_DATE}'T'HH:mm:ss{_FRACTION}",
    "strict_date_hour_minute_second_millis": f"{_DATE}'T'HH:mm:ss{_FRACTION}",
    "strict_date_optional_time": f"{_DATE}['T'[HH[:mm[:ss{_ANY_FRACTION}]][VV][X]]]",
    "strict_date_optional_time_nanos": f"{_DATE}['T'HH:mm:ss{_ANY_FRACTION}[VV][X]]",
    "strict_date_time": f"{_DATE}'T'HH:mm:ss[{_FRACTION}]{_ZONE}",
    "strict_date_time_no_millis": f"{_DATE}'T'HH:mm:ss{_ZONE}",
    "strict_hour": "HH",
    "strict_hour_minute": "HH:mm",
    "strict_hour_minute_second": "HH:mm:ss",
    "strict_hour_minute_second_fraction": f"HH:mm:ss{_FRACTION}",
    "strict_hour_minute_second_millis": f"HH:mm:ss{_FRACTION}",
    "strict_ordinal_date": f"{_YEAR}-DDD",
    "strict_ordinal_date_time": f"{_YEAR}-DDD'T'HH:mm[:ss{_FRACTION}]{_ZONE}",
    "strict_ordinal_date_time_no_millis": f"{_YEAR}-DDD'T'HH:mm:ss{_ZONE}",
    "strict_time": f"HH:mm:ss{_FRACTION}{_ZONE}",
    "strict_time_no_millis": f"HH:mm:ss{_ZONE}",
    "strict_t_time": f"'T'HH:mm:ss{_FRACTION}{_ZONE}",
    "strict_t_time_no_millis": f"'T'HH:mm:ss{_ZONE}",
    "strict_week_date": f"{_WEEK_YEAR}-'W'ww-e",
    "strict_week_date_time": f"{_WEEK_YEAR}-'W'ww-e'T'HH:mm:ss{_FRACTION}{_ZONE}",
    "strict_week_date_time_no_millis": f"{_WEEK_YEAR}-'W'ww-e'T'HH:mm:ss{_ZONE}",
    "strict_weekyear": _WEEK_YEAR,
    "strict_weekyear_week": f"{_WEEK_YEAR}-'W'ww",
    "strict_weekyear_week_day": _WEEK_YEAR + "-'W'ww-{e 1 19 MINUS}",
    "strict_year": _YEAR,
    "strict_year_month": f"{_YEAR}-MM",
    "strict_year_month_day": _DATE,
}

# Despite their names, these are laxer than the rest.
_OVERFLOWS = {
    "strict_date": Overflow.CARRY,
    "strict_date_hour": Overflow.CLAMP,
    "strict_date_hour_minute": Overflow.CLAMP,
    "strict_date_hour_minute_second": Overflow.CLAMP,
    "strict_hour": Overflow.CLAMP,
    "strict_hour_minute": Overflow.CLAMP,
}
# No mapping has this name. It stands for epoch_second where "-1.25" is 1.25 s before 1970.
SIGNED_SECONDS = "signed epoch_second"
_EPOCH_FRACTION_DIGITS = {"epoch_second": 9, SIGNED_SECONDS: 9, "epoch_millis": 6, "epoch_micros": 3}


@functools.lru_cache(maxsize=1024)
def compile_formats(mapping_format: str) -> tuple[Format, ...]:
    names = [name.strip(" \t\r\n") for name in mapping_format.removeprefix("8").split("||")]
    if len(names) > 1:
        # OpenSearch never finds a match for this one among several formats.
        names = [name for name in names if name != "rfc3339_lenient"]
    return tuple(format for name in names for format in _compile(name))


def _compile(name: str) -> list[Format]:
    if name in _EPOCH_FRACTION_DIGITS:
        return _epoch_formats(name)
    snake_name = re.sub("[A-Z]", lambda capital: "_" + capital[0].lower(), name)
    if snake_name not in _BUILT_IN:
        # Masks hide which digits a text has, so they cannot be matched against digits in a pattern.
        return [Format(compile_pattern(name), replayable=not re.search("[0-9]", name))]
    patterns = _BUILT_IN[snake_name]
    if _ZONE in patterns:
        patterns = f"{patterns.replace(_ZONE, 'VV')}||{patterns.replace(_ZONE, 'X')}"
    formats = [
        Format(
            compile_pattern(pattern),
            _OVERFLOWS.get(snake_name, Overflow.REJECT),
            iso_weeks=True,
            iso_week_fields="week_date" in snake_name,
            ignore_case=snake_name.startswith("strict_week_date"),
        )
        for pattern in patterns.split("||")
    ]
    if snake_name == "rfc3339_lenient":
        for format in formats:
            format.elements.insert(0, _Rfc3339Limits())
    if snake_name == "basic_t_time":
        formats[1] = formats[1]._replace(overflow=Overflow.CLAMP)
    return formats


def _epoch_formats(name: str) -> list[Format]:
    digits = _EPOCH_FRACTION_DIGITS[name]
    fraction = Section([Verbatim("."), Fraction(DateField.EPOCH_FRACTION, 0, digits)])
    if name == "epoch_second":
        # The fraction counts forward even from a negative number: "-1.25" is 0.75 s before 1970.
        return [Format([Number(DateField.EPOCH, 1, 19, Sign.MINUS), fraction], epoch_unit=10**digits)]
    magnitude: list[Element] = [Number(DateField.EPOCH, 1, 19), fraction]
    return [
        Format([*sign, *magnitude, *tail], epoch_unit=10**digits, negative=bool(sign))
        for tail in ([], [Verbatim(".")])
        for sign in ([], [Verbatim("-")])
    ]
