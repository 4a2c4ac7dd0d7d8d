"""One round of a mirror to a lake table."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from functools import cached_property
from itertools import chain

import msgspec
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from shardflight.connection import Connection
from shardflight.mirror.commit import Batches, Commit, merge_small_files
from shardflight.mirror.conversion import Unfit
from shardflight.mirror.copies import copy_in, sampled_ids
from shardflight.mirror.encoding import Encoder, key_fields, with_fractions
from shardflight.mirror.files import FileWriter, read_file, small_file_groups
from shardflight.mirror.lake import DataFile, LakeTable
from shardflight.mirror.layout import Column, Evolution
from shardflight.mirror.results import MirrorRound
from shardflight.mirror.stale import StaleRows, without
from shardflight.mirror.state import Conflict, LakeState, Selection
from shardflight.mirror.succession import Decisions, Succession
from shardflight.mirror.targets import opened_table
from shardflight.parallel import interleave
from shardflight.plan import Plan, open_plan, read_each, with_replanning
from shardflight.protocol.request import START, ReadPath, Request
from shardflight.protocol.writes import UNMAPPED
from shardflight.stream import Stream

_CLEAN_SECONDS = 3600.0
# Streams with less than this share their files.
_SMALL_STREAM_BYTES = 4 << 20


def mirror_to_lake(
    connection: Connection, selection: Selection, target: str, read: ReadPath, given: Decisions
) -> MirrorRound:
    with opened_table(target) as table:
        before = table.state
        if before is not None:
            selection.check_same(before.selection)
        request = selection.request(
            ["_seq_no"],
            since=START if before is None or given.resync or table.was_edited() else before.cursor,
            history="optional",
            dropped_indexes="report",
            keep_fields=key_fields(selection),
            read=read,
        )
        own = _Round(connection, selection, table, given)
        try:
            result = with_replanning(request, own.attempt)
        except Conflict:
            _discard_unless_committed(own.writer, target)
            raise
    if result.committed and own.has_small_files:
        with opened_table(target) as table:
            merge_small_files(table)
    if result.committed and own.cleans:
        with opened_table(target) as table, suppress(Conflict):
            table.clean()
    return result


def _discard_unless_committed(writer: FileWriter | None, target: str) -> None:
    """A store that repeats a request can report a commit's own first try as a rival."""
    with opened_table(target) as table:
        if writer is not None and {it.path for it in writer.files}.isdisjoint(
            it.path for it in table.files()
        ):
            writer.discard()


