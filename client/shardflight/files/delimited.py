"""CSV files. Each is checked to its end before its first row is given, so a refusal leaves no half load."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from shardflight.errors import InvalidRequest, suggest
from shardflight.files.cells import Column, Survey, decide
from shardflight.files.dialect import MAX_ROW_BYTES, Dialect, check_quotes, find_dialect
from shardflight.files.source import File, FileTable, TextOptions

TOTALS = re.compile(r"(grand |sub)?totals?:?|sum(me)?:?|gesamt:?", re.IGNORECASE)


def open_csv(file: File, options: TextOptions) -> FileTable:
    note = options.note
    options = replace(options, note=lambda message: note(f"{file.name}: {message}"), wording=file.wording)
    dialect = find_dialect(file, options)
    check_quotes(file, dialect, options)
    names = column_names(file, dialect, options)
    types = {**options.known, **options.types}
    surveys = {at: Survey(name, types.get(name)) for at, name in enumerate(names) if name}
    unnamed: set[int] = set()
    last: list[str | None] = []
    for cells in text_cells(file, dialect, options):
        last = [column[-1].as_py() for column in cells.columns] if len(cells) else last
        for at, column in enumerate(cells.columns):
            if at in surveys:
                surveys[at].observe(column)
            elif column.null_count < len(column):
                unnamed.add(at)
    if unnamed - {0}:
        raise file.refusal(
            f"column {min(unnamed - {0}) + 1} holds values but has no name on line {dialect.lines_above}; "
            f"name it there, or give {file.wording.option('header_line')} or {file.wording.option('names')}."
        )
    if unnamed:
        options.note(
            "the first column has no name, as row numbers usually have none, and is left out. "
            "To keep it, name it in the header."
        )
    if TOTALS.fullmatch(label := next(filter(None, last), "").strip()):
        options.note(f"the last row starts with {label!r}, and is loaded like any other.")
    try:
        columns = decide([*surveys.values()], options, commas_separate=dialect.delimiter == ",")
    except InvalidRequest as error:
        raise file.refusal(str(error)) from None
    schema = pa.schema([(column.name, column.type) for column in columns])

    def batches() -> Iterator[pa.RecordBatch]:
        row = 0
        for cells in text_cells(file, dialect, options):
            pairs = zip(surveys, columns, strict=True)
            yield pa.record_batch(
                [_convert(file, column, cells[at], row) for at, column in pairs], schema=schema
            )
            row += len(cells)

    # The survey has seen only the shape of dates, and nothing of columns whose type was given.
    if any(
        column.kind == "date" or types.get(column.name) not in (None, "text", "json") for column in columns
    ):
        for _ in batches():
            pass
    return FileTable(schema, batches)


def folded(name: str) -> str:
    """What the spellings of one column's name have in common."""
    return re.sub(r"(?<=.)[\s_-]+", "", name).casefold()


def column_names(file: File, dialect: Dialect, options: TextOptions) -> list[str]:
    known = {folded(name): name for name in [*options.types, *options.known] if name not in dialect.names}
    exact = {*options.known, *options.types}
    names = [name if name in exact else known.get(folded(name), name) for name in dialect.names]
    for name, count in Counter(names).items():
        if name and count > 1:
            raise file.refusal(
                f"{count} columns are called {name!r}; rename them, or give {file.wording.option('names')}."
            )
    for name in options.types:
        if name not in names:
            raise file.refusal(f"it has no column {name!r}.{suggest(name, filter(None, names))}")
    return names


def text_cells(file: File, dialect: Dialect, options: TextOptions) -> Iterator[pa.RecordBatch]:
    """The table as text, with a null for each empty cell, and without empty rows."""
    positions = [str(at) for at in range(len(dialect.names))]
    misfits: list[csv.InvalidRow] = []

    def judge(row: csv.InvalidRow) -> str:
        if not row.text.replace(dialect.delimiter, "").strip('" \t\x1a'):
            return "skip"
        misfits.append(row)
        return "error"

    with file.reading():
        try:
            reader = csv.open_csv(
                file.open_stream(),
                csv.ReadOptions(
                    use_threads=False,
                    block_size=MAX_ROW_BYTES,
                    skip_rows=dialect.lines_above,
                    column_names=positions,
                    encoding=options.encoding,
                ),
                csv.ParseOptions(
                    delimiter=dialect.delimiter, newlines_in_values=True, invalid_row_handler=judge
                ),
                csv.ConvertOptions(
                    column_types=dict.fromkeys(positions, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
            yield from (_tidy(batch, dialect) for batch in reader)
        except pa.ArrowInvalid as error:
            if misfits:
                row = misfits[0]
                raise file.refusal(
                    f"the row {row.text[:120]!r} has {row.actual_columns} cells where the table has "
                    f"{row.expected_columns}. Mend or remove it; quote any value with {dialect.delimiter!r}."
                ) from None
            if not re.search("Empty CSV file|Could not skip initial", str(error)):  # a header alone
                raise


def _tidy(batch: pa.RecordBatch, dialect: Dialect) -> pa.RecordBatch:
    trimmed = [pc.utf8_trim_whitespace(column) for column in batch.columns]
    columns = batch.columns
    if dialect.padded:
        columns = [_unquoted(column) for column in trimmed]
    blank = reduce(pc.and_, (pc.equal(column, "").fill_null(True) for column in trimmed))
    # Files that were joined end to end repeat their header.
    named = [
        pc.equal(column, name).fill_null(False)
        for column, name in zip(trimmed, dialect.names, strict=True)
        if name
    ]
    dropped = pc.or_(blank, reduce(pc.and_, named)) if len(named) > 1 else blank
    batch = pa.record_batch(columns, schema=batch.schema)
    return batch.filter(pc.invert(dropped)) if dropped.true_count else batch


def _unquoted(cells: pa.Array) -> pa.Array:
    """To Arrow's reader, a quote after a space is part of the value."""
    inner = pc.replace_substring(pc.utf8_slice_codeunits(cells, 1, -1), '""', '"')
    cells = pc.if_else(pc.match_substring_regex(cells, '(?s)^".*"$'), inner, cells)
    return pc.if_else(pc.equal(cells, ""), None, cells)


def _convert(file: File, column: Column, cells: pa.Array, first_row: int) -> pa.Array:
    """Halves the cells until the one that does not fit is found."""
    try:
        return column.convert(cells)
    except pa.ArrowInvalid as error:
        if len(cells) > 1:
            half = len(cells) // 2
            _convert(file, column, cells[:half], first_row)
            _convert(file, column, cells[half:], first_row + half)
            raise
        clock = " The clocks changed at that time." if "in timezone" in str(error) else ""
        raise file.refusal(
            f"{cells[0].as_py()[:80]!r} in {column.name!r}, in row {first_row + 1:,} below the header, "
            f"is not a valid {column.kind}.{clock} Mend it, or give {file.wording.as_text(column.name)}."
        ) from None
