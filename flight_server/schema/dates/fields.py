"""What is known of a date while its text is being read."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple
from zoneinfo import ZoneInfo

from flight_server.schema.dates.locales import DateLocale


class Field(StrEnum):
    """The values are the letters of Java's date patterns."""

    ERA = "G"
    YEAR = "u"
    YEAR_OF_ERA = "y"
    QUARTER = "Q"
    MONTH = "M"
    DAY = "d"
    DAY_OF_YEAR = "D"
    MODIFIED_JULIAN_DAY = "g"
    WEEK_YEAR = "Y"
    WEEK = "w"
    WEEK_OF_MONTH = "W"
    ALIGNED_WEEK_OF_MONTH = "F"
    WEEKDAY = "E"  # Monday is 1
    LOCAL_WEEKDAY = "e"  # the locale's first day is 1
    HALF_DAY = "a"
    HOUR = "H"
    CLOCK_HOUR = "k"
    HOUR_OF_HALF_DAY = "K"
    CLOCK_HOUR_OF_HALF_DAY = "h"
    MINUTE = "m"
    SECOND = "s"
    NANO = "n"
    MILLI_OF_DAY = "A"
    NANO_OF_DAY = "N"
    OFFSET = "X"  # in seconds
    EPOCH = "epoch"  # in the format's own unit
    EPOCH_FRACTION = "epoch fraction"  # in billionths of that unit


class Digits(NamedTuple):
    """A run of digits in a text, worth its value times `weight`."""

    start: int
    end: int
    weight: int = 1


class Guard(NamedTuple):
    """A run of digits that would have been read otherwise, had its value been outside these bounds."""

    digits: Digits
    lowest: int
    highest: int


Zone = int | ZoneInfo  # seconds east of UTC, or a region's rules


class RejectedError(Exception):
    """OpenSearch would refuse the text."""


class UnknowableError(Exception):
    """Only the cluster knows what it made of the text. The message says why."""


def require(condition: object) -> None:
    if not condition:
        raise RejectedError


@dataclass(slots=True)
class Reading:
    """One attempt to read a text in one format.

    It also notes where each value stood, so that the attempt can be replayed on texts with other digits.
    """

    locale: DateLocale
    all_indexed: bool
    ignore_case: bool = False
    values: dict[Field, int] = field(default_factory=dict)
    zone: Zone | None = None
    places: dict[Field, tuple[Digits, ...]] = field(default_factory=dict)
    zone_places: tuple[Digits, ...] = ()
    guards: list[Guard] = field(default_factory=list)
    replayable: bool = True

    def record(self, name: Field, value: int, *places: Digits) -> bool:
        """False if the text has already given the field another value."""
        if name in self.values:
            self.replayable = False
            return self.values[name] == value
        self.values[name] = value
        self.places[name] = places
        return True

    def assume_accepted(self, doubt: str) -> None:
        """For a text that has one meaning, but that not every cluster accepts."""
        if not self.all_indexed:
            raise UnknowableError(doubt)
