"""Resolves the names in a request, and derives the scans that it needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from sqlglot import exp

from flight_server.planner.exploring.descriptions import Describe, Summarize
from flight_server.planner.exploring.information_schema import InformationSchema
from flight_server.planner.listing import Listing
from flight_server.planner.lookup import Lookup
from flight_server.planner.named_views import OverViews, as_sql, without_columns
from flight_server.planner.results import Result, changes_of, rows_of
from flight_server.planner.select.tables import KEEPS_CASE, Read, index_name, written_name
from flight_server.planner.select.view_matching import View
from flight_server.planner.spatial.requests import JoinRequest
from flight_server.planner.statement import ParsedSql, Select
from flight_server.planner.syntax.parsing import Node
from flight_server.planner.view_contents import index_of, view_over
from flight_server.spi.namespace import Namespace, check_column
from flight_server.spi.table import ColumnsChanged, PinnedScan, Scan, ScanRequest, Table
from shardflight.errors import InvalidRequest, Unavailable
from shardflight.protocol.definitions import MaterializedView
from shardflight.protocol.request import Request

_MOST_TRIES = 140  # twice for each table of a statement, and a few more


@dataclass(frozen=True)
class Analysis:
    """The scans of a request, and what makes its result once they are pinned."""

    scans: list[tuple[Table[Any], Scan]]
    result: Callable[[Sequence[PinnedScan]], Result]
    fits_saved_schema: bool = False  # by itself, as a plain scan does
    is_lasting: bool = False  # it depends on nothing but the request and its tables, not even on the time


class Analyzer:
    """Analyses one request."""

    def __init__(self, lookup: Lookup, request: Request, now: int, listing: Listing) -> None:
        self._listing = listing
        self._lookup = lookup
        self._request = request
        self._now = now

    def run(self, parameters: Sequence[Node] = ()) -> Analysis:
        """Starts again whenever a table finds more columns. A refusal may be for one not found yet."""
        has_seen_all = False
        for _ in range(_MOST_TRIES):
            try:
                return self._analysed(parameters)
            except ColumnsChanged:
                continue
            except InvalidRequest:
                if has_seen_all or not self._lookup.discover_columns():
                    raise
                has_seen_all = True
        raise Unavailable("A table's columns keep changing; try again.")

    def namespaces(self, tables: Sequence[exp.Table]) -> dict[str, Namespace]:
        """Settles the case of these tables' names, and returns the columns of each that is no view."""
        for table in tables:
            table.meta[KEEPS_CASE] = self._lookup.keeps_case(written_name(table))
        names = dict.fromkeys(map(index_name, tables))
        return {name: self._namespace(name) for name in names if isinstance(self._lookup.find(name), Table)}

    def _analysed(self, parameters: Sequence[Node]) -> Analysis:
        request = self._request
        if request.sql is not None:
            return self._statement(ParsedSql(request.sql, self._now, parameters))
        if isinstance(found := self._lookup.find(request.index or ""), MaterializedView):
            return self._view_request(found)
        if request.since is not None:
            changes = found.changes()
            scans = [(changes, changes.scan(ScanRequest(request, self._now)))]
            return Analysis(scans, changes_of, fits_saved_schema=True)
        if request.join is not None:
            joined = JoinRequest(request, self._lookup.table, self._now)
            return Analysis([*map(self._scan, joined.scans)], joined.result)

        def result(reads: Sequence[PinnedScan]) -> Result:
            scan = reads[0].scan
            return rows_of(reads[0], scan.with_wildcards_settled(scan.outputs), request.sort, request.limit)

        return Analysis([self._scan(ScanRequest(request, self._now))], result, fits_saved_schema=True)

    def _view_request(self, view: MaterializedView) -> Analysis:
        if self._request.since is not None:
            raise InvalidRequest(f"{view.name!r} is a view, which has no history; give 'since' its index.")
        columns = view_over(view, self._lookup.table(index_of(view.sql)).namespace()).columns
        analysis = self._statement(ParsedSql(as_sql(self._request, view.name, columns, self._now), self._now))
        if self._request.columns == []:
            return Analysis(analysis.scans, lambda reads: without_columns(analysis.result(reads)))
        return analysis

    def _statement(self, parsed: ParsedSql) -> Analysis:
        select = self._select(parsed)
        scans = [self._scan(self._scan_request(read)) for read in select.reads]
        is_lasting = not (parsed.reads_clock or parsed.commands or parsed.catalog_tables)
        return Analysis(scans, select.result, is_lasting=is_lasting)

    def _select(self, parsed: ParsedSql) -> Select:
        namespaces = self.namespaces(parsed.tables)
        for path in () if parsed.commands else self._request.types:
            check_column(path, [each for own in namespaces.values() for each in own.paths], " to give a type")
        named = (table for table in parsed.tables if index_name(table) not in namespaces)
        views = [(table, self._view_select(index_name(table))) for table in named]
        views += [(table, InformationSchema(table, self._listing)) for table in parsed.catalog_tables]
        for table, command, query in parsed.commands:
            kind = Describe if isinstance(command, exp.Describe) else Summarize
            views.append((table, kind(self._select(query))))
        return OverViews(parsed.tree, namespaces, views) if views else self._divided(parsed)

    def _view_select(self, name: str) -> Select:
        view = self._lookup.find(name)
        assert isinstance(view, MaterializedView)
        return self._divided(ParsedSql(view.sql, self._now), view)

    def _divided(self, parsed: ParsedSql, named: MaterializedView | None = None) -> Select:
        namespaces = {name: self._namespace(name) for name in parsed.indexes}
        views: list[View] = []
        # A view has read its lists by the mapping alone.
        if self._request.accelerate and not self._request.declared_arrays and parsed.may_aggregate_one_index:
            table = self._lookup.table(parsed.indexes[0])
            for defined in [named] if named else self._lookup.recent_definitions.values():
                # One that no longer fits the mapping answers nothing, and its listing says why.
                with suppress(InvalidRequest):
                    if isinstance(defined, MaterializedView) and table.may_use_view(index_of(defined.sql)):
                        views.append(view_over(defined, table.namespace()))
        return parsed.divided(namespaces, views)

    def _scan_request(self, read: Read) -> ScanRequest:
        names, columns = self._namespace(read.index), read.columns
        if read.named is not None and "*" not in names.top_level:
            top_level = set(names.top_level)
            columns = ["*", *(name for name in columns if name not in top_level)]
        own = replace(
            self._request,
            sql=None,
            schema=None,
            where=None,
            sort=[],
            index=read.index,
            columns=columns,
            limit=read.limit,
            arrays=[path for path in self._request.arrays if path in names.paths],
            keep_fields=[
                path for path in (*self._request.keep_fields, *(read.named or ())) if path in names.paths
            ],
            types={path: text for path, text in self._request.types.items() if path in names.paths},
        )
        return ScanRequest(own, self._now, True, read.condition, read.joined_by)

    def _scan(self, wanted: ScanRequest) -> tuple[Table[Any], Scan]:
        table = self._lookup.table(wanted.request.index or "")
        return table, table.scan(wanted)

    def _namespace(self, name: str) -> Namespace:
        return self._lookup.table(name).namespace(self._request.declared_arrays)
