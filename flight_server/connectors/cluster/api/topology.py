"""Builds nodes, indexes and shards from the cluster's replies."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import msgspec

from flight_server.connectors.cluster.api import replies
from flight_server.connectors.cluster.api.point_in_time_budget import LIMIT_SETTING
from flight_server.core.http import Json
from flight_server.index.metadata import PULLED
from flight_server.index.topology import (
    ALLOW_EXPENSIVE_QUERIES,
    MAX_CLAUSE_COUNT,
    NO_SEQ_NOS,
    Commit,
    Copy,
    Index,
    Node,
    Shard,
)
from shardflight.errors import InvalidRequest, Unavailable

_NODE_SETTINGS = ("cluster.routing.allocation.", ALLOW_EXPENSIVE_QUERIES, MAX_CLAUSE_COUNT, LIMIT_SETTING)
_EXCLUDE = "index.routing.allocation.exclude."


class ClusterChanged(Unavailable):
    """Replies that were asked for side by side contradict each other."""


def node_of(id_: str, node: Json) -> Node:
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


def indexes_of(
    described: Mapping[str, replies.Described],
    routing: replies.Routing,
    stats: Mapping[str, replies.IndexStats],
    only_shard: int | None,
    left_out: set[str],
) -> tuple[Index, ...]:
    by_index: dict[str, list[Shard]] = {name: [] for name in sorted(routing.indices.keys() - left_out)}
    if by_index.keys() - described.keys():
        raise ClusterChanged("The indexes changed while the read was planned; try again.")
    unassigned = False
    for copies in routing.shards:
        active = [copy for copy in copies if copy.state in ("STARTED", "RELOCATING")]
        if active and active[0].index in by_index:
            by_index[active[0].index].append(_shard(active, stats.get(active[0].index)))
        unassigned |= not active
    indexes = []
    for name, shards in by_index.items():
        alias_filter = bytes(routing.indices[name].filter) or None
        index = index_of(
            name, described[name], name, alias_filter, tuple(sorted(shards, key=lambda s: s.number))
        )
        if name in stats and index.uuid not in (None, stats[name].uuid):
            raise ClusterChanged(f"The index {name!r} was replaced while the read was planned; try again.")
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


def index_of(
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
