"""What stands in for a point in time: the sequence numbers of a shard's rows when its read was planned.

A write gives a document a higher sequence number. So the rows of planning are those up to its highest number,
in any later snapshot, for as long as none of them has been changed or deleted.
"""

from __future__ import annotations

from dataclasses import dataclass

from flight_server.cluster.connection import Json
from flight_server.cluster.search import Page

STATS: Json = {"seq_nos": {"stats": {"field": "_seq_no"}}}
_HIGHEST: Json = {"seq_nos": {"max": {"field": "_seq_no"}}}
_BELOW_ALL = -3
# The cluster sums in floating point, in an order that a merge changes.
_EXACT_SUMS = 2**53


@dataclass(frozen=True)
class Watermark:
    highest: int
    rows: int
    # Of the sequence numbers. It tells where a write that was in flight has taken the place of a deleted row.
    total: float | None

    @classmethod
    def of(cls, stats: Json, rows: int) -> Watermark:
        highest = stats["max" if "max" in stats else "value"]
        return cls(int(highest) if rows else _BELOW_ALL, rows, stats.get("sum"))

    @property
    def query(self) -> Json:
        return {"range": {"_seq_no": {"lte": self.highest}}}

    def has_rows_of(self, planned: Watermark) -> bool:
        same_total = planned.total is None or planned.total >= _EXACT_SUMS or self.total == planned.total
        return (self.highest, self.rows) == (planned.highest, planned.rows) and same_total


def planning_search(query: Json, is_written: bool) -> Json:
    """Returns the search that finds a watermark. Of an idle shard, the cluster need visit no document."""
    return {"size": 0, "track_total_hits": True, "query": query, "aggs": STATS if is_written else _HIGHEST}


def planned(page: Page) -> Watermark:
    return Watermark.of(page.aggregations["seq_nos"], page.total)


def checking_aggregations(query: Json) -> Json:
    """Returns those that find the watermark of the query's rows, beside a search for any others."""
    return {"all": {"global": {}, "aggs": {"kept": {"filter": query, "aggs": STATS}}}}


def found(page: Page) -> Watermark:
    stats = page.aggregations["all"]["kept"]["seq_nos"]
    return Watermark.of(stats, stats["count"])
