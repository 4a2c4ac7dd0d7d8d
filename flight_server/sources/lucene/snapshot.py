"""A pinned commit of one shard, as a source of rows."""

from __future__ import annotations

from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from itertools import chain
from typing import Any

import jpype
import msgspec
import numpy as np
import pyarrow as pa

from flight_server.cluster.topology import Definition
from flight_server.schema.columns import Column, Origin
from flight_server.schema.kinds import Kind
from flight_server.sources.accelerated.aids import Aids, PinnedFiles
from flight_server.sources.accelerated.segments import Finish, Piece, Segment
from flight_server.sources.accelerated.skipping import BLOCK, SKIPPING
from flight_server.sources.lists import SAMPLE_BYTES, SAMPLE_DOCUMENTS, Witness
from flight_server.sources.lucene.jvm import KernelError, java_errors
from flight_server.sources.lucene.origins import Origins, derives_source, is_quick
from flight_server.sources.lucene.readers import Reader, Readers
from flight_server.sources.lucene.scan import BatchSizer, Pieces
from flight_server.sources.snapshot import Batches, Selection
from flight_server.telemetry import metrics

_SOURCE = Column("_source", "_source", Kind.JSON, origin=Origin.METADATA)
_SPLIT_SAMPLE = 4096
_SMALL_BATCH_BYTES = 256 << 10


