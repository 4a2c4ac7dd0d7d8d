"""What a mapping's `locale` means to the cluster's JDK."""

import functools
from typing import Literal, NamedTuple

from flight_server.schema.dates.gregorian import ISO_WEEKS, WeekRule

LocaleData = Literal["cldr", "compat"]


class NameStyle(NamedTuple):
    letters: int  # 3 is short, 4 is full, 5 is narrow
    stand_alone: bool


class Names(NamedTuple):
    longest_first: list[tuple[str, int | None]]
    certain: bool
    have_digits: bool


class DateLocale:
    def __init__(self, name: str | None, data: LocaleData) -> None:
        self.name = name or "ROOT"
        self.is_english = True
        self.knows_english_zone_names = False
        self.week_rule: WeekRule = ISO_WEEKS

    def names(self, field: str, style: NameStyle) -> Names:
        return Names([], False, False)
