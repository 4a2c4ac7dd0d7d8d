"""What planning asks of a pinned commit, answered from its files and remembered."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import TypeVar, cast

import numpy as np
import pyarrow as pa

from flight_server.index.binding import Lists
from flight_server.index.columns import Column
from flight_server.index.kinds import Kind
from flight_server.index.lists import SAMPLE_BYTES, SAMPLE_DOCUMENTS, CountedField, Probe, find_lists
from flight_server.index.mapping import Field
from flight_server.index.shard_reader import Selection
from flight_server.lucene.acceleration.segments import Segment
from flight_server.lucene.shard_reader import LuceneShardReader
from flight_server.spi.wildcards import ancestors
from shardflight.errors import DataError

_T = TypeVar("_T")

_ANSWERS_KEPT = 16_384
# Planning compares so many rows that have no profile yet with their doc values, to let the index filter.
VERIFIED_ROWS = 32_768


class Inspections:
    """A cache of what planning has learnt of commits and segments, which never change."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._answers: OrderedDict[Hashable, object] = OrderedDict()

    def lists(self, shard: LuceneShardReader, probe: Probe, probe_digest: str, sample: bool) -> Lists:
        if not probe.needs_documents:
            return Lists()
        inspector = _Inspector(shard, sample)
        return self._remembered(
            (shard.reader.commit_id, probe_digest, sample, inspector.odd_documents),
            lambda: find_lists(inspector, probe, Lists(), sample=True),
        )

    def verified(
        self, shard: LuceneShardReader, doubted: Sequence[Column], most_rows: int
    ) -> tuple[Lists, int]:
        """Which of the columns the whole shard has indexed as they are mapped, and the rows read to know."""
        if not doubted:
            return Lists(), 0
        question = "unproved", shard.files.listing(), *((column.name, column.key) for column in doubted)
        unproved = shard.reader.recall(question, lambda: _unproved(shard, doubted))
        asked = [(segment, column) for segment, columns in unproved.items() for column in columns]
        untried = {segment for segment, column in asked if _key(segment, column) not in self._answers}
        rows = sum(len(segment.rows) for segment in untried)
        for segment in untried if rows <= most_rows else ():
            self._try(shard, segment, unproved[segment])
        failed = {column.path for segment, column in asked if not self._answers.get(_key(segment, column))}
        verified = frozenset(column.path for column in doubted) - failed
        refuted = (
            column.path for segment, column in asked if self._answers.get(_key(segment, column)) is False
        )
        found = Lists(crowded=frozenset(refuted), verified=verified, unverified=frozenset(failed))
        return found, rows if rows <= most_rows else 0

    def _try(self, shard: LuceneShardReader, segment: Segment, columns: Sequence[Column]) -> None:
        try:
            verdicts = [trial.is_verified for trial in shard.comparisons(segment, columns, lambda _: None)]
        except DataError:
            verdicts = [False] * len(columns)
        for column, verdict in zip(columns, verdicts, strict=True):
            self._keep(_key(segment, column), verdict)

    def _remembered(self, key: Hashable, work: Callable[[], _T]) -> _T:
        if (answer := self._answers.get(key)) is None:
            self._keep(key, answer := work())
        return cast(_T, answer)

    def _keep(self, key: Hashable, answer: object) -> None:
        with self._lock:
            self._answers[key] = answer
            if len(self._answers) > _ANSWERS_KEPT:
                self._answers.popitem(last=False)


def _unproved(shard: LuceneShardReader, doubted: Sequence[Column]) -> dict[Segment, list[Column]]:
    """Returns, for each segment, the columns that no proof shows it to have indexed as they are mapped."""
    twins = [column.twin for column in doubted if column.twin]
    return {
        segment: [column for column, shown in zip(doubted, verdicts, strict=True) if not shown]
        for segment in shard.segments()
        if len(segment.rows) and not all(verdicts := shard.files.verified(segment, twins))
    }


def _key(segment: Segment, column: Column) -> Hashable:
    return segment.id, len(segment.rows), column.key


class _Inspector:
    def __init__(self, shard: LuceneShardReader, samples: bool) -> None:
        self.definition = shard.definition
        self.odd_documents = shard.files.usage.odd_documents
        self._shard = shard
        self._samples = samples
        self._witnesses: dict[str, int] = {}

    def filled(self, fields: Iterable[Field]) -> set[str]:
        names = set(self._shard.ask(lambda java: str(java.filledFields())).split("\0"))
        # Such a type as aggregate_metric_double indexes its value only in fields below its own.
        above = {each for name in names for each in ancestors(name)}
        return names | {field.path for field in fields if field.kind is Kind.JSON and field.path in above}

    def several(self, witnesses: Sequence[CountedField]) -> set[str]:
        fields = [candidate.field for candidate in witnesses]
        seq_nos = self._shard.ask(lambda java: np.array(java.findSeveral(fields)).tolist())
        self._witnesses = {
            field: seq_no for field, seq_no in zip(fields, seq_nos, strict=True) if seq_no >= 0
        }
        return set(self._witnesses)

    def documents_with_several(self, candidate: CountedField) -> pa.Array:
        return self._documents([self._witnesses[candidate.field]])

    def sample(self) -> pa.Array:
        first = Selection(enough=SAMPLE_DOCUMENTS)
        found = [self._shard.documents(first, SAMPLE_DOCUMENTS, SAMPLE_BYTES)] if self._samples else []
        return pa.concat_arrays([*found, self._documents(self.odd_documents)])

    def _documents(self, seq_nos: Sequence[int]) -> pa.Array:
        if not seq_nos:
            return pa.array([], pa.string())
        chosen = Selection(seq_nos=np.array(seq_nos, np.int64).tobytes())
        return self._shard.documents(chosen, SAMPLE_DOCUMENTS, SAMPLE_BYTES)
