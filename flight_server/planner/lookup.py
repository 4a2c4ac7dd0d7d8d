"""Finds what the names of one request stand for."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Protocol

from flight_server.spi.caller import Caller
from flight_server.spi.connector import Catalog
from flight_server.spi.table import Table
from shardflight.errors import NotFound, PermissionDenied
from shardflight.protocol.definitions import Defined, MaterializedView


class DefinitionReader(Protocol):
    """The stored definitions, as the planner needs them."""

    def get(self, name: str) -> Defined | None: ...

    def all(self) -> dict[str, Defined]: ...

    def recent(self) -> dict[str, Defined]: ...


class Lookup:
    """Asks the catalogs in order, and then for a view. It asks once for each name."""

    def __init__(self, catalogs: Sequence[Catalog], definitions: DefinitionReader, caller: Caller) -> None:
        self.definitions = definitions
        self.catalogs = catalogs
        self.caller = caller
        self._found: dict[str, Table[Any] | MaterializedView] = {}
        self.asked: set[str] = set()  # whether they were found or not

    @cached_property
    def recent_definitions(self) -> dict[str, Defined]:
        return dict(self.definitions.recent())

    def structure_of(self, name: str) -> object | None:
        """Returns what `Table.structure` does, or None where the name is no table's."""
        if name in self.asked and name not in self._found:
            return None
        with suppress(NotFound, PermissionDenied):
            return found.structure() if isinstance(found := self.find(name), Table) else None
        return None

    def find(self, name: str) -> Table[Any] | MaterializedView:
        self.asked.add(name)
        if name not in self._found:
            try:
                self._found[name] = self._in_catalogs(name)
            except NotFound:
                if (defined := self.definitions.get(name)) is None:
                    raise
                self._found[name] = self._view(name, defined)
        return self._found[name]

    def table(self, name: str) -> Table[Any]:
        if isinstance(found := self.find(name), MaterializedView):
            raise NotFound(f"{name!r} is a view, which no 'join' and no other view can read; use 'sql'.")
        return found

    def keeps_case(self, name: str) -> bool:
        """Returns whether a name in SQL means a table by its very capitals, as an alias may have them."""
        if name == name.lower() or ("*" in name and self._is_table(name.lower())):
            return False
        return self._is_table(name)

    def _is_table(self, name: str) -> bool:
        with suppress(NotFound, PermissionDenied):
            return isinstance(self.find(name), Table)
        return False

    def discover_columns(self) -> bool:
        """Has every table look for more columns. Returns whether any has found some."""
        found = [each.discover_columns() for each in self._found.values() if isinstance(each, Table)]
        return any(found)

    def _in_catalogs(self, name: str) -> Table[Any]:
        missing = NotFound(f"There is no table {name[:200]!r}; `shardflight ls` lists them.")
        for catalog in self.catalogs:
            try:
                if (table := catalog.find(name, self.caller)) is not None:
                    return table
            except NotFound as error:
                missing = error
        raise missing

    def _view(self, name: str, defined: Defined) -> MaterializedView:
        if not isinstance(defined, MaterializedView):
            raise NotFound(f"{name!r} is a {defined.kind}; read its index, which uses it.") from None
        if self.caller.name and name != defined.name:
            with suppress(NotFound):  # the right goes by its own letter case
                self._in_catalogs(defined.name)
        return defined
