"""Completes the names of tables, and the columns of the tables that a statement names."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache

from prompt_toolkit.completion import CompleteEvent, Completer, Completion
from prompt_toolkit.document import Document

from shardflight.client import Client
from shardflight.errors import ShardflightError
from shardflight.protocol.arrow_types import leaf_fields, type_name

_BEFORE_TABLE = r"\b(?:from|join|describe|summarize)\s+"
_TABLE = re.compile(rf'{_BEFORE_TABLE}(?:"([^"]+)"|(\w+))', re.IGNORECASE)
_WANTS_TABLE = re.compile(rf"{_BEFORE_TABLE}$", re.IGNORECASE)
# Texts and quoted names, which may be unfinished, and bare names with what a table's name may have besides.
_WORD = re.compile(r"""'[^']*'?|"[^"]*"?|[\w@.-]+""")
_BARE = re.compile(r"[a-z_][a-z0-9_]*")


class NameCompleter(Completer):
    """Asks the server at the first Tab in each statement, so that new indexes and fields show."""

    def __init__(self, client: Client) -> None:
        self._tables = cache(lambda: [(each.name, each.kind) for each in client.list()])
        self._columns = cache(
            lambda table: [(path, type_name(field)) for path, field in leaf_fields(client.scan(table).schema)]
        )
        self._latest: list[str] = []

    def note(self, statement: str) -> None:
        """Takes the statement's tables for those of a SELECT that has no FROM yet."""
        self._latest = _tables_in(statement) or self._latest
        self._tables.cache_clear()
        self._columns.cache_clear()

    def get_completions(self, document: Document, complete_event: CompleteEvent) -> Iterator[Completion]:
        before = document.text_before_cursor
        word = next((each[0] for each in _WORD.finditer(before) if each.end() == len(before)), "")
        if word.startswith("'") or word.count('"') == 2:
            return
        if _WANTS_TABLE.search(before.removesuffix(word)):
            with suppress(ShardflightError):  # running the statement will tell what is wrong
                yield from _matching(self._tables(), word)
            return
        columns: dict[str, str] = {}
        for table in _tables_in(document.text) or self._latest:
            with suppress(ShardflightError):
                columns.update(self._columns(table))
        # What stands before a dot or a minus may be a table's alias, or another operand.
        starts = [0] if word.startswith('"') else [0, *(each.end() for each in re.finditer("[.-]", word))]
        yield from next(filter(None, (_matching(columns.items(), word[start:]) for start in starts)), ())


def _tables_in(text: str) -> list[str]:
    return [quoted or bare.lower() for quoted, bare in _TABLE.findall(text)]


def _matching(names: Iterable[tuple[str, str]], word: str) -> list[Completion]:
    start = word.removeprefix('"').lower()
    return [
        Completion(_written(name, is_quoted=word.startswith('"')), -len(word), name, kind)
        for name, kind in names
        if name.lower().startswith(start)
    ]


def _written(name: str, *, is_quoted: bool) -> str:
    is_bare = not is_quoted and _BARE.fullmatch(name) and name not in _keywords()
    return name if is_bare else '"' + name.replace('"', '""') + '"'


@cache
def _keywords() -> frozenset[str]:
    import duckdb

    with duckdb.connect(config={"threads": 1}) as database:
        found = database.sql("FROM duckdb_keywords() WHERE keyword_category IN ('reserved', 'type_function')")
        return frozenset(row[0] for row in found.fetchall())