class _Round:
    def __init__(
        self, connection: Connection, selection: Selection, table: LakeTable, given: Decisions
    ) -> None:
        self._connection, self._selection, self._table = connection, selection, table
        self._given = given
        now = time.time()
        self._before = table.state or LakeState(
            selection=selection, cursor="", columns=[], keys=[], indexes={}, retained={}, cleaned=now
        )
        self.cleans = abs(now - self._before.cleaned) >= _CLEAN_SECONDS
        self.has_small_files = False
        self.writer: FileWriter | None = None
        self._widens = True
        self._unfit: set[int] = set()
        self._renamed: dict[str, str] = {}
        self._copies: dict[str, str | None] = {}

    @cached_property
    def _files(self) -> list[DataFile]:
        return self._table.files()

    def _copy_of(self, index: str) -> str | None:
        if index not in self._copies:
            ids = sampled_ids(self._table, self._before, self._files, index)
            self._copies[index] = copy_in(self._connection, self._selection.index, ids)
        return self._copies[index]

    def attempt(self, request: Request) -> MirrorRound:
        try:
            return self._attempt(request)
        except Unfit as error:
            if error.column.id in self._unfit:
                raise
            self._unfit.add(error.column.id)
        return self.attempt(replace(request, since=START))

    def _attempt(self, request: Request) -> MirrorRound:
        before = self._before
        with ExitStack() as stack:
            plan = stack.enter_context(open_plan(self._connection, request))
            is_idle = request.since == plan.cursor
            if is_idle and not (self._given.drop_deleted_indexes and before.retained):
                return MirrorRound()
            whole = {*plan.added, *plan.replaced}
            succession = Succession(before, plan.indexes, whole, self._given, self._copy_of)
            indexes, retained, self._renamed = {*plan.indexes}, succession.retained, succession.renamed
            state = replace(
                before,
                cursor=plan.cursor or "",
                indexes=plan.indexes,
                retained=retained,
                cleaned=time.time() if self.cleans else before.cleaned,
            )
            known, kept = {*before.indexes, *before.retained}, {*retained, *self._renamed}
            if request.since == START:
                stale = StaleRows(stack, kept, all_but=True)
            else:
                stale = StaleRows(stack, known - kept - (indexes - whole), all_but=False)
            if is_idle:
                return self._apply(plan, None, state, whole, stale)
            if plan.replaced and whole == indexes and not retained:
                # Indexes are often made anew to change a type, and the cursor remembers the old ones.
                self._widens = False
                stack.close()
                return self.attempt(replace(request, since=START))
            widens = self._widens or bool(retained)
            if widens and (wider := with_fractions(request, plan.schema, before.columns)) != request:
                stack.close()
                return self.attempt(wider)
            encoder = Encoder(plan.schema, self._selection, self._table)
            evolution = Evolution(
                before.columns, encoder.planned, widens=widens, retires=bool(retained), unfit=self._unfit
            )
            if before.columns:
                encoder.check_keys(before.columns, evolution.columns)
            if whole != indexes and (evolution.retyped or self._is_unmapped(evolution.added)):
                # Only the index can tell what its older documents are under the new columns.
                stack.close()
                return self.attempt(replace(request, since=START))
            keys = [column.name for column in encoder.key_columns(evolution.columns)]
            return self._apply(
                plan, encoder, replace(state, columns=evolution.columns, keys=keys), whole, stale
            )

    def _is_unmapped(self, fields: Iterable[str]) -> bool:
        """Whether a row may hold one of these fields in `_unmapped`, from before it had a column."""
        column = next((it.name for it in self._before.columns if it.source == UNMAPPED), None)
        # A member's key may be its whole path.
        endings = [msgspec.json.encode(name.rpartition(".")[2]).decode()[1:] + ":" for name in fields]
        return column is not None and any(
            pc.match_substring(batch[0], ending).true_count
            for file in (self._files if endings else ())
            for batch in read_file(self._table, self._before, file, [column])
            for ending in endings
        )

    def _apply(
        self, plan: Plan, encoder: Encoder | None, state: LakeState, whole: set[str], stale: StaleRows
    ) -> MirrorRound:
        before = self._before
        files = self._files
        with Commit(self._table, state) as commit:
            self.writer = commit.writer
            compared = self._list_live(plan, stale)
            written, deletes = 0, 0
            if encoder is not None:
                listed = {(part.index, part.shard) for part in plan if part.index in whole} | compared
                written, deletes = _write_changes(plan, encoder, state.columns, commit, stale, listed)
            removed = self._remove(files, stale, commit)
            is_same = state.indexes.keys() == before.indexes.keys() and before == replace(
                state, cursor=before.cursor, cleaned=before.cleaned, indexes=before.indexes
            )
            if is_same and not (written or deletes or whole or compared):
                return MirrorRound()
            commit.finish()
        self.has_small_files = bool(
            small_file_groups([*({*files} - {*commit.removed}), *commit.writer.files])
        )
        return MirrorRound(
            committed=True, written=written, removed=removed, whole=sorted(whole), compared=len(compared)
        )

    def _list_live(self, plan: Plan, stale: StaleRows) -> set[tuple[str, int | None]]:
        def read(position: int, stream: Stream) -> Iterable[None]:
            part = plan.live[position]
            stale.list_live((part.index, part.shard or 0), part.schema, stream.batches())
            return ()

        streams = [part._stream() for part in plan.live]
        list(interleave(streams, read, self._connection.settings.parallelism))
        return {(part.index, part.shard) for part in plan.live}

    def _remove(self, files: Sequence[DataFile], stale: StaleRows, commit: Commit) -> int:
        dropped = {file: file.rows for file in files if stale.is_wholly_stale(file)}
        others = [file for file in files if file not in dropped]
        counts = stale.search(others, lambda file, only: read_file(self._table, self._before, file, only))
        dropped |= {file: count for file, count in counts.items() if count == file.rows}
        commit.removed += dropped

        def keep(file: DataFile, batches: Batches) -> Batches:
            return without(batches, stale.positions(file)) if file in counts else batches

        def is_changed(file: DataFile) -> bool:
            is_renamed = any(file.may_hold("_index", name) for name in self._renamed)
            return file not in dropped and (file in counts or is_renamed or not commit.keeps_files)

        commit.rewrite([[file] for file in others if is_changed(file)], keep, self._renamed)
        return sum((dropped | counts).values())


def _write_changes(
    plan: Plan,
    encoder: Encoder,
    columns: Sequence[Column],
    commit: Commit,
    stale: StaleRows,
    listed: set[tuple[str, int | None]],
) -> tuple[int, int]:
    """Writes the upserts, and notes the keys of shards that are not `listed`. Counts upserts and deletes."""
    counts: list[tuple[int, int]] = []

    def write(batches: Batches) -> None:
        for values, rows in encoder.partitions(batches, columns):
            commit.writer.write(values, rows)

    def upserts(position: int, stream: Stream) -> Iterator[pa.RecordBatch]:
        part = plan[position]
        for batch in stream.batches():
            if not part.appended and (part.index, part.shard) not in listed:
                stale.touch(batch)
            is_upsert = pc.equal(batch["_op"], "upsert")
            counts.append((is_upsert.true_count, is_upsert.false_count))
            if is_upsert.true_count:
                yield batch.filter(is_upsert) if is_upsert.false_count else batch

    def write_if_large(position: int, stream: Stream) -> list[pa.RecordBatch]:
        batches, first, size = upserts(position, stream), [], 0
        for batch in batches:
            first.append(batch)
            if (size := size + batch.nbytes) >= _SMALL_STREAM_BYTES:
                write(chain(first, batches))
                return []
        return first

    with closing(read_each(plan, write_if_large)) as small:
        write(small)
    return sum(count for count, _ in counts), sum(count for _, count in counts)
