"""What a notebook or a prompt shows of a scan: its columns, and the progress of a long read."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape

import pyarrow as pa

from shardflight.protocol.arrow_types import extension_name, is_list, type_name

_OPEN_ROWS = 40
_QUIET_SECONDS = 2.0


def schema_html(title: str, schema: pa.Schema) -> str:
    """Returns a table of the columns, in which an object unfolds to the paths of its members."""
    rows = [_row(field.name, field) for field in schema]
    head = f"<caption>{escape(title)}</caption><tr><th>column</th><th>type</th></tr>"
    shown, rest = f"<table>{head}{''.join(rows[:_OPEN_ROWS])}</table>", rows[_OPEN_ROWS:]
    return shown + _folded(f"{len(rest):,} more columns", rest) if rest else shown


def schema_text(title: str, schema: pa.Schema) -> str:
    shown = [*schema][:_OPEN_ROWS]
    width = max((len(field.name) for field in shown), default=0)
    lines = [f"  {field.name:{width}}  {_summary(field)}" for field in shown]
    if rest := len(schema) - len(shown):
        lines.append(f"  and {rest:,} more columns, in .schema")
    return "\n".join([title, *lines])


@contextmanager
def counting_rows(total: int | None, enabled: bool | None) -> Iterator[Callable[[int], None]]:
    """Yields what any thread tells of more rows. By default, only a person's long read shows a bar."""
    is_interactive = hasattr(sys, "ps1") or "ipykernel" in sys.modules
    if not (is_interactive if enabled is None else enabled):
        yield lambda rows: None
        return
    from tqdm import tqdm

    lock, delay = threading.Lock(), 0.0 if enabled else _QUIET_SECONDS
    with tqdm(total=total, unit=" rows", unit_scale=True, delay=delay, leave=bool(enabled)) as bar:

        def count(rows: int) -> None:
            with lock:
                bar.update(rows)

        yield count


def _row(path: str, field: pa.Field) -> str:
    kind = escape(_summary(field))
    if members := _members(field):
        kind = _folded(_summary(field), [_row(f"{path}.{each.name}", each) for each in members])
    return f"<tr><td>{escape(path)}</td><td>{kind}</td></tr>"


def _folded(summary: str, rows: list[str]) -> str:
    return f"<details><summary>{escape(summary)}</summary><table>{''.join(rows)}</table></details>"


def _members(field: pa.Field) -> list[pa.Field]:
    if extension_name(field):
        return []
    if is_list(field.type):
        return _members(field.type.value_field)
    return [*field.type] if pa.types.is_struct(field.type) else []


def _summary(field: pa.Field) -> str:
    if not _members(field):
        return type_name(field)
    count = _leaves(field)
    return f"{'list of objects' if is_list(field.type) else 'object'}, {count:,} field{'s' * (count != 1)}"


def _leaves(field: pa.Field) -> int:
    return sum(map(_leaves, _members(field))) or 1
