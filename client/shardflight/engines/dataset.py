"""A scan as a pyarrow Dataset, which DuckDB and other Arrow engines push projections and filters into."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
from pyarrow import fs

from shardflight.engines.conditions import UNKNOWN, Condition
from shardflight.engines.expressions import analyse
from shardflight.engines.source import Source
from shardflight.partition import Partition
from shardflight.plan import Plan, read_batches

Columns = list[str] | Mapping[str, pc.Expression] | None
Names = frozenset[str] | None


class ScanDataset(ds.UnionDataset):  # type: ignore[misc]
    """Each `scanner` is a new read. The inherited `to_table`, `to_batches` and `take` go through it."""

    def __init__(self, source: Source, restriction: pc.Expression | None = None) -> None:
        # Code that goes straight to the C++ object must get an error, not a crash or an empty table.
        trap = ds.FileSystemDataset.from_paths(
            ["/dev/null/a Shardflight dataset is read through its scanner() method"],
            schema=source.schema,
            format=ds.IpcFileFormat(),
            filesystem=fs.LocalFileSystem(),
        )
        super().__init__(source.schema, [trap])
        self._source = source
        self._restriction = restriction

    def __reduce__(self) -> tuple[Any, ...]:
        return ScanDataset, (self._source, self._restriction)

    def scanner(
        self, columns: Columns = None, filter: pc.Expression | None = None, **options: Any
    ) -> ds.Scanner:
        def read(names: Names, condition: Condition) -> Iterator[pa.RecordBatch]:
            yield from read_batches(self._source.plan(names, condition))

        return _scanner(self._source, read, columns, _both(self._restriction, filter), options)

    def filter(self, expression: pc.Expression) -> ScanDataset:
        return ScanDataset(self._source, _both(self._restriction, expression))

    def count_rows(self, filter: pc.Expression | None = None, **options: Any) -> int:
        return int(self.scanner([], filter, **options).count_rows())

    def head(
        self, num_rows: int, columns: Columns = None, filter: pc.Expression | None = None, **options: Any
    ) -> pa.Table:
        if filter is not None or self._restriction is not None:
            return self.scanner(columns, filter, **options).head(num_rows)

        def read(names: Names, _: Condition) -> Iterator[pa.RecordBatch]:
            yield from read_batches(self._source.plan(names, limit=num_rows))

        return _scanner(self._source, read, columns, None, options).head(num_rows)

    def get_fragments(self, filter: pc.Expression | None = None) -> Iterator[Fragment]:
        expression = _both(self._restriction, filter)
        condition = UNKNOWN if expression is None else analyse(expression, self.schema)[0]
        family = _Family(self._source, condition)
        return (Fragment(family, position, expression) for position in range(len(family.whole)))

    def sort_by(self, *arguments: Any, **options: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).sort_by(*arguments, **options)

    def join(self, *arguments: Any, **options: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).join(*arguments, **options)

    def join_asof(self, *arguments: Any, **options: Any) -> ds.Dataset:
        return ds.dataset(self.to_table()).join_asof(*arguments, **options)


class Fragment:
    """One partition, with the reading methods of pyarrow's fragments."""

    def __init__(self, family: _Family, position: int, restriction: pc.Expression | None) -> None:
        self._family = family
        self._position = position
        self._restriction = restriction
        self.physical_schema = family.source.schema
        self.partition_expression = pc.scalar(True)

    def scanner(
        self,
        schema: pa.Schema | None = None,
        columns: Columns = None,
        filter: pc.Expression | None = None,
        **options: Any,
    ) -> ds.Scanner:
        def read(names: Names, _: Condition) -> Iterator[pa.RecordBatch]:
            wanted = self._family.source.project(names).names
            for batch in self._family.partition(self._position, names).to_reader():
                yield batch if batch.num_columns == len(wanted) else batch.select(wanted)

        return _scanner(self._family.source, read, columns, _both(self._restriction, filter), options)

    def to_table(self, *arguments: Any, **options: Any) -> pa.Table:
        return self.scanner(*arguments, **options).to_table()

    def to_batches(self, *arguments: Any, **options: Any) -> Iterator[pa.RecordBatch]:
        yield from self.scanner(*arguments, **options).to_batches()

    def count_rows(self, filter: pc.Expression | None = None, **options: Any) -> int:
        return int(self.scanner(None, [], filter, **options).count_rows())


class _Family:
    """The fragments of one call. Engines name columns later, so they share a plan a projection."""

    def __init__(self, source: Source, condition: Condition) -> None:
        self.source = source
        self.whole = source.plan(None, condition)
        self._condition = condition
        self._narrowed: dict[Names, Plan] = {}
        self._lock = threading.Lock()

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self.source, "whole": list(self.whole), "_lock": None}

    def partition(self, position: int, names: Names) -> Partition:
        # Only whole shards stand for the same documents in another plan.
        divided = any(each.shard is None or each.part for each in self.whole)
        if self._lock is None or divided or self.source.project(names) == self.source.schema:
            return self.whole[position]
        with self._lock:
            if names not in self._narrowed:
                self._narrowed[names] = self.source.plan(names, self._condition)
        wanted = _identity(self.whole[position])
        return next(
            (each for each in self._narrowed[names] if _identity(each) == wanted), self.whole[position]
        )


def _identity(partition: Partition) -> tuple[object, ...]:
    return partition.index, partition.uuid, partition.shard, partition.part


def _both(left: pc.Expression | None, right: pc.Expression | None) -> pc.Expression | None:
    return right if left is None else left if right is None else left & right


def _scanner(
    source: Source,
    read: Callable[[Names, Condition], Iterator[pa.RecordBatch]],
    columns: Columns,
    expression: pc.Expression | None,
    options: Mapping[str, Any],
) -> ds.Scanner:
    """Reads what the projection and the filter need, and applies both: engines do not check them again."""
    condition, needed = (UNKNOWN, set()) if expression is None else analyse(expression, source.schema)
    if isinstance(columns, Mapping):
        needed = needed.union(*(analyse(each, source.schema)[1] for each in columns.values()))
    else:
        needed = needed.union(source.schema.names if columns is None else columns)
    names = frozenset(needed) if needed <= set(source.schema.names) else None
    given = {key: value for key, value in options.items() if value is not None}
    return ds.Scanner.from_batches(
        read(names, condition), schema=source.project(names), columns=columns, filter=expression, **given
    )
