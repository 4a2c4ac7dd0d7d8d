"""CSV and TSV. The client's reader finds each file's dialect, and tidies whatever chunk is not clean."""

from __future__ import annotations

import codecs
import re
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from flight_server.sources.external.cells import Cells, Spelling, inferred_type
from flight_server.sources.external.column_types import merged
from flight_server.sources.external.contents import Bytes, Text
from flight_server.sources.external.rows import QuotedRows
from flight_server.sources.external.shape import Piece, Shape, unforeseen
from shardflight.collection import ExternalCollection
from shardflight.errors import InvalidRequest
from shardflight.files.cells import Survey, decide
from shardflight.files.delimited import TOTALS, column_names, text_cells
from shardflight.files.dialect import MAX_ROW_BYTES, Dialect, find_dialect
from shardflight.files.source import TextOptions

_HEAD_BYTES = 16 << 10
_HEAD_ROWS = 20
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n|\Z)")


@dataclass(frozen=True)
class _Table:
    dialect: Dialect  # for rows with nothing above them
    names: list[str]  # as the collection spells them
    first: int  # where its rows begin


class Headers:
    """Finds the tables of files. Most have the header of the one before, which saves the search."""

    def __init__(
        self, definition: ExternalCollection, names: Iterable[str], note: Callable[[str], None]
    ) -> None:
        delimiter = definition.delimiter or ("\t" if definition.format == "tsv" else None)
        self.known: dict[str, None] = dict.fromkeys(names)
        self._options = TextOptions(
            delimiter=delimiter,
            header_line=definition.header_line,
            names=definition.names,
            known=self.known,
        )
        self._note = note
        self._last: tuple[bytes, _Table] | None = None

    def table(self, text: Text) -> _Table | None:
        """None for a file that holds nothing."""
        head = self._head(text)
        if not head.removeprefix(codecs.BOM_UTF8).strip():
            return None
        if (last := self._last) is not None and head.startswith(last[0]) and _is_regular(head, last[1]):
            return last[1]
        file = text.contents.excerpt(head)
        options = replace(self._options, note=lambda message: self._note(f"{file.name}: {message}"))
        dialect = find_dialect(file, options)
        first = len(codecs.BOM_UTF8) * head.startswith(codecs.BOM_UTF8)
        for _ in range(dialect.lines_above):
            first += len(_line(head, first))
        table = _Table(replace(dialect, lines_above=0), column_names(file, dialect, options), first)
        if (
            dialect.lines_above <= 1
            and len(table.names) > 1
            and all(table.names)
            and _is_regular(head, table)
        ):
            self._last = head[:first], table
        return table

    def _head(self, text: Text) -> bytes:
        size, lines = _HEAD_BYTES, _HEAD_ROWS + (self._options.header_line or 0)
        while len(head := text.head(size)) == size:
            if max(head.count(b"\n"), head.count(b"\r")) >= lines or size > 2 * MAX_ROW_BYTES:
                return head[: max(head.rfind(b"\n"), head.rfind(b"\r")) + 1] or head
            size *= 4
        return head


def _line(text: bytes, start: int) -> bytes:
    return found[0] if (found := _LINE.match(text, start)) else b""


def _is_regular(head: bytes, table: _Table) -> bool:
    """Whether the first row has the header's cells."""
    line = _line(head, table.first).decode(errors="replace")
    bare = re.sub(r'"[^"]*"', "", line)
    return bare.count(table.dialect.delimiter) == len(table.names) - 1


