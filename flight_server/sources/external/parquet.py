"""Parquet: a file's footer, the bounds of its row groups, and only those chunks that a read needs."""

from __future__ import annotations

import io
import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from functools import cached_property, partial

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyarrow import types

from flight_server.sources.external.column_types import is_local_time, plain
from flight_server.sources.external.contents import Contents
from flight_server.sources.external.exports import Exported
from flight_server.sources.external.shape import Piece, Shape, unforeseen
from flight_server.sources.external.stores import Entry, Range
from shardflight.files.exports import DESCRIPTION
from shardflight.files.geometry import Geometries, find_geometries

# A file up to this size takes one request.
TAIL_BYTES = 16 << 10
_KEPT_FOOTER_BYTES = 16 << 20
_MAX_FOOTER_BYTES = 256 << 20
_HOLE_BYTES = 4 << 10
_FETCH_BYTES = 8 << 20
_BATCH_ROWS = 65_536
# Decoded, a column of repeated values is many times this.
_ENCODED_BATCH_BYTES = 3 << 19
_UNITS = {"milliseconds": "ms", "microseconds": "us", "nanoseconds": "ns"}


class Footer:
    def __init__(self, contents: Contents) -> None:
        size, file = contents.size, contents.excerpt()
        tail = bytes(contents.read(max(0, size - TAIL_BYTES), size))
        self.length = int.from_bytes(tail[-8:-4], "little") + 8
        if not tail.endswith(b"PAR1") or self.length > min(size, _MAX_FOOTER_BYTES):
            raise contents.refusal("it is not Parquet, or is cut short or encrypted; mend it, or exclude it.")
        before = contents.read(size - self.length, size - len(tail))
        with file.reading():
            parquet = pq.ParquetFile(pa.BufferReader(b"".join((before, tail))))
            self.metadata = parquet.metadata
            self.schema = parquet.schema_arrow
        self._file = file
        self._leaves: dict[str, list[int]] = {}
        for leaf, path in enumerate(parquet.reader.column_paths):
            self._leaves.setdefault(path[0], []).append(leaf)
        if len(self._leaves) < len(self.schema):
            raise contents.refusal("two of its columns have one name; rename one of them.")
        self.groups = range(self.metadata.num_row_groups)

    def fields(self) -> list[pa.Field]:
        constants = (self.exported.columns.field(name) for name in self.exported.constants)
        return [*map(plain, [*self.geometries.schema, *constants])]

    @cached_property
    def geometries(self) -> Geometries:
        return find_geometries(self._file, self.schema, self.metadata.schema)

    @cached_property
    def exported(self) -> Exported:
        """Without constants, unless the file is a part of a partitioned export."""
        text = (self.schema.metadata or {}).get(DESCRIPTION.encode(), b"").decode(errors="replace")
        found = Exported.described(self._file, text)
        # Other programs pass a schema's metadata on, also to a table whose columns they have changed.
        if (
            found is None
            or [it for it in found.columns.names if it not in found.constants] != self.schema.names
        ):
            return Exported(pa.schema([]))
        return found

    def own_name(self, name: str, taken: Collection[str]) -> str | None:
        """The case of a name counts only where the collection has both spellings."""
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
        """For each group its least and greatest values, and whether it has nulls and values, if known."""
        count = len(self.groups)
        unknown = [*[pa.nulls(count, field.type)] * 2, *[pa.nulls(count, pa.bool_())] * 2]
        if (own := self.own_name(field.name, taken)) is None:
            if field.name in self.exported.constants:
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
    """Those last used, by the file's version: planning and reading need the same ones."""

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


