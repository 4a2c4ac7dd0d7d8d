"""The reader of one pinned shard, on disk or over REST, and the selections that it takes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from typing import Any, Protocol, runtime_checkable

import msgspec
import pyarrow as pa

from flight_server.core.batches import Batches, Pace
from flight_server.index.columns import Column
from flight_server.index.mapping import Field
from flight_server.operators.grouping import Grouping
from shardflight.protocol.request import Sample


class Top(msgspec.Struct, frozen=True):
    """A hint that only the first `count` rows by this field matter. A reader may leave out any others."""

    field: Field
    descending: bool
    count: int
    column: str  # that has the field's values


class InRanges(msgspec.Struct, frozen=True, tag=True):
    """Some value lies in one of these closed ranges, which ascend. They are of ordinals, or of UTF-8."""

    path: str
    lows: tuple[int | bytes, ...]
    highs: tuple[int | bytes, ...]


class IsNull(msgspec.Struct, frozen=True, tag=True):
    path: str


class AllOf(msgspec.Struct, frozen=True, tag=True):
    parts: tuple[BlockTest, ...]


class AnyOf(msgspec.Struct, frozen=True, tag=True):
    parts: tuple[BlockTest, ...]


BlockTest = InRanges | IsNull | AllOf | AnyOf


class QueryGuards(msgspec.Struct, frozen=True):
    """A caller's own query, with the limits that the cluster puts on it."""

    query: dict[str, Any]
    allow_expensive: bool
    max_clauses: int


class Selection(msgspec.Struct, frozen=True, omit_defaults=True):
    """The rows of a shard that a scan asks for."""

    query: dict[str, Any] | None = None
    now: int = 0
    seq_range: tuple[int, int] | None = None  # inclusive
    seq_nos: bytes | None = None  # little-endian int64
    top: Top | None = None
    # How many rows will probably be enough, so that the first batch need not be larger.
    enough: int | None = None
    scored: bool = False
    statistics: str = ""
    accelerate: bool = True
    # Profiles may stand in for _source, and are made if the read is large enough.
    profiled: bool = False
    # Only rows that pass it matter. A source may leave out any others.
    test: BlockTest | None = None
    sample: Sample | None = None  # a hint too: only its rows matter
    segments: tuple[int, ...] | None = None  # of a pin on disk
    guards: QueryGuards | None = None  # checked when a shard is pinned
    pins_all: bool = False  # a shard is pinned even if no row can match


def beside_scores(query: dict[str, Any]) -> dict[str, Any]:
    """Returns the same filter, in a form that is never rewritten to `match_none`.

    A shard whose whole query is so rewritten gives no statistics, which would change the others' scores.
    """
    return {"bool": {"should": [query, {"term": {"_ignored": ""}}], "minimum_should_match": 1}}


class ShardHistory(Protocol):
    """The operations that a commit holds: all up to `checkpoint` are applied, and none after `max_seq_no`."""

    uuid: str
    checkpoint: int
    max_seq_no: int

    def is_whole_after(self, seq_no: int) -> bool:
        """Returns whether no merge has dropped a later operation."""

    def deletes_after(self, seq_no: int) -> Batches:
        """Yields each `_id` with a later tombstone once, with its `_seq_no` and `successor`.

        That is the _seq_no of the live document with the same id, or -1.
        """


@runtime_checkable
class CommitReader(Protocol):
    """A ShardReader that sees more than the live documents."""

    def history(self) -> ShardHistory: ...


class GroupingReader(ABC):
    """A ShardReader that can aggregate rows without making them."""

    @abstractmethod
    def groups(
        self, columns: Sequence[Column], selection: Selection, grouping: Grouping, pace: Pace
    ) -> Generator[pa.RecordBatch, None, Selection | None]:
        """Yields the partial aggregates of some of the rows. Returns the selection of any others."""


class ShardReader(Protocol):
    def scan(self, columns: Sequence[Column], selection: Selection) -> Batches:
        """Yields the same rows in the same order every time, or fails."""

    def count(self, selection: Selection) -> int: ...

    def keep_alive(self) -> None: ...

    def close(self) -> None:
        """Called once, when no scan is running."""
