"""Markdown on standard output, progress on standard error."""

import sys
from collections.abc import Iterable, Sequence


def progress(text: str) -> None:
    print(f"[{text}]", file=sys.stderr, flush=True)


def paragraph(text: str) -> None:
    print(f"{text}\n", flush=True)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    lines = [header, ["---"] * len(header), *rows]
    paragraph("\n".join(f"| {' | '.join(cells)} |" for cells in lines))


def megabytes(size: float) -> str:
    return f"{size / 1e6:,.0f}"


def verdict(target: str, met: bool) -> str:
    return f"{target}: {'met' if met else '**missed**'}"
