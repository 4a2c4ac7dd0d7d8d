"""Parses chunks of CSV into cells of text, for `load`, for collections and for exports."""

from __future__ import annotations

import re
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardflight.errors import suggest
from shardflight.formats import kibana
from shardflight.formats.dialect import Dialect, find_dialect
from shardflight.formats.row_labels import label_name
from shardflight.formats.rows import CHUNK_BYTES, Bytes, QuotedRows
from shardflight.formats.source import File, TextOptions
from shardflight.formats.totals import LABEL_BYTES, is_label, skipped_totals
from shardflight.protocol.collection import Totals
from shardflight.protocol.writes import empty_batch

_RELEASE_SECONDS = 2.0


@dataclass(frozen=True)
class CsvTable:
    """The table of a CSV file. `names` are those of its header, as the index or collection spells them."""

    dialect: Dialect
    names: list[str]

    @classmethod
    def find(cls, file: File, options: TextOptions) -> CsvTable:
        dialect = find_dialect(file, options)
        return cls(dialect, _column_names(file, dialect, options))

    @cached_property
    def labels(self) -> str | None:
        """The name that the first column gets, if the header gives it none."""
        return None if self.names[0] else label_name(self.names)

    @cached_property
    def places(self) -> dict[str, int]:
        """The position of each column that has a name."""
        return {name: at for at, name in enumerate([self.labels or self.names[0], *self.names[1:]]) if name}

    def cells(
        self, file: File, chunk: Bytes, names: Collection[str], options: TextOptions
    ) -> tuple[dict[str, pa.Array], int]:
        """Returns the cells of the named columns in a chunk of whole rows, and the number of those rows."""
        dialect, width = self.dialect, len(self.names)
        unnamed = [at for at in range(1, width) if not self.names[at]]
        leading = next((at for at, name in enumerate(dialect.names) if name), 0)
        wanted = sorted({leading, *unnamed, *(self.places[name] for name in names)})
        rows = parse_csv(file, chunk, width, dialect.delimiter, wanted)
        if dialect.padded or _may_be_untidy(rows, chunk, leading, dialect.names[leading], options.totals):
            whole = rows if len(wanted) == width else parse_csv(file, chunk, width, dialect.delimiter)
            rows = _tidy(file, whole, dialect, options.totals)
        for at in (at for at in unnamed if rows[str(at)].null_count < len(rows)):
            raise file.refusal(
                f"column {at + 1} holds values but has no name on line {dialect.lines_above}; name it there, "
                f"or give {file.style.option('header_line')} or {file.style.option('names')}."
            )
        cells = {name: rows[str(self.places[name])] for name in names}
        if (in_fields := options.dashes == "null") or kibana.is_report(self.names):
            cells = {
                name: kibana.without_placeholders(name, it, in_fields=in_fields) for name, it in cells.items()
            }
        return cells, len(rows)


def csv_chunks(file: File, encoding: str, lines_above: int, rows: QuotedRows) -> Iterator[Bytes]:
    """Yields all rows of a file below its header, in chunks of UTF-8."""
    with file.open_text(encoding, newline="") as text:
        deque(islice(text, lines_above), maxlen=0)
        rest = yield from rows.chunks(iter(lambda: text.read(CHUNK_BYTES).encode(), b""))
    if rest:
        yield rows.finished(rest)


def parse_csv(
    file: File,
    chunk: Bytes,
    width: int,
    delimiter: str,
    wanted: Sequence[int] = (),
    keeps_empty: bool = False,
) -> pa.RecordBatch:
    """Returns the wanted columns, or all, as text under their positions. An empty cell is null.

    With `keeps_empty`, an empty cell in quotes is empty text.
    """
    positions = [str(at) for at in range(width)]
    ragged: list[csv.InvalidRow] = []
    released = threading.Event()

    def skip_if_blank(row: csv.InvalidRow) -> str:
        if not row.text.replace(delimiter, "").strip('" \t\x1a'):
            return "skip"
        ragged.append(row)
        return "error"

    def lent_handler() -> Callable[[csv.InvalidRow], str]:
        handler = partial(skip_if_blank)  # an object of its own, which only Arrow will hold
        weakref.finalize(handler, released.set)
        return handler

    try:
        table = csv.read_csv(
            pa.BufferReader(chunk or b"\n"),
            csv.ReadOptions(use_threads=False, block_size=len(chunk) + 2, column_names=positions),
            csv.ParseOptions(delimiter=delimiter, invalid_row_handler=lent_handler()),
            csv.ConvertOptions(
                column_types=dict.fromkeys(positions, pa.string()),
                include_columns=[*map(str, wanted)],
                null_values=[""],
                strings_can_be_null=True,
                quoted_strings_can_be_null=not keeps_empty,
            ),
        )
    except pa.ArrowInvalid:
        if not ragged:  # text has no other way to be invalid
            raise file.not_text("utf-8") from None
        raise file.refusal(
            f"the row {ragged[0].text[:120]!r} has {ragged[0].actual_columns} cells where the table has "
            f"{width}. Mend or remove it; quote any value with {delimiter!r}."
        ) from None
    finally:
        # A thread of Arrow's may be the last to drop the handler. That takes the GIL, and aborts the
        # process if it is exiting by then, as it is right after a refusal.
        released.wait(_RELEASE_SECONDS)
    return next(iter(table.combine_chunks().to_batches()), None) or empty_batch(table.schema)


