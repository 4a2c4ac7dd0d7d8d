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

import msgspec

from flight_server.connectors.cluster.api import replies
from flight_server.connectors.cluster.api.connection import (
    BadRequest,
    Connection,
    Forbidden,
    Missing,
    segment,
)
from flight_server.connectors.cluster.api.pipelines import with_pipeline_filter
from flight_server.connectors.cluster.api.point_in_time_budget import LIMIT_SETTING
from flight_server.connectors.cluster.api.product import identify
from flight_server.connectors.cluster.api.search import MATCH_NONE
from flight_server.connectors.cluster.api.shared_document import DEFINITIONS_INDEX
from flight_server.core.http import Json
from flight_server.index.metadata import BACKING_INDEX, PULLED
from flight_server.index.topology import (
    ALLOW_EXPENSIVE_QUERIES,
    MAX_CLAUSE_COUNT,
    NO_SEQ_NOS,
    Commit,
    Copy,
    Engine,
    Index,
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
_NODE_SETTINGS = ("cluster.routing.allocation.", ALLOW_EXPENSIVE_QUERIES, MAX_CLAUSE_COUNT, LIMIT_SETTING)
_EXCLUDE = "index.routing.allocation.exclude."


class _ClusterChanged(Unavailable):
    pass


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
                self._nodes = {id_: _node(id_, node) for id_, node in reply.get("nodes", {}).items()}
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
        with suppress(_ClusterChanged):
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
        nodes = {id_: nodes.get(id_) or _node(id_, node) for id_, node in routing.nodes.items()}
        return Target(
            expression,
            _indexes(described, routing, stats, only_shard, left_out | {DEFINITIONS_INDEX}),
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
            _index(name, described[name], via, None, tuple(Shard(name, number) for number in numbers[via]))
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


def _node(id_: str, node: Json) -> Node:
    publish_ip = node.get("transport_address", "").rpartition("/")[2].rpartition(":")[0].strip("[]")
    settings = node.get("settings", {})
    paths = settings.get("path.data") or [f"{settings.get('path.home', '')}/data"]
    return Node(
        id_,
        node.get("name", id_),
        node.get("host", publish_ip),
        node.get("ip", publish_ip),
        publish_ip,
        node.get("attributes", {}),
        tuple(paths.split(",") if isinstance(paths, str) else paths),
        any(role.startswith("data") for role in node.get("roles", ["data"])),
        node.get("version", ""),
        {key: value for key, value in settings.items() if key.startswith(_NODE_SETTINGS)},
    )


def _indexes(
    described: Mapping[str, replies.Described],
    routing: replies.Routing,
    stats: Mapping[str, replies.IndexStats],
    only_shard: int | None,
    left_out: set[str],
) -> tuple[Index, ...]:
    by_index: dict[str, list[Shard]] = {name: [] for name in sorted(routing.indices.keys() - left_out)}
    if by_index.keys() - described.keys():
        raise _ClusterChanged("The indexes changed while the read was planned; try again.")
    unassigned = False
    for copies in routing.shards:
        active = [copy for copy in copies if copy.state in ("STARTED", "RELOCATING")]
        if active and active[0].index in by_index:
            by_index[active[0].index].append(_shard(active, stats.get(active[0].index)))
        unassigned |= not active
    indexes = []
    for name, shards in by_index.items():
        alias_filter = bytes(routing.indices[name].filter) or None
        index = _index(
            name, described[name], name, alias_filter, tuple(sorted(shards, key=lambda s: s.number))
        )
        if name in stats and index.uuid not in (None, stats[name].uuid):
            raise _ClusterChanged(f"The index {name!r} was replaced while the read was planned; try again.")
        indexes.append(msgspec.structs.replace(index, uuid=stats[name].uuid) if name in stats else index)
    # The cluster does not say which index an unassigned shard belongs to; it may be one that is left out.
    if unassigned and (refusal := _unassigned(described, by_index, only_shard)):
        raise refusal
    if unassigned and not (
        left_out & routing.indices.keys() and all(it.settings for it in described.values())
    ):
        raise Unavailable(
            "A shard has no active copy, so its rows cannot be read; see _cluster/allocation/explain."
        )
    return tuple(indexes)


def _unassigned(
    described: Mapping[str, replies.Described], found: Mapping[str, list[Shard]], only_shard: int | None
) -> Exception | None:
    for name, shards in found.items():
        settings = described[name].settings
        if settings.get("index.verified_before_close") == "true":
            return InvalidRequest(f"The index {name!r} is closed; open it first.")
        numbers = [
            n for n in range(int(settings.get("index.number_of_shards", 0))) if only_shard in (None, n)
        ]
        if missing := sorted(set(numbers) - {shard.number for shard in shards}):
            return Unavailable(
                f"Shard {missing[0]} of {name!r} has no active copy, so its rows cannot be read; "
                "see _cluster/allocation/explain."
            )
    return None


def _shard(active: list[replies.Route], stats: replies.IndexStats | None) -> Shard:
    index, number = active[0].index, active[0].shard
    reported = {each.routing.node: each for each in stats.shards.get(str(number), ())} if stats else {}
    copies = []
    for route in active:
        each = reported.get(route.node or "")
        if stats is None or each is None:
            copies.append(Copy(route.node or "", route.primary))
        else:
            copies.append(
                Copy(
                    each.routing.node,
                    route.primary,
                    each.store.size_in_bytes,
                    _commit(each, stats.uuid, number),
                )
            )
    primary = next((each for each in reported.values() if each.routing.primary), None)
    if primary is None or primary.seq_no is None:
        return Shard(index, number, tuple(copies))
    seq_no = primary.seq_no
    quiet = all(
        each.seq_no and each.seq_no.local_checkpoint == seq_no.max_seq_no for each in reported.values()
    )
    return Shard(index, number, tuple(copies), primary.docs.count, seq_no.max_seq_no, quiet)


def _commit(stats: replies.CopyStats, uuid: str, number: int) -> Commit | None:
    commit, path = stats.commit, stats.shard_path
    if commit is None or path is None:
        return None
    folder = f"{path.data_path}{'' if path.is_custom_data_path else '/indices'}/{uuid}/{number}/index"
    data = commit.user_data
    return Commit(folder, commit.id, commit.generation, int(data.local_checkpoint), data.history_uuid)


def _index(
    name: str,
    described: replies.Described,
    reached_by: str,
    alias_filter: bytes | None,
    shards: tuple[Shard, ...],
) -> Index:
    settings: dict[str, Any] = described.settings
    search_only = settings.get("index.blocks.search_only") == "true"
    lacks_seq_nos = settings.get(NO_SEQ_NOS) == "true"
    withheld = "it may be a system index" if _is_dotted(name, described) else ""
    if PULLED in settings or lacks_seq_nos:
        # Nothing then tells whether a commit is fresh.
        shards = tuple(msgspec.structs.replace(shard, max_seq_no=None, quiet=False) for shard in shards)
    return Index(
        name,
        settings.get("index.uuid"),
        described.definition,
        reached_by,
        alias_filter,
        shards,
        {key.removeprefix(_EXCLUDE): value for key, value in settings.items() if key.startswith(_EXCLUDE)},
        settings.get("index.replication.type") == "SEGMENT" and not search_only,
        settings.get("index.blocks.read") == "true",
        "it has no sequence numbers" if lacks_seq_nos else withheld,
        settings.get("index.search.default_pipeline", "") if settings else None,
        search_only,
        settings.get("index.pluggable.dataformat.enabled") == "true",
        history=settings.get("index.history.uuid", ""),
        other_names=tuple(filter(None, (*described.aliases, described.data_stream))),
    )


def _is_dotted(name: str, described: replies.Described) -> bool:
    """Returns whether the name begins with a dot, the cluster's only sign of a system index."""
    return (described.data_stream or name).startswith(".")
