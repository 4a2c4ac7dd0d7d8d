"""What a ticket asks a server to do: a source of rows and the steps after it, all as plain data."""

from __future__ import annotations

from abc import abstractmethod
from functools import cached_property
from typing import Self

import msgspec
import pyarrow as pa

from flight_server.core.batches import Batches
from flight_server.operators.slicing import cast_batches
from flight_server.operators.spatial.geometries import Geometries
from flight_server.operators.steps import Step
from flight_server.spi.tagged import Tagged

# Every scan can give this int64 column, which is unique within a split. It breaks the ties of a sort.
ROW_ID = "_seq_no"
# No field can have this name, as a mapping refuses blank parts.
INPUT_NUMBER = " .input"


class Source(Tagged):
    """Where a task's rows come from. A connector defines the sources that read its splits."""

    __slots__ = ()

    @property
    def is_aggregated(self) -> bool:
        """Whether it gives partial aggregates, which have the task's types only after `Task.typed`."""
        return False


class FetchSource(Source):
    """A source that can read given rows of a split."""

    __slots__ = ()

    @abstractmethod
    def with_row_ids(self, row_ids: bytes) -> Self:
        """Returns the source of these rows alone. They are little-endian int64."""


class SpatialSource(Source):
    """A source that has a spatial index on its column KEY."""

    __slots__ = ()

    @abstractmethod
    def near(self, others: Geometries, relation: str, narrows: bool) -> Self:
        """Returns the source for a join with these geometries. If it `narrows`, it may skip far rows."""


class Fragment(msgspec.Struct, frozen=True):
    """A source and the steps that its batches pass through."""

    source: Source
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step) -> Fragment:
        return Fragment(self.source, (*self.steps, *steps))


class Task(msgspec.Struct, frozen=True, dict=True):
    """A fragment with the schema of its result."""

    serialized_schema: bytes
    source: Source
    steps: tuple[Step, ...] = ()
    # Reading it again gives the same rows in the same order, so a broken stream can go on.
    repeatable: bool = True

    @classmethod
    def of(cls, schema: pa.Schema, fragment: Fragment, repeatable: bool = True) -> Task:
        return cls(schema.serialize().to_pybytes(), fragment.source, fragment.steps, repeatable)

    @cached_property
    def schema(self) -> pa.Schema:
        return pa.ipc.read_schema(pa.py_buffer(self.serialized_schema))

    def typed(self, batches: Batches) -> Batches:
        """Returns its batches with the very types of its schema."""
        return cast_batches(batches, self.schema) if self.source.is_aggregated else batches