class DelimitedReader:
    def __init__(self, shape: Shape) -> None:
        self._shape = shape
        self._headers = Headers(shape.definition, shape.names, lambda _: None)
        self._is_plain = True

    def chunks(self, text: Text, piece: Piece) -> Generator[Callable[[], pa.RecordBatch], None, None]:
        """Each is fetched, and leaves the parsing to its caller."""
        if (table := self._headers.table(text)) is None:
            return
        others = [name for name in table.names if name and name not in self._shape.names]
        if others and self._shape.refuses_others:
            raise unforeseen(others[0])
        if len(others) == len([*filter(None, table.names)]):
            raise text.contents.refusal(
                f"its header {', '.join(others)[:120]!r} has no column of the collection; exclude it, or "
                "give 'header_line' or 'names'."
            )
        for chunk in QuotedRows(text, table.dialect.delimiter).chunks(table.first, piece.start, piece.end):
            yield partial(self._batch, text, table, chunk)

    def _batch(self, text: Text, table: _Table, chunk: Bytes) -> pa.RecordBatch:
        fields = {field.name: field for field in self._shape.wanted}
        delimiter = table.dialect.delimiter
        columns = {name: self._shape.cells(fields[name], delimiter) for name in table.names if name in fields}
        # Integers stay text for now, as Arrow would not tell of a zero in front.
        typed = {
            name: each.type
            for name, each in columns.items()
            if each.is_plainly_spelled and not pa.types.is_integer(each.type)
        }
        if typed and self._is_plain and all(table.names[1:]):
            places = {name: str(table.names.index(name)) for name in columns}
            parsed = _clean(table, chunk, {places[name]: typed.get(name, pa.string()) for name in columns})
            found = {} if parsed is None else {name: _single(parsed[at]) for name, at in places.items()}
            if parsed is not None and all(map(Cells.is_exact, found.values())):
                found |= {name: columns[name].converted(found[name]) for name in found.keys() - typed.keys()}
                return self._shape.batch(found, len(parsed))
            self._is_plain = False  # the next chunks are likely to be parsed in vain too
        cells, rows = _cells(text, table, chunk, [*columns])
        return self._shape.batch({name: each.converted(cells[name]) for name, each in columns.items()}, rows)


def _cells(text: Text, table: _Table, chunk: Bytes, names: Sequence[str]) -> tuple[dict[str, pa.Array], int]:
    places = {name: str(at) for at, name in enumerate(table.names)}
    unnamed = [str(at) for at, name in enumerate(table.names) if at and not name]
    rows = _clean(table, chunk, dict.fromkeys([*(places[name] for name in names), *unnamed], pa.string()))
    if rows is None:
        # Files that were joined end to end have byte-order marks inside.
        tidy = bytes(chunk).replace(b"\n" + codecs.BOM_UTF8, b"\n")
        file = text.contents.excerpt(tidy)
        try:
            tidy.decode()
        except UnicodeError:
            raise file.not_text(text.encoding) from None
        schema = pa.schema(dict.fromkeys(map(str, range(len(table.names))), pa.string()))
        rows = pa.Table.from_batches(text_cells(file, table.dialect, TextOptions()), schema)
    for place in (place for place in unnamed if rows[place].null_count < len(rows)):
        raise text.contents.refusal(
            f"column {int(place) + 1} holds values but has no name; name it, or give 'names'."
        )
    return {name: _single(rows[places[name]]) for name in names}, len(rows)


def _single(column: pa.ChunkedArray) -> pa.Array:
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _clean(table: _Table, chunk: Bytes, kinds: Mapping[str, pa.DataType]) -> pa.Table | None:
    """Only these columns, unless some row may be empty, ragged or the header again."""
    if table.dialect.padded:
        return None
    witness = next(at for at, name in enumerate(table.dialect.names) if name)
    kinds = {str(witness): pa.string(), **kinds}
    try:
        rows = csv.read_csv(
            pa.BufferReader(chunk),
            csv.ReadOptions(
                use_threads=False,
                block_size=len(chunk) + 1,
                column_names=[*map(str, range(len(table.names)))],
            ),
            csv.ParseOptions(delimiter=table.dialect.delimiter),
            csv.ConvertOptions(
                column_types=kinds,
                include_columns=[*kinds],
                true_values=["true", "True", "TRUE"],
                false_values=["false", "False", "FALSE"],
                null_values=[""],
                strings_can_be_null=True,
            ),
        )
    except pa.ArrowInvalid:
        return None
    first = _single(rows.column(0))
    name = table.dialect.names[witness]
    if first.type == pa.string():
        first = pc.utf8_trim(pc.utf8_trim_whitespace(first), "\ufeff\x1a")
        if pc.equal(first, name).true_count:
            return None
    elif not name[0].isalpha():  # such a header could have passed for a value
        return None
    blank = _is_blank(first)
    for column in rows.columns[1:]:
        if blank.true_count:
            blank = pc.and_(blank, _is_blank(_single(column)))
    return None if blank.true_count else rows


