"""A pinned commit of one shard, as a source of rows."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from typing import Any, TypeVar

import jpype
import msgspec
import numpy as np
import pyarrow as pa
from msgspec.structs import replace

from flight_server.core.batches import Batches, Pace
from flight_server.core.buffers import Positions
from flight_server.core.workers import Workers
from flight_server.index.columns import Column, Origin, separate_reads
from flight_server.index.kinds import TEXTS, Kind
from flight_server.index.mapping import Field
from flight_server.index.shard_reader import GroupingReader, Selection
from flight_server.index.topology import IndexMetadata
from flight_server.index.unforeseen import Unforeseen
from flight_server.lucene.acceleration.parts import parts_by_path
from flight_server.lucene.acceleration.pinned import PinnedFiles, SegmentAcceleration
from flight_server.lucene.acceleration.proofs import PROOF, Comparison
from flight_server.lucene.acceleration.segments import Finish, RawBatch, Segment
from flight_server.lucene.acceleration.skipping import BLOCK, SKIPPING
from flight_server.lucene.acceleration.usage import fewest_profiled_rows
from flight_server.lucene.errors import KernelError, java_errors
from flight_server.lucene.grouping import KernelGrouping, Turn, doc_value_fields
from flight_server.lucene.history import CommitHistory
from flight_server.lucene.origins import OriginChooser, may_be_derived
from flight_server.lucene.readers import CommitPool, OpenCommit
from flight_server.lucene.scan import BatchSizer, Report, SegmentBatcher
from flight_server.operators.grouping import Grouping
from flight_server.telemetry import metrics

_T = TypeVar("_T")

_SOURCE = Column("_source", "_source", Kind.JSON, origin=Origin.METADATA)
_SPLIT_SAMPLE = 4096
_SMALL_BATCH_BYTES = 256 << 10
_VALUE_BYTES = 8


class LuceneShardReader(GroupingReader):
    """A shard's rows, read from the files of one open commit."""

    def __init__(
        self,
        readers: CommitPool,
        reader: OpenCommit,
        index: str,
        shard: int,
        definition: IndexMetadata,
        files: PinnedFiles,
    ) -> None:
        self.files = files
        self._readers = readers
        self._kernel = reader.kernel
        self.reader = reader
        self._index = index
        self._shard = shard
        self.definition = definition

    def scan(self, columns: Sequence[Column], selection: Selection) -> Batches:
        batches = self._pipelined(columns, selection)
        hint = selection.top or selection.test or selection.sample
        is_selective = selection.query or selection.seq_nos or hint
        return _joined(batches) if is_selective and columns and selection.enough is None else batches

    def scan_in_step(self, columns: Sequence[Column], selection: Selection) -> Batches:
        """Scans with no read-ahead: no batch is made before it is asked for."""
        return _in_step(self._kernel.workers, self._batches(columns, selection))

    def count(self, selection: Selection) -> int:
        if selection.segments is not None:
            return sum(batch.num_rows for batch in self.scan([], selection))
        run = self._kernel.call if selection.query is None else self._kernel.workers.run
        return run(java_errors()(lambda: int(self._select(selection).countUpTo(2**63 - 1))))

    def groups(
        self, columns: Sequence[Column], selection: Selection, grouping: Grouping, pace: Pace
    ) -> Generator[pa.RecordBatch, None, Selection | None]:
        if (fields := doc_value_fields(columns, grouping)) is None:
            return selection
        workers, offered = self._kernel.workers, list[int]()

        def turns() -> Generator[Turn, None, None]:
            offered.extend(self._with_exact_doc_values(columns, selection))
            own = KernelGrouping(grouping, columns, fields)
            yield from own.turns(self._kernel, self._select(selection, reusable=True), offered)

        with (
            self._naming_shard(),
            closing(_in_step(workers, turns(), lambda turn: turn.is_last)) as each_turn,
        ):
            for turn in each_turn:
                pace(turn.rows, turn.rows * _VALUE_BYTES * len(columns))
                metrics.GROUPED_ROWS.inc(turn.rows)
                if any(map(_needs_proof, columns)):
                    metrics.ACCELERATED_ROWS.labels(PROOF).inc(turn.rows)
                if turn.groups is not None:
                    yield turn.groups
        done = set(offered).difference(turn.refused)
        left = tuple(number for number in self._numbers(selection) if number not in done)
        return replace(selection, segments=left) if left else None

    def history(self) -> CommitHistory:
        return CommitHistory(self._kernel, self.reader)

    def keep_alive(self) -> None:
        pass

    def close(self) -> None:
        self._readers.release(self.reader)

    def segments(self) -> list[Segment]:
        return self._readers.segments(self.reader)

    def acceleration(self, columns: Sequence[Column], selection: Selection) -> list[SegmentAcceleration]:
        """What a scan would use for each segment."""
        reads = separate_reads(columns)
        work = partial(
            self._acceleration, reads, parts_by_path(reads) if selection.profiled else {}, selection
        )
        return [*self._kernel.workers.run(java_errors()(work)).values()]

    def read_segment(
        self, segment: Segment, columns: Sequence[Column], on_failure: Callable[[Column], None]
    ) -> Iterator[tuple[Positions, pa.RecordBatch]]:
        """Batches with their document numbers, each made when it is asked for and with no acceleration.

        A column that cannot hold some value is passed to `on_failure`, and the others are read on.
        """

        def report(unforeseen: Unforeseen, documents: Positions) -> None:
            self._note_odd(unforeseen, documents)
            for column in columns:
                if unforeseen.concerns(column):
                    on_failure(column)

        def pieces() -> Generator[tuple[Positions, pa.RecordBatch], None, None]:
            if (scan := self._select(Selection()).scan(segment.number)) is not None:
                own = self._pieces(BatchSizer(columns, None), report)
                for piece in self._of_segment(scan, segment.number, own, columns):
                    yield piece.documents, piece.convert()

        yield from _in_step(self._kernel.workers, pieces())

    def comparisons(
        self, segment: Segment, columns: Sequence[Column], pause: Callable[[int], None]
    ) -> list[Comparison]:
        """The columns compared with their doc values. `pause` is given each batch's number of rows."""
        comparisons = {column.path: Comparison(column, len(segment.rows)) for column in columns}
        read = [*columns, *(comparison.twin for comparison in comparisons.values() if comparison.twin)]
        read = [replace(column, name=column.path) for column in read]
        for documents, batch in self.read_segment(
            segment, read, lambda column: comparisons[column.path].fail()
        ):
            for path, comparison in comparisons.items():
                comparison.compare(
                    documents, batch[path], batch[comparison.twin.path] if comparison.twin else None
                )
            pause(len(documents))
        return [*comparisons.values()]

    def has_many_terms(self, segment: Segment, field: Field) -> bool:
        return field.kind in TEXTS and self.ask(
            lambda java: bool(java.hasManyTerms(segment.number, field.path))
        )

    def ask(self, question: Callable[[Any], _T]) -> _T:
        """Runs short work on the kernel's ShardCommit."""
        return self._kernel.call(lambda: question(self.reader.java))

    def documents(self, selection: Selection, most: int, most_bytes: int) -> pa.Array:
        """The first `_source` texts."""

        def work() -> pa.Array:
            found, rows, size = [pa.array([], pa.string())], 0, 0
            with closing(self._batches([_SOURCE], replace(selection, accelerate=False))) as batches:
                for batch in batches:
                    found.append(batch.column(0).storage[: most - rows])
                    rows, size = rows + len(found[-1]), size + batch.nbytes
                    if rows >= most or size >= most_bytes:
                        break
            return pa.concat_arrays(found)

        return self._kernel.call(work)

    def try_documents(self) -> None:
        """Raises if only the node can give this index's documents."""
        if not self.definition.has_seq_nos:
            raise KernelError("the index keeps no sequence numbers")
        if may_be_derived(self.definition):
            self._kernel.call(
                lambda: self._kernel.Projection(True, True, False).derive(self._deriving_model())
            )

    def try_query(self, selection: Selection) -> tuple[bool, str]:
        """Whether any row can match, and the statistics for scoring. Raises if the node is needed."""

        def work() -> tuple[bool, str]:
            selected = self._select(selection)
            if (guards := selection.guards) is not None:
                model, dsl = self._kernel.model(self.definition), msgspec.json.encode(guards.query).decode()
                selected.checkAllowed(
                    model,
                    self._index,
                    self._shard,
                    dsl,
                    selection.now,
                    guards.allow_expensive,
                    guards.max_clauses,
                )
            return bool(selected.canMatch()), str(selected.statistics()) if selection.scored else ""

        return self._kernel.call(work)

    def split_points(self, parts: int) -> list[int]:
        """Ascending values of _seq_no, each the first of a part after the first part."""
        sample = self._kernel.call(
            lambda: np.array(self.reader.java.sampleSeqNos(max(_SPLIT_SAMPLE, parts * 8)))
        )
        sample.sort()
        return sorted({int(sample[len(sample) * part // parts]) for part in range(1, parts) if len(sample)})

    def _pipelined(self, columns: Sequence[Column], selection: Selection) -> Batches:
        """Reads on while the last rows are converted and sent, so that one shard can use two cores."""
        workers, unfinished = self._kernel.workers, self._unfinished(columns, selection)
        try:
            # Reading on would only delay the first batch, for which a client is waiting.
            yield from _drained(workers.run(java_errors()(lambda: next(unfinished, list)())))
        except BaseException:
            workers.run(unfinished.close)
            raise
        with closing(workers.ahead(unfinished)) as rest:
            for finish in rest:
                batches = workers.run(java_errors()(finish))
                del finish  # it holds the rows as they were read
                yield from _drained(batches)

    def _batches(self, columns: Sequence[Column], selection: Selection) -> Batches:
        with closing(self._unfinished(columns, selection)) as unfinished:
            for finish in unfinished:
                yield from java_errors()(finish)()

    def _unfinished(self, columns: Sequence[Column], selection: Selection) -> Generator[Finish, None, None]:
        with closing(self._read(columns, selection)) as steps, self._naming_shard():
            yield from iter(java_errors()(lambda: next(steps, None)), None)

    @contextmanager
    def _naming_shard(self) -> Iterator[None]:
        try:
            yield
        except KernelError as error:
            if self.reader.fixed_key:
                raise
            raise KernelError(
                f"Shard {self._shard} of {self._index!r} failed on disk ({error}); try read='rest'."
            ) from None

    def _with_exact_doc_values(self, columns: Sequence[Column], selection: Selection) -> Sequence[int]:
        """The selection's segments in which every one of the columns equals its doc values."""
        numbers, doubted = self._numbers(selection), [*filter(_needs_proof, columns)]
        has_files = selection.accelerate and self.files.may_serve(separate_reads(columns))
        if not doubted:
            return numbers
        files = self.files.listing() if has_files and selection.profiled else ()

        def find() -> set[int]:
            origins = self._origins(doubted) if may_be_derived(self.definition) else None
            return {
                each.number
                for each in self.segments()
                if (files and self.files.proves(each, doubted))
                or (origins and not origins.of(each.number).source)
            }

        exact = self.reader.recall((PROOF, files, self.definition, *(each.key for each in doubted)), find)
        return [number for number in numbers if number in exact]

    def _read(self, columns: Sequence[Column], selection: Selection) -> Generator[Finish, None, None]:
        reads = separate_reads(columns)
        parts = parts_by_path(reads) if selection.profiled else {}
        with self.files.unprofiled.scanning():
            selected = self._select(selection)
            acceleration = self._acceleration(reads, parts, selection)
            pieces = self._pieces(BatchSizer(columns, selection.enough), self._fail)
            origins = self._origins(columns)
            missed: dict[str, list[Column]] = {}
            fewest = fewest_profiled_rows(self.segments()) if parts else 0
            for segment in self._numbers(selection):
                own = acceleration.get(segment, SegmentAcceleration())
                if (scan := self._scan(selected, segment, own)) is None:
                    continue
                if own.give_columns:
                    yield from _finishing(pieces.rest())
                    read = partial(self._of_segment, scan, segment, pieces)
                    yield from self.files.read(columns, own, read)
                else:
                    yield from _finishing(pieces.of(scan, origins.of(segment)))
                if parts and len(self.segments()[segment].rows) >= fewest:
                    stored = parts.keys() - {column.path for column in origins.of(segment).doc_values}
                    missed |= {path: parts[path] for path in stored - own.parts.keys() - own.covered.keys()}
            yield from _finishing(pieces.rest())
            self._note_use([part for each in missed.values() for part in each], pieces.rows)

    def _numbers(self, selection: Selection) -> Sequence[int]:
        if selection.segments is not None:
            return selection.segments
        return range(len(self.reader.small_first)) if selection.enough is None else self.reader.small_first

    def _acceleration(
        self, reads: Mapping[str, Column], parts: Mapping[str, list[Column]], selection: Selection
    ) -> dict[int, SegmentAcceleration]:
        if not selection.accelerate or not self.files.may_serve(reads):
            return {}
        segments = self.segments()
        return {
            number: self.files.acceleration(
                segments[number], reads, parts, selection, partial(self._is_quick, number)
            )
            for number in self._numbers(selection)
        }

    def _is_quick(self, segment: int, field: Field) -> bool:
        return field.kind not in TEXTS or bool(self.reader.java.hasSmallDictionary(segment, field.path))

    def _note_use(self, missed: Sequence[Column], rows: int) -> None:
        if missed and self.files.usage.note(missed, rows / sum(len(each.rows) for each in self.segments())):
            self.files.unprofiled.put(self.files.usage)

    def _scan(self, selected: Any, segment: int, acceleration: SegmentAcceleration) -> Any:
        """The kernel's SegmentScan, or None where no row can match."""
        if acceleration.blocks is None:
            return selected.scan(segment)
        skipped = self.segments()[segment].rows.counts(BLOCK)[~acceleration.blocks].sum()
        metrics.ACCELERATED_ROWS.labels(SKIPPING).inc(int(skipped))
        scan = selected.scan(segment) if acceleration.blocks.any() else None
        if scan is not None:
            scan.onlyBlocks(jpype.JArray.of(acceleration.blocks), BLOCK)
        return scan

    def _pieces(self, sizer: BatchSizer, report: Report) -> SegmentBatcher:
        return SegmentBatcher(self._kernel, sizer, report, self._deriving_model)

    def _deriving_model(self) -> Any:
        return self._kernel.model(self.definition) if may_be_derived(self.definition) else None

    def _of_segment(
        self, scan: Any, segment: int, pieces: SegmentBatcher, columns: Sequence[Column]
    ) -> Iterator[RawBatch]:
        """A segment's rows alone, by its own document numbers, which are those of its files."""
        base = int(self.reader.java.docBase(segment))
        for piece in chain(pieces.of(scan, self._origins(columns).of(segment)), pieces.rest()):
            yield piece._replace(documents=piece.documents - base)

    def _origins(self, columns: Sequence[Column]) -> OriginChooser:
        return OriginChooser(self.reader.java, self._index, self._shard, self.definition, columns)

    def _fail(self, unforeseen: Unforeseen, documents: Positions) -> None:
        self._note_odd(unforeseen, documents)
        java, model = self.reader.java, self._deriving_model
        raise unforeseen.error(self._index, lambda row: str(java.idOf(int(documents[row]), model())))

    def _note_odd(self, unforeseen: Unforeseen, documents: Positions) -> None:
        rows = set(unforeseen.rows().values())
        self.files.usage.note_odd(int(self.reader.java.seqNoOf(int(documents[row]))) for row in rows)

    def _select(self, selection: Selection, reusable: bool = False) -> Any:
        kernel, dsl = self._kernel, msgspec.json.encode(selection.query).decode()
        query = (
            ()
            if selection.query is None
            else (kernel.model(self.definition), self._index, self._shard, dsl, selection.now)
        )
        narrowed = (selection.seq_range, selection.seq_nos, selection.sample, selection.top)
        if reusable and query and not selection.scored and all(each is None for each in narrowed):
            return kernel.ShardQuery.of(self.reader.java, *query)
        selected = kernel.ShardQuery(self.reader.java, selection.scored)
        if query:
            selected.matching(*query)
            selected.useStatistics(selection.statistics)
        if selection.seq_range is not None:
            selected.seqNosBetween(*selection.seq_range)
        if selection.seq_nos is not None:
            selected.seqNosIn(
                jpype.JArray.of(np.frombuffer(selection.seq_nos, np.int64)) if selection.seq_nos else []
            )
        if selection.sample is not None:
            selected.sampled(selection.sample.salt, selection.sample.bound)
        if selection.top is not None:
            selected.nearEnd(selection.top.field.path, selection.top.descending, selection.top.count)
        return selected


def _needs_proof(column: Column) -> bool:
    return column.origin is Origin.SOURCE


def _in_step(
    workers: Workers, items: Generator[_T, None, None], is_last: Callable[[_T], bool] = lambda _: False
) -> Generator[_T, None, None]:
    """Makes each item on a worker when it is asked for. One that `is_last` spares two more turns."""
    has_ended = False

    def step() -> _T | None:
        nonlocal has_ended
        with java_errors():
            item = next(items, None)
        if has_ended := item is None or is_last(item):
            items.close()
        return item

    try:
        while not has_ended and (item := workers.run(step)) is not None:
            yield item
    finally:
        if not has_ended:
            workers.run(items.close)


def _drained(batches: list[pa.RecordBatch]) -> Batches:
    while batches:
        yield batches.pop(0)


def _finishing(pieces: Iterator[RawBatch]) -> Iterator[Finish]:
    return (partial(_converted, piece) for piece in pieces)


def _converted(piece: RawBatch) -> list[pa.RecordBatch]:
    return [piece.convert()]


def _joined(batches: Batches) -> Batches:
    """Joins small batches, such as a selective query leaves, since each has a fixed cost downstream."""
    held: list[pa.RecordBatch] = []
    size = 0
    with closing(batches):
        for batch in batches:
            own = batch.get_total_buffer_size() + batch.num_rows
            if held and size + own > _SMALL_BATCH_BYTES:
                yield pa.concat_batches(held)
                held, size = [], 0
            if own > _SMALL_BATCH_BYTES:
                yield batch
            else:
                held.append(batch)
                size += own
    if held:
        yield pa.concat_batches(held)
