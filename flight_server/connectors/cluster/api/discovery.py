"""Resolves an index expression, in a number of calls that does not grow with its shards."""

from __future__ import annotations

import fnmatch
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from functools import lru_cache, partial
from typing import Any, Protocol, TypeVar

from flight_server.connectors.cluster.api import replies
from flight_server.connectors.cluster.api.connection import (
    BadRequest,
    Connection,
    Forbidden,
    Missing,
    segment,
)
from flight_server.connectors.cluster.api.pipelines import with_pipeline_filter
from flight_server.connectors.cluster.api.product import identify
from flight_server.connectors.cluster.api.search import MATCH_NONE
from flight_server.connectors.cluster.api.shared_document import DEFINITIONS_INDEX
from flight_server.connectors.cluster.api.topology import ClusterChanged, index_of, indexes_of, node_of
from flight_server.index.metadata import BACKING_INDEX
from flight_server.index.topology import (
    Engine,
    Node,
    Shard,
    Target,
)
from shardflight.errors import InvalidRequest, NotFound, PermissionDenied, Unavailable

_T = TypeVar("_T")
# Returns those of the given index names that a read may include.
Among = Callable[[set[str]], set[str]]
_Calls = tuple[Future[replies.Routing | None], Future[dict[str, object]]]

_NODES_KEPT_SECONDS = 5.0
_MAX_SHARDS = 1024
_DESCRIPTIONS_KEPT = 16


def checked_expression(expression: str) -> str:
    parts = [part.strip() for part in expression.split(",") if part.strip()]
    if not parts:
        raise InvalidRequest("'index' names no index.")
    for part in parts:
        if part.startswith("_") and part != "_all":
            raise InvalidRequest(f"{part[:200]!r} is not a valid index name: it starts with an underscore.")
        if ":" in part and not part.startswith("<"):
            raise InvalidRequest(f"{part[:200]!r} names another cluster; connect to that cluster instead.")
    checked = ",".join(parts)
    if len(segment(checked)) > 3500:
        raise InvalidRequest("'index' is longer than the cluster accepts; use a pattern or an alias.")
    return checked


class Discovery(Protocol):
    """The cluster's indexes as one party may see them. `connection` speaks in that party's name."""

    connection: Connection
    shows_counts: bool

    def resolve(self, expression: str, only_shard: int | None = None) -> Target:
        """Returns the indexes, shards and copies that a search of the expression reads."""

    def describe(self, expression: str) -> dict[str, replies.Described]:
        """Returns each index's mapping and, if they may be seen, its settings and mapping version."""

    def sees_all_of(self, expression: str) -> bool:
        """Returns whether nothing in the files of these indexes is kept from the party."""