def _is_blank(cells: pa.Array) -> pa.Array:
    if cells.type != pa.string():
        return cells.is_null()
    return pc.equal(pc.utf8_trim_whitespace(cells), "").fill_null(True)


class DelimitedSurvey:
    """The files with one delimiter are judged together, as one of them may show what another leaves open."""

    def __init__(
        self,
        definition: ExternalCollection,
        names: Iterable[str],
        spellings: Mapping[str, Spelling],
        note: Callable[[str], None],
    ) -> None:
        self._definition = definition
        self._headers = Headers(definition, names, note)
        self._note = note
        self._cells: dict[str, dict[str, list[pa.Array]]] = {}
        self.spellings = dict(spellings)

    def observe(self, text: Text, size: int) -> None:
        if (table := self._headers.table(text)) is None:
            return
        head, key = text.head(max(size, table.first + _HEAD_BYTES)), text.contents.entry.key
        is_whole = len(head) < max(size, table.first + _HEAD_BYTES)
        body = head[table.first :] + b"\n" * is_whole
        body = body[: QuotedRows(text, table.dialect.delimiter).last_end(body)]
        cells, rows = _cells(text, table, body, [*filter(None, table.names)])
        if not table.names[0]:
            self._note(f"{key}: the first column has no name, as row numbers have none, and is left out.")
        last = (column[-1].as_py() for column in cells.values() if is_whole and rows)
        if TOTALS.fullmatch(label := next(filter(None, last), "").strip()):
            self._note(f"{key}: the last row starts with {label!r}, and is read like any other.")
        for name, column in cells.items():
            self._headers.known[name] = None
            self._cells.setdefault(table.dialect.delimiter, {}).setdefault(name, []).append(column)

    def fields(self) -> list[pa.Field]:
        found: list[pa.Field] = []
        for delimiter, columns in self._cells.items():
            cells = {name: pa.concat_arrays(parts) for name, parts in columns.items()}
            found = merged(found, self._decided(delimiter, cells), is_json=True)
        return found

    def _decided(self, delimiter: str, cells: Mapping[str, pa.Array]) -> list[pa.Field]:
        definition = self._definition
        surveys = [Survey(name, "text" if name in definition.types else None) for name in cells]
        for survey in surveys:
            survey.observe(cells[survey.name])
        options = TextOptions(dates=definition.dates, decimal=definition.decimal, note=self._note)
        try:
            columns = decide(surveys, options, commas_separate=delimiter == ",")
        except InvalidRequest:
            # These files leave open what earlier ones may have shown.
            earlier = (self.spellings.get(delimiter + name, Spelling()) for name in cells)
            columns = [
                column
                for survey, known in zip(surveys, earlier, strict=True)
                for column in decide(
                    [survey],
                    replace(
                        options, dates=options.dates or known.order, decimal=options.decimal or known.mark
                    ),
                    commas_separate=delimiter == ",",
                )
            ]
        for survey, column in zip(surveys, columns, strict=True):
            marked = column.kind in ("integer", "number") and "marked" in survey.first
            found = Spelling(column.mark if marked else None, column.order)
            if found != Spelling() and self.spellings.setdefault(delimiter + column.name, found) != found:
                raise InvalidRequest(
                    f"Newer files write the numbers or dates of {column.name!r} otherwise than the first "
                    "did; put them in a collection of their own."
                )
        return [
            pa.field(each.name, inferred_type(each, cells[each.name], definition.timezone))
            for each in columns
        ]