class LuceneSnapshot:
    def __init__(
        self,
        readers: Readers,
        reader: Reader,
        index: str,
        shard: int,
        definition: Definition,
        files: PinnedFiles,
    ) -> None:
        self.files = files
        self._readers = readers
        self._kernel = readers.kernel
        self.reader = reader
        self._index = index
        self._shard = shard
        self._definition = definition
        self._witnesses: dict[str, int] = {}

    def scan(self, columns: Sequence[Column], selection: Selection) -> Batches:
        batches = self._pipelined(columns, selection)
        is_selective = selection.query or selection.top or selection.seq_nos or selection.test
        return _joined(batches) if is_selective and columns and selection.enough is None else batches

    def scan_in_step(self, columns: Sequence[Column], selection: Selection) -> Batches:
        """No batch is made before it is asked for."""
        batches, run = self._batches(columns, selection), self._kernel.workers.run
        try:
            while (batch := run(next, batches, None)) is not None:
                yield batch
        finally:
            run(batches.close)

    def count(self, selection: Selection) -> int:
        if selection.segments is not None:
            return sum(batch.num_rows for batch in self.scan([], selection))
        run = self._kernel.call if selection.query is None else self._kernel.workers.run
        return run(java_errors()(lambda: int(self._select(selection).countUpTo(2**63 - 1))))

    def keep_alive(self) -> None:
        pass

    def close(self) -> None:
        self._readers.release(self.reader)

    def segments(self) -> list[Segment]:
        return self._readers.segments(self.reader)

    def aids(self, columns: Sequence[Column], selection: Selection) -> list[Aids]:
        """What a scan would use for each segment."""
        return self._kernel.workers.run(java_errors()(lambda: [*self._aids(columns, selection).values()]))

    def try_query(self, selection: Selection) -> tuple[bool, str]:
        """Whether any row can match, and the statistics for scoring. Raises if the node is needed."""

        def work() -> tuple[bool, str]:
            selected = self._select(selection)
            return bool(selected.canMatch()), str(selected.statistics()) if selection.scored else ""

        return self._kernel.call(work)

    def split_points(self, parts: int) -> list[int]:
        """Ascending values of _seq_no, each the first of a part after the first part."""
        sample = self._kernel.call(
            lambda: np.array(self.reader.java.sampleSeqNos(max(_SPLIT_SAMPLE, parts * 8)))
        )
        sample.sort()
        return sorted({int(sample[len(sample) * part // parts]) for part in range(1, parts) if len(sample)})

    def several(self, witnesses: Sequence[Witness]) -> set[str]:
        fields = [witness.field for witness in witnesses]
        seq_nos = self._kernel.call(lambda: np.array(self.reader.java.findSeveral(fields)).tolist())
        self._witnesses = {
            field: seq_no for field, seq_no in zip(fields, seq_nos, strict=True) if seq_no >= 0
        }
        return set(self._witnesses)

    def documents_with_several(self, witness: Witness) -> pa.Array:
        seq_no = self._witnesses[witness.field]
        return self._documents(Selection(seq_range=(seq_no, seq_no), accelerate=False))

    def sample(self) -> pa.Array:
        return self._documents(Selection(enough=SAMPLE_DOCUMENTS, accelerate=False))

    def _documents(self, selection: Selection) -> pa.Array:
        def work() -> pa.Array:
            found, rows, size = [pa.array([], pa.string())], 0, 0
            with closing(self._batches([_SOURCE], selection)) as batches:
                for batch in batches:
                    found.append(batch.column(0).storage[: SAMPLE_DOCUMENTS - rows])
                    rows, size = rows + len(found[-1]), size + batch.nbytes
                    if rows >= SAMPLE_DOCUMENTS or size >= SAMPLE_BYTES:
                        break
            return pa.concat_arrays(found)

        return self._kernel.call(work)

    def _pipelined(self, columns: Sequence[Column], selection: Selection) -> Batches:
        """The kernel reads on while its last rows are converted and sent, so one shard can use two cores."""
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
        sizer = BatchSizer(columns, selection.enough)
        try:
            with java_errors():
                selected = self._select(selection)
                aids = self._aids(columns, selection)
                model = partial(self._kernel.model, self._definition)
                pieces = Pieces(
                    self._kernel, sizer, self._id_of, model if derives_source(self._definition) else None
                )
                origins = self._origins(columns)
                for segment in self._numbers(selection):
                    own = aids.get(segment, Aids())
                    if (scan := self._scan(selected, segment, own)) is None:
                        continue
                    if own.give_columns:
                        yield from self._aided(scan, segment, columns, own, pieces)
                    else:
                        yield from _finishing(pieces.of(scan, origins.of(segment)))
                yield from _finishing(pieces.rest())
        except KernelError as error:
            raise KernelError(
                f"Shard {self._shard} of {self._index!r} failed on disk ({error}); try read='rest'."
            ) from None

    def _numbers(self, selection: Selection) -> Sequence[int]:
        if selection.segments is not None:
            return selection.segments
        return range(len(self.reader.small_first)) if selection.enough is None else self.reader.small_first

    def _aids(self, columns: Sequence[Column], selection: Selection) -> dict[int, Aids]:
        if not selection.accelerate or not self.files.may_serve(columns):
            return {}
        segments, java = self.segments(), self.reader.java
        return {
            number: self.files.aids(segments[number], columns, selection, partial(is_quick, java, number))
            for number in self._numbers(selection)
        }

    def _scan(self, selected: Any, segment: int, aids: Aids) -> Any:
        """The kernel's SegmentScan, or None where no row can match."""
        if aids.blocks is None:
            return selected.scan(segment)
        skipped = self.segments()[segment].rows.counts(BLOCK)[~aids.blocks].sum()
        metrics.ACCELERATED_ROWS.labels(SKIPPING).inc(int(skipped))
        scan = selected.scan(segment) if aids.blocks.any() else None
        if scan is not None:
            scan.onlyBlocks(jpype.JArray.of(aids.blocks), BLOCK)
        return scan

    def _aided(
        self, scan: Any, segment: int, columns: Sequence[Column], aids: Aids, pieces: Pieces
    ) -> Iterator[Finish]:
        """A segment's files serve its own rows alone, by its own document numbers."""

        def read(wanted: Sequence[Column]) -> Iterator[Piece]:
            base = int(self.reader.java.docBase(segment))
            for piece in chain(pieces.of(scan, self._origins(wanted).of(segment)), pieces.rest()):
                yield piece._replace(documents=piece.documents - base)

        yield from _finishing(pieces.rest())
        yield from self.files.read(self.segments()[segment], columns, aids, read)

    def _origins(self, columns: Sequence[Column]) -> Origins:
        return Origins(self.reader.java, self._index, self._definition, columns)

    def _id_of(self, document: int) -> str:
        return str(self.reader.java.idOf(document))

    def _select(self, selection: Selection) -> Any:
        selected = self._kernel.Selection(self.reader.java, selection.scored)
        if selection.query is not None:
            dsl = msgspec.json.encode(selection.query).decode()
            selected.matching(
                self._kernel.model(self._definition), self._index, self._shard, dsl, selection.now
            )
            selected.useStatistics(selection.statistics)
        if selection.seq_range is not None:
            selected.seqNosBetween(*selection.seq_range)
        if selection.seq_nos is not None:
            selected.seqNosIn(
                jpype.JArray.of(np.frombuffer(selection.seq_nos, np.int64)) if selection.seq_nos else []
            )
        if selection.top is not None:
            selected.nearEnd(selection.top.field.path, selection.top.descending, selection.top.count)
        return selected


def _drained(batches: list[pa.RecordBatch]) -> Batches:
    while batches:
        yield batches.pop(0)


def _finishing(pieces: Iterator[Piece]) -> Iterator[Finish]:
    return (partial(_converted, piece) for piece in pieces)


def _converted(piece: Piece) -> list[pa.RecordBatch]:
    return [piece.convert()]


def _joined(batches: Batches) -> Batches:
    """A selective query leaves a few rows in each segment, and every batch has a fixed cost downstream."""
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
