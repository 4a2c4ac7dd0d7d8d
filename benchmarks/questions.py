"""What an analyst asks of the web logs, each in SQL and as the node's own aggregations."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from benchmarks.lookalikes import WORDS
from benchmarks.searching import Search
from benchmarks.web_logs import USERS

_BYTES, _STATUS, _DURATION = "http.response.body.bytes", "http.response.status_code", "event.duration"
_MINUTE = """date_trunc('minute', "@timestamp") AS minute"""
_MINUTES = {"date_histogram": {"field": "@timestamp", "fixed_interval": "1m", "min_doc_count": 1}}
_TEAMS = {service: f"team-{number % 4}" for number, service in enumerate(WORDS[:20])}
_SEARCH = "match(message, 'curl')"
_SEARCH_WITHOUT_INDEX = "message LIKE '% curl'"


@dataclass(frozen=True)
class Question:
    """`sql` has {} for its table. The first column of the answer is unique."""

    title: str
    sql: str
    aggregation: Callable[[Search], pa.Table]
    error: float = 0
    """The share by which the node's numbers may be off, where it estimates them."""

    def plain_sql(self, table: str) -> str:
        return self.sql.format(table).replace(_SEARCH, _SEARCH_WITHOUT_INDEX)


def _aggregated(search: Search, aggs: Mapping[str, Any], query: Mapping[str, Any] | None = None) -> Any:
    filtered = {"query": {"bool": {"filter": query}}} if query else {}
    return search("aggregations", {"size": 0, "track_total_hits": False, "aggs": aggs, **filtered})[
        "aggregations"
    ]


def _buckets(
    search: Search, kind: Mapping[str, Any], query: Mapping[str, Any] | None = None, **inner: Any
) -> Any:
    return _aggregated(search, {"all": {**kind, "aggs": inner}}, query)["all"]["buckets"]


def _terms(field: str, size: int = 20, **options: Any) -> dict[str, Any]:
    return {"terms": {"field": field, "size": size, **options}}


def _table(names: str, rows: list[tuple[Any, ...]]) -> pa.Table:
    return pa.table([*map(pa.array, zip(*rows, strict=True))], names.split())


def _by_minute(names: str, rows: list[tuple[Any, ...]]) -> pa.Table:
    table = _table(f"minute {names}", rows)
    return table.set_column(0, "minute", table[0].cast(pa.timestamp("ms", "UTC")))


def _histogram(search: Search) -> pa.Table:
    return _by_minute("requests", [(b["key"], b["doc_count"]) for b in _buckets(search, _MINUTES)])


def _traffic(search: Search) -> pa.Table:
    found = _buckets(search, _MINUTES, bytes={"sum": {"field": _BYTES}}, mean={"avg": {"field": _DURATION}})
    return _by_minute("bytes mean", [(b["key"], int(b["bytes"]["value"]), b["mean"]["value"]) for b in found])


def _top_hosts(search: Search) -> pa.Table:
    hosts = _terms("host.name", 10, shard_size=200, order={"bytes": "desc"})
    found = _buckets(search, hosts, bytes={"sum": {"field": _BYTES}})
    return _table("host bytes", [(b["key"], int(b["bytes"]["value"])) for b in found])


def _top_users(search: Search) -> pa.Table:
    # With fewer from each shard, the node names the wrong users.
    found = _buckets(search, _terms("user.name", 10, shard_size=USERS))
    return _table("name requests", [(b["key"], b["doc_count"]) for b in found])


def _distinct_users(search: Search) -> pa.Table:
    found = _buckets(search, _terms("service.name"), users={"cardinality": {"field": "user.name"}})
    return _table("service users", [(b["key"], b["users"]["value"]) for b in found])


def _percentiles(search: Search) -> pa.Table:
    ranks = {"percentiles": {"field": _DURATION, "percents": [50, 95, 99]}}
    found = _buckets(search, _terms("http.request.method"), ranks=ranks)
    return _table("method p50 p95 p99", [(b["key"], *b["ranks"]["values"].values()) for b in found])


