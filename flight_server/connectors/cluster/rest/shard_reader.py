"""One shard, or one whole index, as the cluster's search API shows it."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgspec
import numpy as np

from flight_server.connectors.cluster.api.connection import (
    BadRequest,
    Busy,
    Connection,
    Forbidden,
    Missing,
    Refusal,
)
from flight_server.connectors.cluster.api.identity import check_not_replaced, replaced
from flight_server.connectors.cluster.api.point_in_time_budget import STREAM_SHARE, PointInTimeBudget
from flight_server.connectors.cluster.api.search import (
    Hit,
    LiveShard,
    Page,
    PointInTime,
    Searcher,
    may_scroll,
)
from flight_server.connectors.cluster.rest import watermark
from flight_server.connectors.cluster.rest.hits import choose_fetches, hits_as_batch, request_bodies
from flight_server.connectors.cluster.rest.odd_documents import OddDocuments
from flight_server.connectors.cluster.rest.paging import Pages, PageSizer, scroll_pages, search_after_pages
from flight_server.connectors.cluster.rest.watermark import Watermark
from flight_server.core.batches import Batches
from flight_server.core.http import Json
from flight_server.core.workers import Workers
from flight_server.index.columns import Column
from flight_server.index.kinds import FLOATS, Kind
from flight_server.index.mapping import Field
from flight_server.index.pushdown.number_predicates import millisecond_bounds
from flight_server.index.shard_reader import Selection, Top, beside_scores
from flight_server.index.topology import SEQ_NOS_REPEAT, Index
from shardflight.errors import NotFound, ShardflightError, SnapshotLost, Unavailable

_log = logging.getLogger(__name__)

_TERMS_PER_QUERY = 10_000
_RESULT_WINDOW = 10_000
# A point in time that a scan opens for itself is renewed only by its pages, so it must outlast a stall.
_UNRENEWED_KEEP_SECONDS = 660.0
# Under weighted routing the cluster chooses the copy itself.
_ZONES_ARE_WEIGHTED = "preference_based_search_not_allowed_exception"


@dataclass(frozen=True)
class RestAccess:
    """What all reads over REST share, whoever makes them."""

    workers: Workers
    fetchers: Workers
    # The server's own connection, which sees an index's UUID where the caller who searches may not.
    account: Connection
    budget: PointInTimeBudget
    odd_documents: OddDocuments = field(default_factory=OddDocuments)


class RestPlace(msgspec.Struct, frozen=True):
    """Where a reader's searches go."""

    index: Index
    reached_by: str
    # None is the whole index in one scroll, which scoring by the statistics of every shard needs.
    shard: int | None
    preference: str = ""
    # The id of the node that is expected to answer, if that is known, and its limit of points in time.
    node: str = ""
    most_points: int = 0