class ParquetReader:
    """`may_match` gives the row groups of a file that a condition leaves."""

    def __init__(self, shape: Shape, footers: Footers, may_match: Callable[[Footer], Sequence[int]]) -> None:
        self._shape = shape
        self._footers = footers
        self._may_match = may_match
        self._checked: tuple[pa.Schema, dict[str, str]] | None = None

    def chunks(self, contents: Contents, piece: Piece) -> Generator[Callable[[], pa.RecordBatch], None, None]:
        """Each is fetched, and leaves the decoding to its caller, who must do that before the next."""
        footer = self._footers.of(self._shape.definition.uri, contents)
        names = self._own_names(footer)
        leaves = footer.leaves(names, self._shape.names)
        groups = piece.groups
        if groups is None:
            groups = tuple(footer.groups if contents.size <= TAIL_BYTES else self._may_match(footer))
        if not leaves:
            contents.check_unchanged()
            for rows in map(footer.rows, groups):
                for done in range(0, rows, _BATCH_ROWS):
                    yield partial(footer.exported.batch, self._shape, {}, min(_BATCH_ROWS, rows - done))
            return
        for run, ranges in _runs(footer, groups, leaves):
            # A small file was fetched whole with its footer. Otherwise, each run lets go of the one before.
            held = contents if contents.size <= TAIL_BYTES else Contents(contents.store, contents.entry)
            if held is contents:
                held.read(0, held.size)
            else:
                held.hold(ranges)
            yield from self._decoded(held, footer, run, leaves, names)

    def _decoded(
        self, contents: Contents, footer: Footer, groups: list[int], leaves: list[int], names: dict[str, str]
    ) -> Generator[Callable[[], pa.RecordBatch], None, None]:
        file, left = contents.excerpt(), sum(map(footer.rows, groups))
        described = [footer.metadata.row_group(group) for group in groups]
        size = sum(each.column(leaf).total_uncompressed_size for each in described for leaf in leaves)
        rows = max(1, min(_BATCH_ROWS, _ENCODED_BATCH_BYTES * left // max(1, size)))
        with file.reading():
            reader = pq.ParquetFile(
                _Seekable(contents),
                metadata=footer.metadata,
                pre_buffer=False,
                page_checksum_verification=True,
            ).reader
            batches = reader.iter_batches(rows, groups, leaves, use_threads=False)

        def decode() -> pa.RecordBatch:
            nonlocal left
            with file.reading():
                if (batch := next(batches, None)) is None:
                    raise contents.refusal("it has fewer rows than its footer says.")
                left -= len(batch)
                if self._checks_edges(footer, names):
                    footer.geometries.check_edges(file, batch)
                found = {name: batch.column(own) for name, own in names.items()}
                return footer.exported.batch(self._shape, found, len(batch))

        while left > 0:
            yield decode

    def _checks_edges(self, footer: Footer, names: dict[str, str]) -> bool:
        """Looking for shapes also refuses those in another CRS, in a file that no sample showed."""
        kinds = (str(footer.schema.field(own).type) for own in names.values())
        has_curves = any("binary" in kind or "wkb" in kind for kind in kinds) and footer.geometries.curved
        return bool(has_curves) and self._shape.definition.edges is None

    def _own_names(self, footer: Footer) -> dict[str, str]:
        """What the file calls the wanted columns. Refuses a file that the planned types do not hold."""
        if (checked := self._checked) is not None and checked[0].equals(footer.schema):
            return checked[1]
        shape, names = self._shape, {}
        if shape.refuses_others:
            known = {footer.own_name(name, shape.names) for name in shape.names}
            for name in (name for name in footer.schema.names if name not in known):
                raise unforeseen(name)
        for field in shape.wanted:
            if (own := footer.own_name(field.name, shape.names)) is None:
                continue
            names[field.name] = own
            shape.check_holds(field.name, plain(footer.schema.field(own)).type, own)
        self._checked = footer.schema, names
        return names


def _runs(
    footer: Footer, groups: Sequence[int], leaves: list[int]
) -> Iterable[tuple[list[int], list[Range]]]:
    """Row groups to fetch together, with their ranges. Neighbouring chunks share a request."""
    run: list[int] = []
    chunks: list[Range] = []
    size = 0
    for at, group in enumerate(groups, 1):
        run.append(group)
        chunks += (own := footer.chunks(group, leaves))
        size += sum(end - start for start, end in own)
        if size >= _FETCH_BYTES or at == len(groups):
            ranges: list[Range] = []
            for start, end in sorted(chunks):
                if ranges and start - ranges[-1][1] <= _HOLE_BYTES and end - ranges[-1][0] <= _FETCH_BYTES:
                    ranges[-1] = ranges[-1][0], max(end, ranges[-1][1])
                else:
                    ranges.append((start, end))
            yield run, ranges
            run, chunks, size = [], [], 0


class _Seekable(io.RawIOBase):
    def __init__(self, contents: Contents) -> None:
        self._contents = contents
        self._at = 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = 0) -> int:
        self._at = offset + (0, self._at, self._contents.size)[whence]
        return self._at

    def tell(self) -> int:
        return self._at

    def read_buffer(self, size: int) -> pa.Buffer:
        data = self._contents.read(self._at, self._at + size)
        self._at += len(data)
        return pa.py_buffer(data)

    def read(self, size: int = -1) -> bytes:
        return bytes(self.read_buffer(self._contents.size if size < 0 else size))
