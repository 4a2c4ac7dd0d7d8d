"""The tables that a caller may read, and their columns."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from flight_server.core.cancellation import current_cancellation
from flight_server.planner.lookup import Lookup
from flight_server.spi.connector import TableEntry, matches_pattern
from shardflight.errors import InvalidRequest, NotFound, PermissionDenied, ShardflightError
from shardflight.protocol.definitions import MaterializedView

# Planning opens every shard of a table, which a listing must not do to a whole cluster.
MOST_PLANNED_TABLES = 20

_VIEWS = ("alias", "materialized_view")
_TYPED_BY_DEFINITION = ("table", "external_collection")


@dataclass(frozen=True)
class Listing:
    """One caller's catalog. Each function gives the schema of a read of a name, before and after pinning."""

    lookup: Lookup
    unpinned_schema: Callable[[str], pa.Schema]
    planned_schema: Callable[[str], pa.Schema]

    def tables(self, pattern: str = "") -> dict[str, TableEntry]:
        """Returns the tables of all catalogs and the views, each as a read of its name would find it."""
        found, missing = self._views(pattern), None
        for catalog in reversed(self.lookup.catalogs):
            try:
                found |= catalog.tables(pattern, self.lookup.caller)
            except NotFound as error:
                missing = error
        if missing is not None and not found:
            raise missing
        return dict(sorted(found.items()))

    def schemas(self, tables: Mapping[str, TableEntry]) -> dict[str, pa.Schema]:
        """Returns the schemas that reads give. Of many tables, it returns those of their mappings."""
        plans = sum(each.kind not in _TYPED_BY_DEFINITION for each in tables.values()) <= MOST_PLANNED_TABLES
        return {name: self._schema(name, entry, plans) for name, entry in tables.items()}

    def _schema(self, name: str, entry: TableEntry, plans: bool) -> pa.Schema:
        if plans and entry.kind not in _TYPED_BY_DEFINITION:
            # A table that cannot be read now, as with a lost shard, must not take the listing with it.
            with suppress(ShardflightError):
                return self.planned_schema(name)
        current_cancellation().check()
        return entry.schema()

    def _views(self, pattern: str) -> dict[str, TableEntry]:
        views = {}
        for name, defined in self.lookup.definitions.all().items():
            if isinstance(defined, MaterializedView) and matches_pattern(name, pattern):
                with suppress(InvalidRequest, NotFound, PermissionDenied):
                    views[name] = TableEntry(defined.kind, partial(pa.schema, self.unpinned_schema(name)))
        return views


def is_view(entry: TableEntry) -> bool:
    """Returns whether SQL's catalogs call it a view."""
    return entry.kind in _VIEWS