def _spread(search: Search) -> pa.Table:
    countries = _terms("source.geo.country_iso_code")
    found = _buckets(search, countries, stats={"extended_stats": {"field": _DURATION}})
    rows = [(b["key"], *(b["stats"][name] for name in ("avg", "std_deviation", "max"))) for b in found]
    return _table("country mean deviation slowest", rows)


def _text(search: Search) -> pa.Table:
    found = _buckets(search, _terms(_STATUS), {"match": {"message": "curl"}})
    return _table("status requests", [(b["key"], b["doc_count"]) for b in found])


def _running_errors(search: Search) -> pa.Table:
    # A running sum takes only a histogram that has its empty buckets.
    minutes = {"date_histogram": {**_MINUTES["date_histogram"], "min_doc_count": 0}}
    total = {"cumulative_sum": {"buckets_path": "_count"}}
    found = _buckets(search, minutes, {"range": {_STATUS: {"gte": 500}}}, total=total)
    return _by_minute("so_far", [(b["key"], int(b["total"]["value"])) for b in found if b["doc_count"]])


def _teams(search: Search) -> pa.Table:
    """The node has no join, so the script adds up its buckets."""
    totals = Counter[str]()
    for bucket in _buckets(search, _terms("service.name"), bytes={"sum": {"field": _BYTES}}):
        totals[_TEAMS[bucket["key"]]] += int(bucket["bytes"]["value"])
    return _table("team bytes", [*totals.items()])


QUESTIONS = [
    Question(
        "Requests by minute", f"SELECT {_MINUTE}, count(*) AS requests FROM {{}} GROUP BY 1", _histogram
    ),
    Question(
        "Bytes and mean time by minute",
        f"SELECT {_MINUTE}, sum({_BYTES}) AS bytes, avg({_DURATION}) AS mean FROM {{}} GROUP BY 1",
        _traffic,
    ),
    Question(
        "Top 10 of 200 hosts",
        f"SELECT host.name AS host, sum({_BYTES}) AS bytes FROM {{}} GROUP BY 1 ORDER BY 2 DESC LIMIT 10",
        _top_hosts,
    ),
    Question(
        f"Top 10 of {USERS:,} users",
        'SELECT "user".name AS name, count(*) AS requests FROM {} GROUP BY 1 ORDER BY 2 DESC, 1 LIMIT 10',
        _top_users,
    ),
    Question(
        "Distinct users by service",
        'SELECT service.name AS service, count(DISTINCT "user".name) AS users FROM {} GROUP BY 1',
        _distinct_users,
        error=0.05,
    ),
    Question(
        "Percentiles by method",
        "SELECT http.request.method AS method, "
        + ", ".join(f"quantile_cont({_DURATION}, 0.{rank}) AS p{rank}" for rank in (50, 95, 99))
        + " FROM {} GROUP BY 1",
        _percentiles,
        error=0.05,
    ),
    Question(
        "Mean, deviation and maximum by country",
        f"SELECT source.geo.country_iso_code AS country, avg({_DURATION}) AS mean, "
        f"stddev_pop({_DURATION}) AS deviation, max({_DURATION}) AS slowest FROM {{}} GROUP BY 1",
        _spread,
    ),
    Question(
        "Statuses of a search in text",
        f"SELECT {_STATUS} AS status, count(*) AS requests FROM {{}} WHERE {_SEARCH} GROUP BY 1",
        _text,
    ),
    Question(
        "A window: errors so far",
        f"WITH errors AS (SELECT {_MINUTE}, count(*) AS n FROM {{}} WHERE {_STATUS} >= 500 GROUP BY 1) "
        "SELECT minute, sum(n) OVER (ORDER BY minute) AS so_far FROM errors",
        _running_errors,
    ),
    Question(
        "A join: bytes by team",
        f"SELECT team, sum({_BYTES}) AS bytes FROM {{}} AS logs "
        f"JOIN (VALUES {', '.join(map(str, _TEAMS.items()))}) AS teams(owned, team) "
        "ON logs.service.name = owned GROUP BY 1",
        _teams,
    ),
]
