"""A table, and a scan of it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import pyarrow as pa
from sqlglot import exp

from flight_server.core.http import Json
from flight_server.operators.steps import Aggregate, Step
from flight_server.spi.lease import Lease
from flight_server.spi.namespace import Namespace
from flight_server.spi.splits import Partition
from flight_server.spi.tasks import ROW_ID, Fragment, Task
from shardflight.errors import InvalidRequest
from shardflight.protocol.arrow_types import extension_name
from shardflight.protocol.messages import ChangeMetadata
from shardflight.protocol.request import Request, SortKey

_S = TypeVar("_S", bound="Scan")


@dataclass(frozen=True)
class ScanRequest:
    """What a plan needs of one table."""

    request: Request
    now: int
    in_sql: bool = False
    condition: exp.Expr | None = None  # a statement's, with its columns resolved, in place of `where`
    joined_by: Sequence[str] = ()  # further fields that a spatial join reads


@dataclass(frozen=True)
class FirstRows:
    """A hint that only the first rows matter, by this key or in any order. A scan may leave out others."""

    count: int
    by: SortKey | None = None


@dataclass(frozen=True)
class ViewMatch:
    """A view whose stored partial aggregates the steps turn into those of a statement."""

    name: str
    conditions: list[str]  # the view's own, as sorted SQL
    steps: tuple[Step, ...]


class Scan(ABC):
    """The rows of a table that a request selects, and the fragments that read them."""

    name: str
    namespace: Namespace
    outputs: list[str]  # what `columns` stands for, the empty fields included
    conditions: Sequence[exp.Expr] = ()
    # The outermost empty fields that wildcards leave out, and the columns that `*` gives beside the fields.
    dropped: frozenset[str] = frozenset()
    added: Sequence[str] = ()
    # It may be pinned again later, by any table of the same `structure`.
    is_lasting = False

    @abstractmethod
    def schema(self, names: Iterable[str]) -> pa.Schema:
        """Returns the types of these columns, which may be members' paths or ROW_ID."""

    @abstractmethod
    def fragment(self, group: int, names: Sequence[str], hint: FirstRows | None = None) -> Fragment:
        """Returns what reads these columns of exactly the selected rows, from a split of this group."""

    def count(self, group: int, name: str) -> Fragment | None:
        """Returns what gives the number of selected rows as a column `name`, if that needs no SQL."""
        return None

    def aggregated(self, group: int, aggregate: Aggregate) -> Fragment:
        """Returns what gives the partial aggregates of the selected rows."""
        return self.fragment(group, aggregate.columns).then(aggregate)

    def can_sort_by(self, name: str) -> bool:
        return is_sortable(self.schema([name]).field(0))

    def tie_breakers(self, partitions: Sequence[Partition]) -> list[str]:
        """Returns the columns that tell any two rows of a split apart."""
        return [ROW_ID]

    def late_fetch(
        self, hint: FirstRows, names: Sequence[str], partitions: Sequence[Partition]
    ) -> LateFetch | None:
        """Returns how to read these columns for the winners of a sort alone, where that pays."""
        return None

    def from_view(self, group: int, partials: Fragment, view: ViewMatch) -> Fragment:
        """Returns what gives the same partial aggregates, with as many as it can from the view."""
        return partials

    def with_wildcards_settled(self, names: Iterable[str]) -> list[str]:
        """Returns names that include the outputs, without the empty fields and with what `*` adds."""
        return [*(name for name in names if name not in self.dropped), *self.added]


class SpatialScan(Scan):
    """A scan that can be a side of a spatial join."""

    documents: int  # in the table, before any filter
    fewest_rows: int  # that it surely selects

    @abstractmethod
    def keyed(self, group: int, names: Sequence[str], field: str) -> Fragment:
        """Returns a fragment whose SpatialSource gives these columns, and the geometry field as KEY."""


@dataclass(frozen=True)
class LateFetch:
    """A way to read rows by their ROW_ID. `fragment` takes a group and columns, and has a FetchSource."""

    fragment: Callable[[int, Sequence[str]], Fragment]
    first_rows: int  # so many surely fit in memory


@dataclass(frozen=True)
class PinnedScan:
    """A scan of one version of a table, with its final types and its splits."""

    scan: Scan
    partitions: Sequence[Partition]
    rows: int | None = None
    documents: int | None = None  # about so many rows has the table, before any filter


@dataclass(frozen=True, kw_only=True)
class PinnedChanges(PinnedScan):
    """The changes between two versions of a table. Each split has a task of its own."""

    schema: pa.Schema
    endpoints: Sequence[tuple[Task, Partition]]
    metadata: ChangeMetadata


@dataclass
class Explanation:
    """One table's part of the result of `explain`."""

    columns: list[Json] = field(default_factory=list)
    # For each of the scan's conditions: "exact", "inexact" or "unsupported".
    verdicts: Sequence[str] = ()
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()
    sections: Mapping[str, Json] = field(default_factory=dict)  # each is added to the list of its name


class ColumnsChanged(Exception):
    """Raised by `Table.scan` when it has found more columns, so that the request is analysed again."""


class Table(ABC, Generic[_S]):
    """What a name stands for, for one caller and one request."""

    kind = "table"  # as messages call it

    @abstractmethod
    def namespace(self, lists: frozenset[str] = frozenset()) -> Namespace:
        """Returns its columns. `lists` are the paths that the request declares to be lists."""

    @abstractmethod
    def scan(self, wanted: ScanRequest) -> _S:
        """Checks a request against the table. Nothing is held yet, and the types may still change."""

    @abstractmethod
    def pin(self, scan: _S, lease: Lease) -> PinnedScan:
        """Fixes the version that the scan reads for as long as the lease lives, and splits it."""

    def structure(self) -> object | None:
        """Returns all that its scans depend on, which its rows are no part of. With None, no plan is kept."""
        return None

    def explain(self, scan: _S, partitions: Sequence[Partition]) -> Explanation:
        """Describes the scan that `pin` has returned."""
        columns = [
            {"name": each.name, "type": str(each.type), "origin": self.kind}
            for each in scan.schema(scan.outputs)
        ]
        return Explanation(columns, ["unsupported"] * len(scan.conditions))

    def changes(self) -> Table[_S]:
        """Returns the table for a request with `since`, whose `pin` gives PinnedChanges."""
        raise InvalidRequest(f"'since' reads the history of an index, which this {self.kind} does not have.")

    def discover_columns(self) -> bool:
        """Looks for columns that are not yet known, before a request is refused. Returns if there are any."""
        return False

    def may_use_view(self, expression: str) -> bool:
        """Returns whether a view over this expression may hold partial aggregates of the table."""
        return False


def is_sortable(column: pa.Field) -> bool:
    kind = column.type
    is_text = kind in (pa.string(), pa.large_string(), pa.binary()) and not extension_name(column)
    is_number = pa.types.is_primitive(kind) and not (pa.types.is_interval(kind) or pa.types.is_duration(kind))
    return bool(is_text or is_number or pa.types.is_decimal(kind))
