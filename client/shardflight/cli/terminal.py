"""Output for people. Text from documents stays text: no markup, and no control characters."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Sequence

import msgspec
from rich.cells import cell_len, set_cell_size

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def tell(message: str) -> None:
    print("\n".join(map(printable, message.split("\n"))), file=sys.stderr, flush=True)


def print_json(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def print_table(
    header: Sequence[str], rows: Iterable[Sequence[object]], *, widest: int | None = None
) -> None:
    """One line a row, so that the output can be searched. Cells longer than `widest` are cut."""
    lines = [[_cell(value, widest) for value in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(map(set_cell_size, line, widths)).rstrip())
    sys.stdout.flush()


def _cell(value: object, widest: int | None) -> str:
    text = "" if value is None else f"{value:,}" if type(value) is int else str(value)
    return printable(text if widest is None or len(text) <= widest else text[: widest - 1] + "…")
