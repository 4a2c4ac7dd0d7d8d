"""What one pin has of acceleration files, and how they serve each scan of a segment."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import pyarrow as pa
from msgspec.structs import replace

from flight_server.schema.buffers import Mask
from flight_server.schema.columns import Column, Origin, assemble, separate_reads
from flight_server.sources.accelerated.covering import COVERING, Cover, with_covered
from flight_server.sources.accelerated.demand import Demand
from flight_server.sources.accelerated.files import DerivedFile, Header
from flight_server.sources.accelerated.proofs import EXCEPTIONS, PROOF, PROOFS_OWNER, Proof, Trial, from_twin
from flight_server.sources.accelerated.segments import Finish, Piece, Segment
from flight_server.sources.accelerated.skipping import SKIPPING, paths_tested, possible_blocks
from flight_server.sources.accelerated.store import Entry, NoRoom, Store
from flight_server.sources.snapshot import Selection
from flight_server.telemetry import metrics

VIEW = "materialized_view"

# Reads columns in the ordinary way.
ReadColumns = Callable[[Sequence[Column]], Iterator[Piece]]

_FEWEST_PROVED_ROWS = 256
_NOT_STORED = ("_index", "_score", "_seq_no", "_primary_term", "_version")


@dataclass
class Aids:
    """For one scan of one segment. All is by the path of a read."""

    summaries: dict[str, DerivedFile] = field(default_factory=dict)
    blocks: Mask | None = None
    covered: dict[str, DerivedFile] = field(default_factory=dict)
    proved: dict[str, DerivedFile] = field(default_factory=dict)
    untried: list[str] = field(default_factory=list)

    @property
    def give_columns(self) -> bool:
        return bool(self.covered or self.proved or self.untried)


class PinnedFiles:
    """The files are those of its first use: a resumed stream needs its batches to end where they did."""

    def __init__(self, store: Store, folder: str, demand: Demand | None) -> None:
        self._store = store
        self._folder = folder
        self._shelf = store.shelf(folder)
        self._demand = demand
        self._lock = threading.Lock()
        self._entries: dict[str, list[Entry]] | None = None
        self._may_prove = False
        self._held: dict[Entry, DerivedFile] = {}

    def may_serve(self, columns: Sequence[Column]) -> bool:
        """Also notes what is asked for."""
        reads = separate_reads(columns).values()
        if self._demand is not None:
            self._demand.note(reads)
        return bool(self._listed()) or (self._may_prove and any(each.twin for each in reads))

    def aids(
        self,
        segment: Segment,
        columns: Sequence[Column],
        selection: Selection,
        is_quick: Callable[[Column], bool],
    ) -> Aids:
        """`is_quick` tells whether a column can be had quickly, and without stored fields."""
        reads, aids = separate_reads(columns), Aids()
        tested = paths_tested(selection.test) if selection.test else set()
        refuted = set()

        def may_serve(header: Header) -> bool:
            paths = tested if header.kind == SKIPPING else () if header.kind == VIEW else reads
            return any(path in reads and reads[path].key in header.columns for path in paths)

        for file in self._files(segment, may_serve):
            kind, keys = file.header.kind, file.header.columns
            served = [path for path, column in reads.items() if column.key in keys]
            refuted |= {path for path in served if reads[path].key in file.header.refuted}
            if not file.rows.includes(segment.rows):
                continue
            if kind == COVERING:
                aids.covered = dict.fromkeys(served, file) | aids.covered
            elif kind == SKIPPING:
                aids.summaries |= dict.fromkeys(tested.intersection(served), file)
            elif kind == PROOF:
                aids.proved |= {path: file for path in served if path not in refuted}
        aids.proved = {path: file for path, file in aids.proved.items() if path not in aids.covered}
        if selection.test is not None and aids.summaries:
            aids.blocks = possible_blocks(selection.test, aids.summaries)
        is_whole = selection.takes_all and aids.blocks is None and len(segment.rows) >= _FEWEST_PROVED_ROWS
        if self._may_prove and is_whole:
            left = [
                each for path, each in reads.items() if path not in aids.covered and path not in aids.proved
            ]
            # A proof gains little unless it spares the read all of its stored fields.
            if any(each.twin for each in left) and all(
                each.path not in refuted and _spares_source(each, is_quick) for each in left
            ):
                aids.untried = [each.path for each in left if each.twin]
        return aids

    def read(
        self, segment: Segment, columns: Sequence[Column], aids: Aids, read: ReadColumns
    ) -> Iterator[Finish]:
        reads = separate_reads(columns)
        keys: dict[DerivedFile, dict[str, str]] = defaultdict(dict)
        for path, file in aids.covered.items():
            keys[file][path] = reads[path].key
        covers = [Cover(file, each) for file, each in keys.items()]
        proofs = {path: Proof(file, reads[path]) for path, file in aids.proved.items()}
        trials = [Trial(reads[path], len(segment.rows)) for path in aids.untried]
        left = [
            from_twin(c) if path in proofs else c for path, c in reads.items() if path not in aids.covered
        ]
        left += [trial.twin for trial in trials]

        def finish(piece: Piece) -> list[pa.RecordBatch]:
            documents = piece.documents
            arrays = dict(zip((column.path for column in left), piece.convert().columns, strict=True))
            for path, proof in proofs.items():
                arrays[path] = proof.exact(documents, arrays[path])
            for trial in trials:
                trial.compare(documents, arrays[trial.column.path], arrays.pop(trial.twin.path))
            for kind, used in ((COVERING, covers), (PROOF, proofs)):
                if used:
                    metrics.ACCELERATED_ROWS.labels(kind).inc(len(documents))
            return [assemble(columns, *each) for each in with_covered(covers, documents, arrays)]

        def remember() -> list[pa.RecordBatch]:
            self._remember(segment, trials)
            return []

        for piece in read([replace(column, name=column.path) for column in left]):
            yield partial(finish, piece)
        if trials:
            yield remember

    def note_view(self, name: str, lists: tuple[str, ...]) -> None:
        if self._demand is not None:
            self._demand.note_view(name, lists)

    def partials(self, segment: Segment, name: str, basis: str, keys: Sequence[str]) -> DerivedFile | None:
        """A view's, if they were made from these very rows and columns."""

        def is_alike(header: Header) -> bool:
            return (header.kind, header.name, header.basis) == (
                VIEW,
                name,
                basis,
            ) and header.columns.keys() >= {*keys}

        return next(
            (file for file in self._files(segment, is_alike) if file.rows.same_as(segment.rows)), None
        )

    def _remember(self, segment: Segment, trials: Sequence[Trial]) -> None:
        columns = {trial.column.key: trial.column.path for trial in trials}
        refuted = frozenset(trial.column.key for trial in trials if trial.is_refuted)
        header = Header(PROOF, PROOFS_OWNER, segment.id, segment.rows.packed(), columns, refuted=refuted)
        exceptions = [batch for trial in trials for batch in trial.exceptions()]
        with suppress(NoRoom):
            self._store.write(self._folder, segment, header, EXCEPTIONS, exceptions)

    def _listed(self) -> dict[str, list[Entry]]:
        with self._lock:
            if self._entries is None:
                self._may_prove = self._store.invites_writing(self._folder)
                self._entries = {}
                for entry in self._store.entries(self._shelf):
                    self._entries.setdefault(entry.segment_id, []).append(entry)
            return self._entries

    def _files(self, segment: Segment, is_wanted: Callable[[Header], bool]) -> Iterator[DerivedFile]:
        for entry in self._listed().get(segment.id, ()):
            header = self._held[entry].header if entry in self._held else self._store.peek(self._shelf, entry)
            if header is None or is_wanted(header):
                file = self._opened(entry)
                if file is not None and is_wanted(file.header):
                    yield file

    def _opened(self, entry: Entry) -> DerivedFile | None:
        """A file that has been removed or replaced since its first use is still the one to use."""
        found = self._store.open(self._shelf, entry)
        held = self._held.get(entry) if found is None else self._held.setdefault(entry, found)
        return None if held is None or held.is_damaged else held


def _spares_source(column: Column, is_quick: Callable[[Column], bool]) -> bool:
    if column.origin is Origin.METADATA:
        return column.path in _NOT_STORED
    return is_quick(from_twin(column) if column.twin else column)