class RestShardReader:
    """Reads the rows that `freeze`, `mark` or else its first scan has fixed, and fails if it cannot."""

    def __init__(self, access: RestAccess, searcher: Searcher, place: RestPlace) -> None:
        self._searcher = searcher
        self._access = access
        self._place = place
        self._point: PointInTime | None = None
        self._gets_no_point = place.shard is None
        self._lock = threading.Lock()
        self._watermark: Watermark | None = None
        self._has_seq_nos = place.index.definition.has_seq_nos
        self._shard = "" if place.shard is None else f"_shards:{place.shard}"
        self._preference = "|".join(filter(None, (self._shard, place.preference)))

    @property
    def is_frozen(self) -> bool:
        return self._point is not None

    @property
    def _params(self) -> dict[str, str]:
        return {"preference": self._preference} if self._preference else {}

    def is_frozen_on(self, node: str) -> bool:
        return self.is_frozen and self._place.node == node

    def freeze(self, keep_seconds: float, share: float) -> None:
        """Holds a point in time from now on, if the cluster gives one within this share of its limit."""
        self._point = self._open_point(keep_seconds, share)

    def mark(self, is_idle: bool) -> None:
        """Fixes one shard's rows without a search context. Scans fail once one of them has changed."""
        if not self._has_seq_nos:
            return None  # its one scan will hold a search context of its own
        body = watermark.search(next(self._queries(Selection())), is_idle)
        try:
            page = self._searcher.search(self._place.reached_by, body, self._params)
        except NotFound:
            raise replaced(self._place.index.name) from None
        except Forbidden as refusal:
            if not self._drops_preference(refusal):
                raise
            return self.mark(is_idle)
        self._watermark = watermark.found(page)

    def scan(self, columns: Sequence[Column], selection: Selection) -> Batches:
        fetches = choose_fetches(columns, self._place.index.name, self._place.shard)
        bodies = request_bodies(fetches, self._searcher.engine())
        sizer = PageSizer(fetches.needs_source or bool(fetches.stored), selection.enough)
        ids = "_id" in fetches.metadata
        with closing(self._access.fetchers.ahead(self._pages(selection, bodies, sizer, ids))) as pages:
            for page in pages:
                yield self._access.workers.run(
                    hits_as_batch, fetches, bodies, page, partial(self._odd_id, page[0])
                )

    def count(self, selection: Selection) -> int:
        body = {"size": 0, "track_total_hits": True}
        with self._searching() as point:
            if point is not None:
                return sum(point.search({**body, "query": query}).total for query in self._queries(selection))
        return sum(batch.num_rows for batch in self.scan([], selection))

    def seq_no_range(self) -> tuple[int, int] | None:
        """Returns the lowest and highest _seq_no of a frozen shard, or None if it has none."""
        assert self._point is not None
        if not self._has_seq_nos:
            return None
        stats = self._point.search({"size": 0, "aggs": watermark.STATS}).aggregations["seq_nos"]
        return (int(stats["min"]), int(stats["max"])) if stats["count"] else None

    def keep_alive(self) -> None:
        if self._point is not None:
            try:
                self._point.search({"size": 0, "track_total_hits": False})
            except ShardflightError as error:
                _log.warning("A point in time could not be renewed: %s", error)

    def close(self) -> None:
        if self._point is not None:
            self._point.close()

    def _pages(self, selection: Selection, bodies: Sequence[Json], sizer: PageSizer, ids: bool) -> Pages:
        with self._searching() as point:
            narrowing = self._near_end(point, selection, selection.top) if point and selection.top else []
            for query in self._queries(selection, *narrowing):
                if point is not None:
                    yield from search_after_pages(point, query, bodies, sizer, ids=ids)
                else:
                    yield from self._scroll(selection, query, bodies, sizer)

    def _scroll(self, selection: Selection, query: Json, bodies: Sequence[Json], sizer: PageSizer) -> Pages:
        search: Json = {"query": query, "sort": ["_doc"], "aggs": self._checking()}
        params = self._params
        if selection.scored:
            search["track_scores"] = True
            params["search_type"] = "dfs_query_then_fetch"
        try:
            yield from scroll_pages(
                self._searcher,
                self._place.reached_by,
                params,
                search,
                bodies,
                sizer,
                self._check_unchanged,
            )
        except NotFound:
            raise replaced(self._place.index.name) from None

    @contextmanager
    def _searching(self) -> Iterator[PointInTime | LiveShard | None]:
        """Yields what to search, or None for a scroll."""
        if self._point is not None:
            yield self._point
        elif (point := self._open_point(_UNRENEWED_KEEP_SECONDS, STREAM_SHARE)) is not None:
            with closing(point):
                self._check(point)
                yield point
        elif self._scrolls():
            yield None
        else:
            # Nothing holds the rows still, so they are the planned ones only if they still are at the end.
            shard = LiveShard(self._searcher, self._place.reached_by, self._params)
            try:
                self._check(shard)
                try:
                    yield shard
                except Unavailable:
                    self._check(shard)
                    raise
                self._check(shard)
            except NotFound:
                raise replaced(self._place.index.name) from None

    def _scrolls(self) -> bool:
        """Returns whether a scroll stands in for a point in time. It does not on a node that is busy."""
        if self._place.shard is None or SEQ_NOS_REPEAT.encode() in self._place.index.definition.settings:
            return True
        return self._gets_no_point and may_scroll(self._searcher.connection)

    def _open_point(self, keep_seconds: float, share: float) -> PointInTime | None:
        if self._gets_no_point:
            return None
        place = self._place
        try:
            with self._access.budget.claim(place.node, int(share * place.most_points)) as granted:
                if not granted:
                    return None
                return PointInTime(self._searcher, place.reached_by, self._preference, keep_seconds)
        except Busy:
            return None
        except (Forbidden, BadRequest, Missing) as refusal:
            if refusal.error_type == "index_not_found_exception":
                raise replaced(self._place.index.name) from None
            if self._drops_preference(refusal):
                return self._open_point(keep_seconds, share)
            self._gets_no_point = True
            return None

    def _drops_preference(self, refusal: Refusal) -> bool:
        if refusal.error_type != _ZONES_ARE_WEIGHTED or "_prefer_nodes" not in self._preference:
            return False
        self._preference = self._shard
        return True

    def _checking(self) -> Json:
        return watermark.aggregations(next(self._queries(Selection()))) if self._has_seq_nos else {}

    def _check(self, point: PointInTime | LiveShard) -> None:
        self._check_unchanged(point.search({"size": 0, "aggs": self._checking()}))

    def _check_unchanged(self, page: Page) -> None:
        place = self._place
        if not page.shards.total:
            raise replaced(self._place.index.name)
        check_not_replaced(self._access.account, [place.index])
        if not self._has_seq_nos:
            return
        now = watermark.found(page)
        with self._lock:
            if self._watermark is not None and not now.has_rows_of(self._watermark):
                raise SnapshotLost(
                    f"{place.index.name!r} has been written to in a way that changed rows of this read, and "
                    "no snapshot of it could be kept; plan the read again."
                )
            self._watermark = now

    def _queries(self, selection: Selection, *more: Json) -> Iterator[Json]:
        filters = list(more)
        # Each shard has sequence numbers of its own, so no one bound serves a whole index.
        if self._watermark is not None and self._place.shard is not None:
            filters.append(self._watermark.query)
        if self._place.reached_by != self._place.index.name:
            own = {"term": {"_index": self._place.index.name}}
            filters.append(beside_scores(own) if selection.scored else own)
        if selection.seq_range is not None:
            filters.append(
                {"range": {"_seq_no": dict(zip(("gte", "lte"), selection.seq_range, strict=True))}}
            )
        query = selection.query or {"match_all": {}}
        # Always inside a bool: 3.5 loses rows of a bare range on a shard with deletes.
        scoring = [query] if selection.scored else []
        filters += [] if selection.scored else [query]
        if selection.seq_nos is None:
            yield {"bool": {"must": scoring, "filter": filters}}
            return
        seq_nos = np.frombuffer(selection.seq_nos, np.int64)
        for start in range(0, len(seq_nos), _TERMS_PER_QUERY):
            chosen = {"terms": {"_seq_no": seq_nos[start : start + _TERMS_PER_QUERY].tolist()}}
            yield {"bool": {"must": scoring, "filter": [*filters, chosen]}}

    def _near_end(self, point: PointInTime | LiveShard, selection: Selection, top: Top) -> list[Json]:
        """Returns a range that holds at least the wanted rows, found by skipping along the sorted field."""
        field = top.field
        inside, beyond = ("gte", "lt") if top.descending else ("lte", "gt")
        bound: Json = {}
        filters: list[Json] = [{"exists": {"field": field.path}}]
        for passed in range(0, top.count, _RESULT_WINDOW):
            body = {
                "query": next(self._queries(selection, *filters)),
                "sort": [{field.path: "desc" if top.descending else "asc"}],
                "from": min(_RESULT_WINDOW, top.count - passed) - 1,
                "size": 1,
                "stored_fields": "_none_",
                "track_total_hits": False,
            }
            try:
                hits = point.search(body).hits
            except BadRequest:
                return []  # the index allows a smaller window; every row is then compared
            if not hits:
                return []
            value = msgspec.json.decode(hits[0].sort)[0]
            if field.kind is Kind.DATE and not top.descending:
                # The cluster rounds up for "lte" and "gt", which before 1970 lands a millisecond early.
                inside, beyond, value = "lt", "gte", min(value + 1, 2**63 - 1)
            if field.kind is Kind.DATE_NANOS:
                value = f"{value // 10**6}.{value % 10**6:06d}"
            # The index puts -0.0 before 0.0, but to a sort they are a tie.
            edge = (-0.0 if top.descending else 0.0) if field.kind in FLOATS and value == 0 else value
            bound, filters = _range(field, inside, edge), [_range(field, beyond, value)]
        return [bound] if bound else []

    def _odd_id(self, hits: Sequence[Hit], row: int) -> str:
        """Returns the `_id` of a document that the planned columns cannot hold."""
        found = self._id_of(hits, row)
        self._access.odd_documents.note(self._place.index.name, found)
        return found

    def _id_of(self, hits: Sequence[Hit], row: int) -> str:
        if (known := hits[row].id) is not None or self._point is None:
            return known or "(unknown)"
        doc = msgspec.json.decode(hits[row].sort)
        body = {"size": 1, "_source": False, "sort": ["_doc"], "search_after": [number - 1 for number in doc]}
        return self._point.search(body).hits[0].id or "(unknown)"


def _range(field: Field, operator: str, value: Any) -> Json:
    if field.kind is Kind.DATE:
        return {"range": {field.path: millisecond_bounds({operator: value})}}
    options = {"format": "epoch_millis"} if field.kind is Kind.DATE_NANOS else {}
    return {"range": {field.path: {operator: value, **options}}}
