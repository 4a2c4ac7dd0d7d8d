"""A connector over Arrow tables in memory, as a pattern for a new kind of table.

    python examples/memory_connector.py FOLDER serve

loads each NAME.parquet of the folder, and serves it as the table NAME.
"""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq

from flight_server import assembly, cli
from flight_server.core.batches import Batches
from flight_server.planner.schema_scan import SchemaScan
from flight_server.runtime.peers import Peers
from flight_server.runtime.runtime import Runtime
from flight_server.spi.caller import Caller
from flight_server.spi.connector import (
    AccessPath,
    Catalog,
    Connector,
    ReadContext,
    SplitReader,
    TableEntry,
    matches_pattern,
)
from flight_server.spi.lease import Lease
from flight_server.spi.namespace import SchemaNamespace
from flight_server.spi.splits import Partition, Split, SplitHandle, TableRef
from flight_server.spi.table import PinnedScan, ScanRequest, Table
from flight_server.spi.tasks import Fragment, Source

SPLIT_ROWS = 1000


class RowRange(SplitHandle, msgspec.Struct, frozen=True, tag=True):
    """A split: the rows of a table from this one on."""

    first: int


class MemoryRead(Source, msgspec.Struct, frozen=True, tag=True):
    """A source that gives these columns of a split."""

    columns: tuple[str, ...]


class MemoryScan(SchemaScan):
    def read(self, names: Sequence[str]) -> Fragment:
        return Fragment(MemoryRead(self.top_columns(names)), (self.extraction(names),))


class MemoryTable(Table[MemoryScan]):
    def __init__(self, name: str, rows: pa.Table, peers: Peers) -> None:
        self._name = name
        self._rows = rows
        self._peers = peers

    def namespace(self, lists: frozenset[str] = frozenset()) -> SchemaNamespace:
        return SchemaNamespace(self._rows.schema)

    def scan(self, wanted: ScanRequest) -> MemoryScan:
        return MemoryScan(wanted, self.namespace(), self._name)

    def pin(self, scan: MemoryScan, lease: Lease) -> PinnedScan:
        # The rows never change, so there is nothing to hold under the lease.
        splits = (
            Split(next(lease.split_numbers), self._peers.own_uri, TableRef(self._name), RowRange(first))
            for first in range(0, len(self._rows), SPLIT_ROWS)
        )
        here = self._peers.own_location
        hosts = (urlsplit(here).hostname or "",)
        return PinnedScan(scan, [Partition(each, "memory", (here,), hosts=hosts) for each in splits])


class MemoryCatalog(Catalog):
    def __init__(self, tables: Mapping[str, pa.Table], peers: Peers) -> None:
        self._tables = tables
        self._peers = peers

    def find(self, name: str, caller: Caller) -> MemoryTable | None:
        if name not in self._tables:
            return None
        caller.require_name(name)
        return MemoryTable(name, self._tables[name], self._peers)

    def tables(self, pattern: str, caller: Caller) -> dict[str, TableEntry]:
        return {
            name: TableEntry("table", partial(pa.schema, rows.schema), len(rows))
            for name, rows in self._tables.items()
            if matches_pattern(name, pattern) and caller.may_read(name)
        }


class MemoryReader(SplitReader):
    handles = RowRange

    def __init__(self, tables: Mapping[str, pa.Table]) -> None:
        self._tables = tables

    def access_path(self, split: Split, lease: Lease | None) -> AccessPath | None:
        return AccessPath("memory")

    def read(self, split: Split, source: Source, context: ReadContext) -> Batches:
        assert isinstance(split.handle, RowRange) and isinstance(source, MemoryRead)
        rows = self._tables[split.table.name].slice(split.handle.first, SPLIT_ROWS).select(source.columns)
        yield from context.execution.workers.run(rows.to_batches)


def memory_connector(folder: Path, runtime: Runtime) -> Connector:
    tables = {path.stem.lower(): pq.read_table(path) for path in folder.glob("*.parquet")}
    return Connector(MemoryCatalog(tables, runtime.peers), MemoryReader(tables))


if __name__ == "__main__":
    assembly.PLUGINS.append(partial(memory_connector, Path(sys.argv.pop(1))))
    cli.main()