def _folded(name: str) -> str:
    """Returns a column's name without its case and spacing."""
    return re.sub(r"(?<=.)[\s_-]+", "", name).casefold()


def _column_names(file: File, dialect: Dialect, options: TextOptions) -> list[str]:
    known = {_folded(name): name for name in [*options.types, *options.known] if name not in dialect.names}
    exact = {*options.known, *options.types}
    names = [name if name in exact else known.get(_folded(name), name) for name in dialect.names]
    # A multi-field stands for its field where the file has no other column for that.
    names = [
        parent if (parent := options.multi_fields.get(name)) and parent not in names else name
        for name in names
    ]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise file.refusal(
                f"{count} columns are called {name!r}; rename them, or give {file.style.option('names')}."
            )
    for name in options.types:
        if name not in (names[0] or label_name(names), *names):
            raise file.refusal(f"it has no column {name!r}.{suggest(name, filter(None, names))}")
    return names


def _may_be_untidy(
    rows: pa.RecordBatch, chunk: Bytes, leading: int, name: str, totals: Totals | None
) -> bool:
    """Whether `_tidy` may drop a row. Its first named column mostly tells, without the others."""
    if not leading and not name[:1].isdigit() and _are_all_figures(rows["0"]):
        return False
    first = pc.utf8_trim_whitespace(rows[str(leading)])
    if _repeats(first, name).true_count or (totals != "keep" and is_label(first).true_count):
        return True
    blank = pc.equal(first, "").fill_null(True)
    # The label of a total may then stand in another column.
    if totals != "keep" and (leading or blank.true_count) and LABEL_BYTES.search(chunk):
        return True
    for column in rows.columns:
        if blank.true_count:
            blank = pc.and_(blank, pc.equal(pc.utf8_trim_whitespace(column), "").fill_null(True))
    return bool(blank.true_count)


def _are_all_figures(cells: pa.Array) -> bool:
    """Whether each cell begins as a number or a date does, and ends so. No blank cell or label does both."""
    if cells.null_count or not len(cells):
        return False
    _, offsets, content = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32, len(cells) + 1, 4 * cells.offset)
    data = np.frombuffer(content, np.uint8)
    first, last = data.take(bounds[:-1]) - ord("0"), data.take(bounds[1:] - 1)
    return bool((first < 10).all() and ((last - ord("0") < 10) | (last == ord("Z"))).all())


def _repeats(cells: pa.Array, name: str) -> pa.Array:
    """Returns which cells are the header again, as in files that were joined end to end."""
    return pc.is_in(cells, pa.array([name, f"\ufeff{name}", f'\ufeff"{name}"']))


def _tidy(file: File, batch: pa.RecordBatch, dialect: Dialect, totals: Totals | None) -> pa.RecordBatch:
    """Returns the rows without padding, and without those that are empty, a total or the header again."""
    trimmed = [pc.utf8_trim_whitespace(column) for column in batch.columns]
    columns = batch.columns
    if dialect.padded:
        columns = [_unquoted(column) for column in trimmed]
    blank = reduce(pc.and_, (pc.equal(column, "").fill_null(True) for column in trimmed))
    named = [_repeats(column, name) for column, name in zip(trimmed, dialect.names, strict=True) if name]
    dropped = pc.or_(blank, reduce(pc.and_, named)) if len(named) > 1 else blank
    if (skipped := skipped_totals(file, trimmed, dialect.names, totals)) is not None:
        dropped = pc.or_(dropped, skipped)
    batch = pa.record_batch(columns, schema=batch.schema)
    return batch.filter(pc.invert(dropped)) if dropped.true_count else batch


def _unquoted(cells: pa.Array) -> pa.Array:
    """Removes the quotes of padded cells. To Arrow's reader, a quote after a space is part of the value."""
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    cells = pc.if_else(pc.match_substring_regex(cells, '(?s)^".*"$'), inner, cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)
