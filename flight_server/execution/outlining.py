"""Finds what the names in a request stand for, and outlines the reads that it needs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache

from msgspec.structs import replace

from flight_server.cluster.discovery import Discovery
from flight_server.cluster.topology import Target
from flight_server.execution.definitions import Definitions
from flight_server.planning.outline import Outline, groups_of
from flight_server.planning.results import Pinned, Result, rows_of
from flight_server.planning.spatial.requests import JoinRequest
from flight_server.planning.sql.parsing import Node
from flight_server.planning.sql.statement import Parsed, Select
from flight_server.planning.sql.tables import Read
from flight_server.planning.views.contents import index_of, view_over
from flight_server.planning.views.matching import View
from flight_server.planning.views.named import OverViews, as_sql
from flight_server.schema.mapping import IndexMapping
from shardflight.definitions import MaterializedView
from shardflight.errors import InvalidRequest, NotFound
from shardflight.request import Request

# The reads, and what makes the result once they are pinned.
Outlined = tuple[list[Outline], Callable[[Sequence[Pinned]], Result]]


class Outlining:
    """One request's."""

    def __init__(self, discovery: Discovery, definitions: Definitions, request: Request, now: int) -> None:
        self._discovery = discovery
        self._definitions = definitions
        self._request = request
        self._now = now
        self._engine = discovery.engine()
        self._find = cache(self._found)
        self.fits_saved_schema = False  # by itself, as a plain read of indexes does

    def run(self, parameters: Sequence[Node] = ()) -> Outlined:
        request = self._request
        if request.sql is not None:
            return self._statement(Parsed(request.sql, self._now, parameters))
        found = self._find(request.index or "")
        if isinstance(found, MaterializedView):
            return self._statement(Parsed(as_sql(request, found.name, self._now), self._now))
        if request.join is not None:
            joined = JoinRequest(request, self._indexes, self._engine, self._now)
            return joined.outlines, joined.result
        self.fits_saved_schema = True
        outline = Outline(request, found, self._engine, self._now)
        return [outline], lambda reads: rows_of(reads[0], outline.choice.outputs, request.sort, request.limit)

    def _found(self, name: str) -> Target | MaterializedView:
        try:
            return self._discovery.resolve(name)
        except NotFound:
            defined = self._definitions.get(name)
            if isinstance(defined, MaterializedView):
                return defined
            if defined is not None:
                raise NotFound(
                    f"{name!r} is a {defined.kind}, which reads of its index use by themselves."
                ) from None
            raise

    def _indexes(self, name: str) -> Target:
        found = self._find(name)
        if not isinstance(found, Target):
            raise InvalidRequest(f"{name!r} is a view, and only an index can stand here.")
        return found

    def _mappings(self, name: str) -> list[IndexMapping]:
        return [group.mapping for group in groups_of(self._indexes(name), self._engine)]

    def _statement(self, parsed: Parsed) -> Outlined:
        indexes = [name for name in parsed.indexes if isinstance(self._find(name), Target)]
        if len(indexes) == len(parsed.indexes):
            select = self._divided(parsed)
        else:
            select = OverViews(parsed, {name: self._mappings(name) for name in indexes}, self._view_select)
        return [*map(self._outline, select.reads)], select.result

    def _view_select(self, name: str) -> Select:
        view = self._find(name)
        assert isinstance(view, MaterializedView)
        return self._divided(Parsed(view.sql, self._now), view)

    def _divided(self, parsed: Parsed, named: MaterializedView | None = None) -> Select:
        mappings = {name: self._mappings(name) for name in parsed.indexes}
        if not (self._request.accelerate and parsed.may_aggregate_one_index):
            return parsed.divided(mappings)
        (index,) = parsed.indexes
        if all(each.withheld for each in self._indexes(index).indexes):
            return parsed.divided(mappings)
        alike = tuple(dict.fromkeys(each.definition for each in self._indexes(index).indexes))
        views: list[View] = []
        for defined in [named] if named else self._definitions.recent().values():
            if isinstance(defined, MaterializedView):
                # One that no longer fits the mapping answers nothing, and its listing says why.
                with suppress(InvalidRequest):
                    if self._is_part_of(index, index_of(defined.sql)):
                        views.append(view_over(defined, alike, self._engine))
        return parsed.divided(mappings, views)

    def _is_part_of(self, expression: str, other: str) -> bool:
        """A wrong guess costs only time: a segment with no partials is read."""
        names = [expression, *(index.name for index in self._indexes(expression).indexes)]
        return any(fnmatchcase(name, part.strip()) for part in [other, *other.split(",")] for name in names)

    def _outline(self, read: Read) -> Outline:
        mappings = self._mappings(read.index)
        own = Request(
            index=read.index,
            columns=read.columns,
            limit=read.limit,
            arrays=[path for path in self._request.arrays if any(path in each.by_path for each in mappings)],
        )
        passed_on = ("values", "consistency", "read", "partitions", "prefer", "now", "accelerate")
        own = replace(own, **{key: getattr(self._request, key) for key in passed_on})
        return Outline(
            own, self._indexes(read.index), self._engine, self._now, read.condition, read.joined_by
        )
