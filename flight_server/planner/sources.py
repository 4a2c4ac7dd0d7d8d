"""The sources that the runtime itself runs: those that gather splits, and spatial joins."""

from __future__ import annotations

from collections.abc import Iterator

import msgspec
import pyarrow as pa

from flight_server.operators.combination import Combination
from flight_server.operators.spatial.joined_rows import Output
from flight_server.spi.splits import Split
from flight_server.spi.tasks import Fragment, Source, Task
from shardflight.protocol.request import SortKey


class Inputs(msgspec.Struct, frozen=True):
    """The streams that a gather reads. Each is a split and the position of its task."""

    tasks: tuple[Task, ...] = ()
    splits: tuple[tuple[Split, int], ...] = ()
    labelled: bool = False  # each row gets its split's position, as INPUT_NUMBER


class Concat(Source, msgspec.Struct, frozen=True, tag=True):
    """Reads its inputs in turn, and opens each only when the one before it has ended."""

    inputs: Inputs = Inputs()


class Interleave(Source, msgspec.Struct, frozen=True, tag=True):
    """Reads its inputs side by side."""

    inputs: Inputs

    @property
    def is_aggregated(self) -> bool:
        return any(task.source.is_aggregated for task in self.inputs.tasks)


class Merge(Source, msgspec.Struct, frozen=True, tag=True):
    """Merges inputs that are sorted by `keys`."""

    inputs: Inputs
    keys: tuple[SortKey, ...]


class Fetch(Source, msgspec.Struct, frozen=True, tag=True):
    """Reads the rows that `winners` names by INPUT_NUMBER and ROW_ID, in that order."""

    winners: Fragment
    inputs: Inputs
    first_rows: int  # so many surely fit in memory


class Statement(Source, msgspec.Struct, frozen=True, tag=True):
    """Runs SQL over what other tasks gather. `combination` gives the same, from its only table."""

    sql: str
    tables: dict[str, Task]
    combination: Combination | None = None


class InlineTable(Source, msgspec.Struct, frozen=True, tag=True):
    """Gives the rows that a client has sent, or that planning has made."""

    arrow_stream: bytes

    @classmethod
    def of(cls, table: pa.Table) -> InlineTable:
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        return cls(bytes(sink.getvalue()))


class SpatialJoin(Source, msgspec.Struct, frozen=True, tag=True):
    """Pairs a split's rows with those of a right side, where the split is. Each has its geometry as KEY."""

    relation: str
    outputs: tuple[Output, ...]
    left: Task
    right: Task
    keeps_unmatched: bool
    fewest_right_rows: int = 0


class BlockJoin(Source, msgspec.Struct, frozen=True, tag=True):
    """Runs a join with a large right side at the coordinator, for a server that may not run it."""

    join: SpatialJoin


def table_reads(source: Source, split: Split | None) -> Iterator[tuple[Split, Source]]:
    """Yields every connector's source below this one, with the split that it reads."""
    match source:
        case Statement():
            for table in source.tables.values():
                yield from table_reads(table.source, None)
        case Concat() | Interleave() | Merge() | Fetch():
            if isinstance(source, Fetch):
                yield from table_reads(source.winners.source, None)
            for own, position in source.inputs.splits:
                yield from table_reads(source.inputs.tasks[position].source, own)
        case SpatialJoin():
            yield from table_reads(source.left.source, split)
            yield from table_reads(source.right.source, None)
        case _ if split is not None:
            yield split, source
