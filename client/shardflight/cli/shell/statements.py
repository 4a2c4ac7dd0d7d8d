"""Where the shell's statements end, and how one runs so that Ctrl-C ends it on the servers too."""

import secrets
from concurrent.futures import wait
from contextlib import suppress

import pyarrow as pa
from sqlglot import TokenType
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.errors import TokenError

from shardflight.cli.rows import first_rows
from shardflight.client import Client
from shardflight.connection import _in_background
from shardflight.errors import Cancelled, NotFound
from shardflight.options import ReadOptions

# The servers list about this much of a statement.
_LISTED_CHARACTERS = 1900
_POLL_SECONDS = 0.1


class _Tokenizer(DuckDB.Tokenizer):
    COMMANDS = set()  # noqa: RUF012 - sqlglot would take the rest of an EXPLAIN for one text, without its place


def split(text: str) -> list[str] | None:
    """Returns the statements without their semicolons, or None while the last one is unfinished."""
    try:
        tokens = _Tokenizer(DuckDB()).tokenize(text)
    except TokenError:  # a quote or a comment is open
        return None
    statements, start = [], None
    for token in tokens:
        if token.token_type is not TokenType.SEMICOLON:
            start = token.start if start is None else start
        elif start is not None:
            statements.append(text[start : token.start].rstrip())
            start = None
    return statements if start is None else None


def run(client: Client, text: str, options: ReadOptions) -> tuple[pa.Table, bool]:
    """Returns the first rows, and whether there are more. Ctrl-C kills the read and raises `Cancelled`."""
    # pyarrow cannot cancel a call before its first answer, so the read is found by a comment, and killed.
    mark = f"/* shell {secrets.token_hex(8)} */"
    # At the end, the comment does not shift the places that errors name.
    marked = f"{text}\n{mark}" if len(text) < _LISTED_CHARACTERS else f"{mark} {text}"
    scan = client.sql(marked, **options)
    reading = _in_background(lambda: first_rows(scan))
    try:
        return reading.result()
    except KeyboardInterrupt:
        while not reading.done():  # it may not have reached the server yet
            for query in client.queries():
                if mark in query.request:
                    with suppress(NotFound):
                        client.kill(query.id)
            wait([reading], _POLL_SECONDS)
        raise Cancelled("The statement was cancelled.") from None
