"""The acceleration files that one pin holds, and how they serve each scan of a segment."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial

import pyarrow as pa
from msgspec.structs import replace

from flight_server.core.buffers import Mask
from flight_server.index.columns import Column, assemble, digest_of, separate_reads
from flight_server.index.mapping import Field
from flight_server.index.shard_reader import Selection
from flight_server.lucene.acceleration.covering import CACHE, COVERING, CoveringReader, with_covered
from flight_server.lucene.acceleration.demand import RequestedColumns
from flight_server.lucene.acceleration.files import DerivedFile, Header
from flight_server.lucene.acceleration.parts import assembled
from flight_server.lucene.acceleration.proofs import PROOF, from_twin, proved
from flight_server.lucene.acceleration.segments import Finish, RawBatch, Segment
from flight_server.lucene.acceleration.skipping import SKIPPING, paths_tested, possible_blocks
from flight_server.lucene.acceleration.store import PROFILES, AccelerationStore, FileKey
from flight_server.lucene.acceleration.usage import ProfileQueue, Usage
from flight_server.telemetry import metrics

VIEW = "materialized_view"

# Reads columns in the ordinary way.
ReadColumns = Callable[[Sequence[Column]], Iterator[RawBatch]]


@dataclass
class SegmentAcceleration:
    """The files that serve one scan of one segment, by the path of a read or of a part of one."""

    summaries: dict[str, DerivedFile] = field(default_factory=dict)
    blocks: Mask | None = None
    covered: dict[str, DerivedFile] = field(default_factory=dict)
    proved: dict[str, DerivedFile] = field(default_factory=dict)
    # The reads that the profile serves, each with its parts.
    parts: dict[str, list[Column]] = field(default_factory=dict)

    @property
    def give_columns(self) -> bool:
        return bool(self.covered or self.proved)


class PinnedFiles:
    """A pin's files, fixed at first use because a resumed stream needs its batches to end where they did."""

    def __init__(
        self,
        store: AccelerationStore,
        usage: Usage,
        unprofiled: ProfileQueue,
        demand: RequestedColumns | None,
    ) -> None:
        self.usage = usage
        self.unprofiled = unprofiled
        self._store = store
        self._shard_dir = store.shard_dir(usage.folder)
        self._demand = demand
        self._lock = threading.Lock()
        self._listing: tuple[FileKey, ...] | None = None
        self._held: dict[FileKey, DerivedFile] = {}

    def may_serve(self, reads: Mapping[str, Column]) -> bool:
        """Returns whether the shard has any acceleration file, and records the columns asked for."""
        if self._demand is not None:
            self._demand.note(reads.values())
        return bool(self.listing())

    def acceleration(
        self,
        segment: Segment,
        reads: Mapping[str, Column],
        parts: Mapping[str, list[Column]],
        selection: Selection,
        is_quick: Callable[[Field], bool],
    ) -> SegmentAcceleration:
        """Chooses a scan's files. A profile may serve `parts`; `is_quick` judges a field's doc values."""
        chosen, tested = SegmentAcceleration(), paths_tested(selection.test) if selection.test else set()
        part_keys = {part.key for each in parts.values() for part in each}
        wanted = {
            COVERING: {column.key for column in reads.values()},
            SKIPPING: {reads[path].key for path in tested if path in reads},
            PROOF: part_keys,
            CACHE: part_keys,
        }
        files = self.by_key(segment, wanted)
        for path, column in reads.items():
            if path in tested and column.key in files[SKIPPING]:
                chosen.summaries[path] = files[SKIPPING][column.key]
            if column.key in files[COVERING]:
                chosen.covered[path] = files[COVERING][column.key]
        for path, own in parts.items():
            uncached = [part for part in own if part.key not in files[CACHE]]
            if path not in chosen.covered and all(
                part.key in files[PROOF] and (part.twin is None or is_quick(part.twin)) for part in uncached
            ):
                chosen.parts[path] = own
        for part in (part for own in chosen.parts.values() for part in own):
            if part.key in files[CACHE]:
                chosen.covered.setdefault(part.path, files[CACHE][part.key])
            elif part.path not in chosen.covered:
                chosen.proved[part.path] = files[PROOF][part.key]
        if selection.test is not None and chosen.summaries:
            chosen.blocks = possible_blocks(selection.test, chosen.summaries)
        return chosen

    def by_key(self, segment: Segment, wanted: Mapping[str, set[str]]) -> dict[str, dict[str, DerivedFile]]:
        """Returns, for each kind of file, those that serve the wanted columns here, by column key."""
        found: dict[str, dict[str, DerivedFile]] = {kind: {} for kind in wanted}
        for file in self._files(segment, lambda h: not wanted.get(h.kind, set()).isdisjoint(h.columns)):
            if file.rows.includes(segment.rows):
                header = file.header
                found[header.kind] = (
                    dict.fromkeys(header.columns.keys() - header.refuted, file) | found[header.kind]
                )
        return found

    def proves(self, segment: Segment, columns: Sequence[Column]) -> bool:
        """Returns whether proofs show that the columns equal their doc values here, with no exception."""
        proofs = self.by_key(segment, {PROOF: {column.key for column in columns}})[PROOF]
        return all(it.key in proofs and it.key not in proofs[it.key].header.exceptions for it in columns)

    def profile(self, segment: Segment) -> list[Header]:
        """Returns the headers of the segment's proofs and caches."""
        files = self._files(segment, lambda header: header.name == PROFILES)
        return [file.header for file in files if file.rows.includes(segment.rows)]

    def verified(self, segment: Segment, fields: Sequence[Field]) -> list[bool]:
        """Returns, for each field, whether a proof shows that the segment indexed it as it is mapped."""
        digests = [*map(digest_of, fields)]
        files = self._files(segment, lambda header: any(each in header.verified for each in digests))
        shown = {each for file in files if file.rows.includes(segment.rows) for each in file.header.verified}
        return [each in shown for each in digests]

    def read(
        self, columns: Sequence[Column], chosen: SegmentAcceleration, read: ReadColumns
    ) -> Iterator[Finish]:
        reads = separate_reads(columns)
        whole = {path: column for path, column in reads.items() if path not in chosen.parts}
        parts = whole | {part.path: part for own in chosen.parts.values() for part in own}
        keys: dict[DerivedFile, dict[str, str]] = defaultdict(dict)
        for path, file in chosen.covered.items():
            keys[file][path] = parts[path].key
        readers = [CoveringReader(file, each) for file, each in keys.items()]
        left = [
            each for path, each in whole.items() if path not in chosen.covered and path not in chosen.proved
        ]
        left += [from_twin(parts[path]) for path in chosen.proved if parts[path].twin]
        kinds = {file.header.kind for file in (*chosen.covered.values(), *chosen.proved.values())}

        def batch(arrays: dict[str, pa.Array], size: int) -> pa.RecordBatch:
            built = {path: assembled(reads[path], arrays, size) for path in chosen.parts}
            return assemble(columns, arrays | built, size)

        def finish(piece: RawBatch) -> list[pa.RecordBatch]:
            documents = piece.documents
            arrays = dict(zip((column.path for column in left), piece.convert().columns, strict=True))
            for path, file in chosen.proved.items():
                arrays[path] = proved(file, parts[path], documents, arrays.get(path))
            for kind in kinds:
                metrics.ACCELERATED_ROWS.labels(kind).inc(len(documents))
            return [batch(*each) for each in with_covered(readers, documents, arrays)]

        for piece in read([replace(column, name=column.path) for column in left]):
            yield partial(finish, piece)

    def note_view(self, name: str, lists: tuple[str, ...]) -> None:
        if self._demand is not None:
            self._demand.note_view(name, lists)

    def partials(self, segment: Segment, name: str, basis: str, keys: Sequence[str]) -> DerivedFile | None:
        """Returns a view's partial aggregates, if they were made from exactly these rows and columns."""

        def is_alike(header: Header) -> bool:
            is_same_view = (header.kind, header.name, header.basis) == (VIEW, name, basis)
            return is_same_view and header.columns.keys() >= {*keys}

        return next(
            (file for file in self._files(segment, is_alike) if file.rows.same_as(segment.rows)), None
        )

    def listing(self) -> tuple[FileKey, ...]:
        with self._lock:
            if self._listing is None:
                self._listing = self._store.entries(self._shard_dir)
            return self._listing

    @cached_property
    def _by_segment(self) -> dict[str, list[FileKey]]:
        entries: dict[str, list[FileKey]] = {}
        for entry in self.listing():
            entries.setdefault(entry.segment_id, []).append(entry)
        return entries

    def _files(self, segment: Segment, is_wanted: Callable[[Header], bool]) -> Iterator[DerivedFile]:
        for entry in self._by_segment.get(segment.id, ()):
            header = (
                self._held[entry].header if entry in self._held else self._store.peek(self._shard_dir, entry)
            )
            if header is None or is_wanted(header):
                file = self._opened(entry)
                if file is not None and is_wanted(file.header):
                    yield file

    def _opened(self, entry: FileKey) -> DerivedFile | None:
        """Returns the file as first opened, even if it has since been removed or replaced."""
        found = self._store.open(self._shard_dir, entry)
        held = self._held.get(entry) if found is None else self._held.setdefault(entry, found)
        return None if held is None or held.is_damaged else held