class AccountDiscovery(Discovery):
    """The cluster as the server's own account sees it."""

    shows_counts = True

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._pool = ThreadPoolExecutor(16, "discovery")
        self._lock = threading.Lock()
        self._engine: Engine | None = None
        self._nodes: dict[str, Node] = {}
        self._nodes_seen = -_NODES_KEPT_SECONDS
        self._routed: dict[tuple[str, str, int | None], tuple[float, _Calls]] = {}
        self._described_in = lru_cache(_DESCRIPTIONS_KEPT)(lambda _, name: self._with_versions(name))

    def engine(self) -> Engine:
        if self._engine is None:
            self._engine = identify(self.connection)
        return self._engine

    def nodes(self, *, anew: bool = False) -> dict[str, Node]:
        """Returns the cluster's nodes by id, or none if the account may not see them."""
        with self._lock:
            if anew or time.monotonic() - self._nodes_seen > _NODES_KEPT_SECONDS:
                params = {"flat_settings": "true"}
                reply = _unless_refused(lambda: self.connection.json("GET", "/_nodes/settings", params)) or {}
                self._nodes = {id_: node_of(id_, node) for id_, node in reply.get("nodes", {}).items()}
                self._nodes_seen = time.monotonic()
            return self._nodes

    def settings(self) -> dict[str, object]:
        """Returns the cluster's dynamic settings, flat."""
        params = {"flat_settings": "true"}
        reply = _unless_refused(lambda: self.connection.json("GET", "/_cluster/settings", params)) or {}
        return {**reply.get("persistent", {}), **reply.get("transient", {})}

    def resolve(self, expression: str, only_shard: int | None = None) -> Target:
        target = self.resolve_among(set, expression, only_shard)
        return with_pipeline_filter(self.connection, self.engine(), target)

    def resolve_among(self, among: Among, expression: str, only_shard: int | None) -> Target:
        """Resolves the expression, and again if a rollover or relocation fell between its parallel calls."""
        expression = checked_expression(expression)
        with suppress(ClusterChanged):
            target = self._resolve(among, expression, only_shard)
            copies = (copy for index in target.indexes for shard in index.shards for copy in shard.copies)
            if target.undiscovered or all(copy.commit for copy in copies):
                return target
        return self._resolve(among, expression, only_shard)

    def _resolve(self, among: Among, expression: str, only_shard: int | None) -> Target:
        path = f"/{segment(expression)}"
        stats_call = self._pool.submit(copy_context().run, self._stats, path)
        state = self._state("version", {}).state_uuid
        routing_call, settings_call = self._routing_and_settings(state, expression, only_shard)
        described = self._describe_in(state, expression)
        if not described:
            raise NotFound(f"No open index matches {expression!r}.")
        left_out = described.keys() - among(set(described))
        described = {name: each for name, each in described.items() if name not in left_out}
        routing, stats = routing_call.result(), stats_call.result()
        if routing is None:
            return self._without_routing(expression, described)
        nodes = self.nodes()
        if nodes and not routing.nodes.keys() <= nodes.keys():
            nodes = self.nodes(anew=True)
        nodes = {id_: nodes.get(id_) or node_of(id_, node) for id_, node in routing.nodes.items()}
        return Target(
            expression,
            indexes_of(described, routing, stats, only_shard, left_out | {DEFINITIONS_INDEX}),
            nodes,
            settings_call.result(),
            "" if stats else "the cluster does not let this server see index statistics",
        )

    def _routing_and_settings(self, state: str, expression: str, only_shard: int | None) -> _Calls:
        """Returns the calls for them, or those of a recent read in the same state of the cluster."""
        key, now = (state, expression, only_shard), time.monotonic()
        made, calls = self._routed.get(key, (0, None))
        # Rights change with no new state, so what they allow is not kept for long.
        if (
            calls is None
            or now > made + _NODES_KEPT_SECONDS
            or not (_has_succeeded(calls[0]) and _has_succeeded(calls[1]))
        ):
            routing = self._pool.submit(
                copy_context().run, self._routing, f"/{segment(expression)}", only_shard
            )
            calls = routing, self._pool.submit(copy_context().run, self.settings)
            if state and "<" not in expression:
                recent = [*self._routed.items()][1 - _DESCRIPTIONS_KEPT :]
                self._routed = {**{old: it for old, it in recent if old[0] == state}, key: (now, calls)}
        return calls

    def sees_all_of(self, expression: str) -> bool:
        return True

    def may_see_shards(self) -> bool:
        calls = ("/*/_search_shards", "/*/_stats/docs")
        params = {"filter_path": "none"}
        return all(
            _unless_refused(partial(self.connection.send, "GET", path, params)) is not None for path in calls
        )

    def describe(self, expression: str) -> dict[str, replies.Described]:
        return self._describe_in(self._state("version", {}).state_uuid, expression)

    def _describe_in(self, state: str, expression: str) -> dict[str, replies.Described]:
        # A node takes many milliseconds to print a wide mapping, which changes only with the cluster state.
        if not state:
            return self._describe(expression)
        # Date math names another index tomorrow, and the right to see settings may be granted at any time.
        if "<" not in expression:
            described = self._described_in(state, expression)
            if all(each.settings for each in described.values()):
                return dict(described)
        return self._with_versions(expression)

    def _with_versions(self, expression: str) -> dict[str, replies.Described]:
        described = self._describe(expression)
        # Versions are read after mappings, so a version of 1 also held when the mapping was read.
        params = {"filter_path": "metadata.indices.*.mapping_version", "expand_wildcards": "open,hidden"}
        for name, each in self._state(f"metadata/{segment(expression)}", params).metadata.indices.items():
            if name in described:
                described[name].mapping_version = each.mapping_version
        return described

    def _state(self, part: str, params: dict[str, str]) -> replies.State:
        """Returns a part of the cluster state, which is empty where it is hidden, as on managed services."""
        try:
            return replies.decode(
                self.connection.send("GET", f"/_cluster/state/{part}", params), replies.State
            )
        except (PermissionDenied, BadRequest, Missing):
            return replies.State()

    def _describe(self, expression: str) -> dict[str, replies.Described]:
        path = f"/{segment(expression)}"
        try:
            reply = self.connection.send("GET", path, {"flat_settings": "true"})
        except Forbidden:
            reply = self.connection.send("GET", f"{path}/_mapping")
        described = replies.decode(reply, dict[str, replies.Described])
        described.pop(DEFINITIONS_INDEX, None)
        return described

    def _routing(self, path: str, only_shard: int | None) -> replies.Routing | None:
        params = {} if only_shard is None else {"preference": f"_shards:{only_shard}"}
        reply = _unless_refused(lambda: self.connection.send("GET", f"{path}/_search_shards", params))
        return None if reply is None else replies.decode(reply, replies.Routing)

    def _stats(self, path: str) -> dict[str, replies.IndexStats]:
        params = {"level": "shards", "filter_path": replies.STATS_FILTER}
        reply = _unless_refused(lambda: self.connection.send("GET", f"{path}/_stats/docs,store", params))
        return {} if reply is None else replies.decode(reply, replies.Stats).indices

    def _without_routing(self, expression: str, described: Mapping[str, replies.Described]) -> Target:
        """Counts the shards by searching, for an account that may only search and see mappings."""
        reached_by = {
            name: name if _names_directly(expression, name) else expression for name in sorted(described)
        }
        distinct = list(dict.fromkeys(reached_by.values()))
        counted = self._pool.map(self._shard_numbers, distinct, [each in described for each in distinct])
        numbers = dict(zip(distinct, counted, strict=True))
        indexes = tuple(
            index_of(name, described[name], via, None, tuple(Shard(name, number) for number in numbers[via]))
            for name, via in reached_by.items()
        )
        return Target(expression, indexes, undiscovered="the cluster does not let this server see its shards")

    def _shard_numbers(self, expression: str, is_one_index: bool) -> list[int]:
        def shards(**params: str) -> int:
            reply = self.connection.json("POST", f"/{segment(expression)}/_search", params, MATCH_NONE)
            return int(reply["_shards"]["total"])

        if not (left := shards()):
            raise _no_shards(expression)
        numbers: list[int] = []
        for number in range(_MAX_SHARDS):
            if left <= 0:
                return numbers
            if found := shards(preference=f"_shards:{number}"):
                if found > 1 and is_one_index:
                    raise _no_shards(expression)
                numbers.append(number)
                left -= found
        raise Unavailable(f"The shards of {expression!r} could not be counted; try again.")


def _has_succeeded(call: Future[Any]) -> bool:
    return call.done() and call.exception() is None and call.result() is not None


def _no_shards(expression: str) -> InvalidRequest:
    return InvalidRequest(
        f"A search of {expression!r} does not show its shards one by one, so its rows cannot all be found. "
        "Check that this account may search it; Amazon OpenSearch Serverless cannot be read."
    )


def _unless_refused(call: Callable[[], _T]) -> _T | None:
    """Returns the call's result, or None if a managed cluster denies the call or does not route it."""
    try:
        return call()
    except PermissionDenied:
        return None
    except (BadRequest, Missing) as refusal:
        # Elastic Cloud Serverless answers 410 on the routes that it lacks.
        if refusal.error_type and refusal.status != 410:
            raise
        return None


def _names_directly(expression: str, index: str) -> bool:
    """Returns whether the index is named itself or by its data stream, so no alias filter applies."""
    backing = BACKING_INDEX.fullmatch(index)
    names = [index, backing[1]] if backing else [index]
    patterns = ["*" if part == "_all" else part.replace("[", "[[]") for part in expression.split(",")]
    if any(pattern.startswith("-") for pattern in patterns):
        return False
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns for name in names)
