"""A Parquet file's footer: its columns, and the places and bounds of its row groups."""

from __future__ import annotations

import json
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from flight_server.connectors.files.readers.column_types import is_local_time, plain
from flight_server.connectors.files.readers.contents import Contents
from flight_server.connectors.files.readers.lakes import table_in_footer
from flight_server.storage.stores import Entry, Range
from shardflight.formats.columnar import spaced_labels
from shardflight.formats.description import Description, description_in_schema
from shardflight.formats.geometry import GeometryColumns, find_geometries

# A file up to this size takes one request.
TAIL_BYTES = 16 << 10
_KEPT_FOOTER_BYTES = 16 << 20
_MAX_FOOTER_BYTES = 256 << 20
_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


class Footer:
    def __init__(self, contents: Contents) -> None:
        size, file = contents.size, contents.file
        tail = bytes(contents.read(max(0, size - TAIL_BYTES), size))
        self.length = int.from_bytes(tail[-8:-4], "little") + 8
        if not tail.endswith(b"PAR1") or self.length > min(size, _MAX_FOOTER_BYTES):
            raise contents.file.refusal(
                "it is not Parquet, or is cut short or encrypted; mend it, or exclude it."
            )
        before = contents.read(size - self.length, size - len(tail))
        with file.reading():
            parquet = pq.ParquetFile(pa.BufferReader(b"".join((before, tail))))
            self.metadata = parquet.metadata
            self.schema = parquet.schema_arrow
        if reason := table_in_footer(self.metadata):
            raise file.refusal(reason)
        self._file = file
        self._leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(parquet.reader.column_paths):
            self._leaves.setdefault(path[0], []).append(leaf)
        if len(self._leaves) < len(self.schema):
            raise contents.file.refusal("two of its columns have one name; rename one of them.")
        self.groups = range(self.metadata.num_row_groups)

    def fields(self) -> list[pa.Field]:
        return [*map(plain, [*self.geometries.schema, *self._constants.values(), *(self._labels or ())[:1]])]

    def labels(self, groups: Sequence[int], wanted: Collection[str]) -> dict[str, pa.Array]:
        """The column of pandas' row labels for these row groups, if it is wanted and only metadata has it."""
        if self._labels is None or self._labels[0].name not in wanted:
            return {}
        field, labels = self._labels
        starts = np.cumsum([0, *map(self.rows, self.groups)])
        rows = np.concatenate([np.arange(starts[group], starts[group + 1]) for group in groups])
        return {field.name: pa.array(labels.start + labels.step * rows)}

    @cached_property
    def _labels(self) -> tuple[pa.Field, range] | None:
        return spaced_labels(self.schema, lambda: int(self.metadata.num_rows))

    @cached_property
    def geometries(self) -> GeometryColumns:
        return find_geometries(self._file, self.schema, self.metadata.schema)

    @cached_property
    def description(self) -> Description | None:
        return description_in_schema(self._file, self.schema)

    @cached_property
    def _constants(self) -> dict[str, pa.Field]:
        """The columns that only the description holds, in a part of a partitioned export."""
        found = self.description
        return {name: found.columns.field(name) for name in found.constants} if found else {}

    def own_name(self, name: str, taken: Collection[str]) -> str | None:
        """Returns the file's name for a column. Case counts only where the collection has both spellings."""
        own = name if name in self._leaves else self._by_lower_case.get(name.lower())
        return own if own == name or own not in taken else None

    def leaves(self, names: Iterable[str], taken: Collection[str]) -> list[int]:
        own = (self.own_name(name, taken) for name in names)
        return [leaf for name in own if name is not None for leaf in self._leaves[name]]

    def rows(self, group: int) -> int:
        return int(self.metadata.row_group(group).num_rows)

    def chunks(self, group: int, leaves: Iterable[int] | None = None) -> list[Range]:
        described, found = self.metadata.row_group(group), []
        for chunk in map(described.column, range(described.num_columns) if leaves is None else leaves):
            start = min(filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0)
            found.append((start, start + chunk.total_compressed_size))
        return found

    def bounds(self, field: pa.Field, taken: Collection[str]) -> list[pa.Array]:
        """Returns each group's least and greatest values, and whether it has nulls and values, if known."""
        count = len(self.groups)
        unknown = [*[pa.nulls(count, field.type)] * 2, *[pa.nulls(count, pa.bool_())] * 2]
        if (own := self.own_name(field.name, taken)) is None:
            if field.name in self._constants or (self._labels and self._labels[0].name == field.name):
                return unknown
            return [*[pa.nulls(count, field.type)] * 2, pa.repeat(True, count), pa.repeat(False, count)]
        kind, leaf = plain(self.schema.field(own)).type, self._leaves[own][0]
        converted = {kind, field.type} if kind != field.type else set()
        if types.is_nested(kind) or not converted.isdisjoint((pa.string(), pa.binary(), pa.bool_())):
            return unknown
        if is_local_time(kind) and getattr(field.type, "tz", None):  # the collection's zone moves them
            return unknown
        found = [self.metadata.row_group(group).column(leaf).statistics for group in self.groups]
        nulls = [each.null_count if each is not None and each.has_null_count else None for each in found]
        ends = ("min", "max")
        try:
            if types.is_timestamp(kind):  # Python's times stop at microseconds
                unit = json.loads(self.metadata.schema.column(leaf).logical_type.to_json())["timeUnit"]
                kind, ends = pa.timestamp(_UNITS[unit], kind.tz), ("min_raw", "max_raw")
            least, greatest = (
                pa.array(
                    [getattr(each, end) if each is not None and each.has_min_max else None for each in found],
                    kind,
                ).cast(field.type)
                for end in ends
            )
        except (pa.ArrowException, KeyError, OverflowError, TypeError, ValueError):
            return unknown
        if types.is_floating(field.type):  # older writers let NaN in, and then neither bound is one
            sound = pc.invert(pc.or_(pc.is_nan(least), pc.is_nan(greatest)))
            least, greatest = (pc.if_else(sound, each, None) for each in (least, greatest))
        has_nulls = [None if each is None else each > 0 for each in nulls]
        has_values = [None if each is None else each < self.rows(group) for group, each in enumerate(nulls)]
        return [least, greatest, pa.array(has_nulls, pa.bool_()), pa.array(has_values, pa.bool_())]

    @cached_property
    def _by_lower_case(self) -> dict[str, str]:
        return {name.lower(): name for name in self._leaves}


class Footers:
    """A cache of the footers last used, by file version. Planning and reading need the same ones."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: OrderedDict[tuple[str, Entry], Footer] = OrderedDict()
        self._bytes = 0

    def of(self, uri: str, contents: Contents) -> Footer:
        key = uri, contents.entry
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        footer = Footer(contents)
        with self._lock:
            if self._kept.setdefault(key, footer) is footer:
                self._bytes += _weight(footer)
            while self._bytes > _KEPT_FOOTER_BYTES:
                self._bytes -= _weight(self._kept.popitem(last=False)[1])
        return footer


def _weight(footer: Footer) -> int:
    return footer.length + 2048
