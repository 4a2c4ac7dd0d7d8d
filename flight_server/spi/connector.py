"""A connector: all that the server needs for one kind of table."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, Literal

import pyarrow as pa

from flight_server.core.batches import Batches, Pace
from flight_server.core.cancellation import CancellationToken
from flight_server.core.http import Json
from flight_server.operators.steps import ExecutionContext
from flight_server.spi.caller import Caller
from flight_server.spi.lease import Lease, LeaseInfo
from flight_server.spi.splits import Split, SplitHandle
from flight_server.spi.table import Table
from flight_server.spi.tasks import Source
from shardflight.errors import InvalidRequest, NotFound, SnapshotLost
from shardflight.protocol.definitions import Defined, DefinitionState
from shardflight.protocol.messages import Diagnosis
from shardflight.protocol.writes import IndexDefinition, WriteReport, WriteRequest


@dataclass(frozen=True)
class TableEntry:
    """A name in a listing."""

    kind: str  # "table", unless its rows are the documents of indexes
    schema: Callable[[], pa.Schema]  # as far as it is known without a plan
    rows: int | None = None


class Sink(ABC):
    """The target of one write stream."""

    @abstractmethod
    def prepare(self, if_missing: Literal["create", "fail"], if_exists: str) -> None:
        """Applies the modes of Flight SQL's ingest. `if_exists` is "fail", "append" or "replace"."""

    @abstractmethod
    def write(self, batches: Iterable[pa.RecordBatch]) -> None:
        """Writes the batches, publishes a last report, and then raises why it stopped, if it did."""


@dataclass(frozen=True)
class SinkRequest:
    """A write stream before its first batch. `publish` sends the client a report."""

    request: WriteRequest
    schema: pa.Schema
    publish: Callable[[WriteReport], None]
    is_cancelled: Callable[[], bool] = lambda: False


class Catalog(ABC):
    """The names of one kind of table. The runtime tries the catalogs in order."""

    @abstractmethod
    def find(self, name: str, caller: Caller) -> Table[Any] | None:
        """Returns the table of this name. After None or NotFound, the next catalog is tried.

        SQL gives a name as it is written, and then in lower case.
        """

    @abstractmethod
    def tables(self, pattern: str, caller: Caller) -> dict[str, TableEntry]:
        """Returns the tables that the caller may read, among wildcards that commas join. "" means all."""

    def describe(self, name: str, caller: Caller) -> IndexDefinition | None:
        """Returns what an index needs to hold a table's documents, or None if it is not this catalog's."""
        return None

    def open_sink(self, wanted: SinkRequest, caller: Caller) -> Sink | None:
        """Returns the target of a write, or None if that is not this catalog's."""
        return None

    def check_name_is_free(self, name: str, caller: Caller) -> None:
        """Refuses a new definition whose name one of this catalog's tables would hide."""
        with suppress(NotFound):
            if self.find(name.lower(), caller) is not None:
                raise InvalidRequest(f"{name!r} is the name of a table; choose another.")

    def define(self, definition: Defined, caller: Caller) -> DefinitionState | None:
        """Checks, stores and builds a definition. Returns None if its kind is not this catalog's."""
        return None

    def dropped(self, name: str) -> None:
        """Frees what was built for a definition that has been removed."""
        return None

    def states(self, definitions: Collection[Defined], caller: Caller) -> list[DefinitionState]:
        """Returns the states of those definitions whose kinds are this catalog's."""
        return []

    def explained(
        self, explanation: Json, reads: Sequence[tuple[Split, Source]], lease: Lease, caller: Caller
    ) -> Json:
        """Returns the result of `explain` with what only the finished plan can tell."""
        return explanation


@dataclass(frozen=True)
class AccessPath:
    """How this server can read a split."""

    name: str  # for metrics and the audit log
    resumable: bool = True  # a second read gives the same rows in the same order


@dataclass(frozen=True)
class ReadContext:
    """What a split is read with."""

    schema: pa.Schema  # of the task, after its steps
    lease: Lease | None  # None where this server has no share in it
    execution: ExecutionContext
    cancellation: CancellationToken
    pace: Pace
    kept: Callable[[bytes], bytes]  # returns what the plan has left in `Lease.kept`


class SplitReader(ABC):
    """Turns the splits whose handles have the type `handles` into batches."""

    handles: type[SplitHandle]

    @abstractmethod
    def access_path(self, split: Split, lease: Lease | None) -> AccessPath | None:
        """Returns None if this server cannot read the split, so that its holder is asked.

        In a large plan the split's `table` is still empty here, so the handle and the lease must tell.
        """

    @abstractmethod
    def read(self, split: Split, source: Source, context: ReadContext) -> Batches:
        """Yields a source's rows, as a generator. Heavy work goes to the workers, and must never wait."""

    def authorize(self, split: Split, caller: Caller, path: str) -> None:
        """Refuses a caller before any row is read. `path` is "peer" where another server reads it."""
        caller.require_name(split.table.name)

    def can_replace(self, split: Split) -> bool:
        """Returns whether a later version may stand in for a split that is lost."""
        return False

    def replacement(
        self, split: Split, source: Source, lease: LeaseInfo, caller: Caller, cancellation: CancellationToken
    ) -> AbstractContextManager[tuple[LeaseInfo, Split] | None]:
        """Pins that later version for as long as it is read. Gives None if it has no matching row."""
        raise lost("")


@dataclass(frozen=True)
class Action:
    """One type of Flight's DoAction."""

    description: str
    run: Callable[[Caller, bytes], bytes | None]
    coordinates: bool = False  # a server with --role data refuses it
    roles: tuple[str, ...] = ()  # under --auth, the caller needs one of these


@dataclass(frozen=True)
class Connector:
    """One kind of table: its names, the reader of its splits, and any actions of its own."""

    catalog: Catalog
    reader: SplitReader
    actions: Mapping[str, Action] = field(default_factory=dict)
    diagnose: Callable[[Caller], Diagnosis] | None = None  # its part of `doctor`
    version: Callable[[], str] | None = None  # of the cluster behind it, for `status`

    def __post_init__(self) -> None:
        if not hasattr(self.reader, "handles"):
            raise TypeError(
                f"{type(self.reader).__name__} must set `handles` to the type of its SplitHandle."
            )


def lost(cause: str) -> SnapshotLost:
    """Returns the error for a split whose pinned version is gone. `cause` continues its first clause."""
    return SnapshotLost(f"The read's snapshot is gone{cause}; plan the read again.")


def matches_pattern(name: str, pattern: str) -> bool:
    """Returns whether a listing's pattern asks for a name, whatever its letter case."""
    return any(fnmatchcase(name.lower(), part.strip().lower()) for part in (pattern or "*").split(","))
