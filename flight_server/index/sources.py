"""The sources that read a shard, as they travel in tickets."""

from __future__ import annotations

from abc import abstractmethod
from typing import Self

import msgspec
from msgspec.structs import replace

from flight_server.index.columns import Column
from flight_server.index.pushdown.spatial_candidates import MOST_BOXES, candidates
from flight_server.index.shard_reader import Selection
from flight_server.index.spatial_scan import JoinKey, SpatialFilter
from flight_server.operators.spatial.boxes import cover_boxes, cover_shape
from flight_server.operators.spatial.geometries import Geometries
from flight_server.operators.spatial.grid import edges_of
from flight_server.operators.steps import Aggregate, Filter, Step
from flight_server.spi.tasks import FetchSource, Source, SpatialSource


class Branch(msgspec.Struct, frozen=True, omit_defaults=True):
    """Some of a read's rows: those that the index selects and the checks keep. No row is in two branches."""

    selection: Selection
    recheck: Filter | None = None
    spatial_filters: tuple[SpatialFilter, ...] = ()
    key: JoinKey | None = None


class ShardSource(Source):
    """A source whose splits are shards."""

    __slots__ = ()

    @property
    @abstractmethod
    def rows(self) -> IndexRead:
        """The read of the rows that it depends on."""

    @abstractmethod
    def narrowed(self, **selection: object) -> Self:
        """Returns the source with these fields of each Selection replaced."""


class IndexRead(ShardSource, FetchSource, SpatialSource, msgspec.Struct, frozen=True, tag=True):
    """Reads the rows of each branch in turn."""

    columns: tuple[Column, ...]
    branches: tuple[Branch, ...]

    @property
    def rows(self) -> IndexRead:
        return self

    def narrowed(self, **selection: object) -> Self:
        branches = (replace(each, selection=replace(each.selection, **selection)) for each in self.branches)
        return replace(self, branches=tuple(branches))

    def with_row_ids(self, row_ids: bytes) -> Self:
        return self.narrowed(seq_nos=row_ids)

    def near(self, others: Geometries, relation: str, narrows: bool) -> Self:
        # Empty shapes equal each other, and are in no index.
        narrows = narrows and relation != "disjoint" and not (relation == "equals" and others.empty.any())
        return replace(self, branches=tuple(_near(each, others, narrows) for each in self.branches))


class AggregatedRead(ShardSource, msgspec.Struct, frozen=True, tag=True):
    """A source that gives aggregates in place of a read's rows."""

    read: IndexRead

    @property
    def is_aggregated(self) -> bool:
        return True

    @property
    def rows(self) -> IndexRead:
        return self.read

    def narrowed(self, **selection: object) -> Self:
        return replace(self, read=self.read.narrowed(**selection))


class IndexCount(AggregatedRead, frozen=True):
    """Gives the number of rows of each branch, as the index counts them."""


class IndexGrouping(AggregatedRead, frozen=True):
    """Gives partial aggregates: the reader's own where it can make them, and else those of the rows."""

    aggregate: Aggregate


class ViewRewrite(ShardSource, msgspec.Struct, frozen=True, tag=True):
    """Gives partial aggregates: from a view's files for the segments that have one, and else computed."""

    view: str
    basis: str
    lists: tuple[str, ...]  # as found in all shards, for the servers that cannot see them in their own
    keys: tuple[str, ...]  # of the statement's columns, which the view must have read alike
    view_steps: tuple[Step, ...]
    computed: ShardSource
    computing_steps: tuple[Step, ...]

    @property
    def is_aggregated(self) -> bool:
        return True

    @property
    def rows(self) -> IndexRead:
        return self.computed.rows

    def narrowed(self, **selection: object) -> Self:
        return replace(self, computed=self.computed.narrowed(**selection))


def _near(branch: Branch, others: Geometries, narrows: bool) -> Branch:
    key, selection = branch.key, branch.selection
    assert key is not None
    if key.on_grid:
        key = replace(key, edges=edges_of(others).tobytes())
    if narrows:
        lone = len(others) == 1 and others.present[0]
        boxes = cover_shape(others.shapes[0], MOST_BOXES) if lone else cover_boxes(others.boxes, MOST_BOXES)
        if (near := candidates(key.column, boxes).query) is not None:
            query = {"bool": {"must": [selection.query] if selection.query else [], "filter": [near]}}
            selection = replace(selection, query=query)
    return replace(branch, selection=selection, key=key)
