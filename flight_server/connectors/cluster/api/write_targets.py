"""What a name stands for when it is written to, and the calls that create, sync and refresh it."""

from __future__ import annotations

import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from typing import Literal

from flight_server.connectors.cluster.api.connection import (
    BadRequest,
    Connection,
    Forbidden,
    Missing,
    segment,
)
from flight_server.connectors.cluster.api.routing import ShardLayout
from flight_server.connectors.cluster.api.shared_document import DEFINITIONS_INDEX
from flight_server.core.http import Json
from flight_server.index.metadata import common_definition
from shardflight.errors import InvalidRequest, NotFound, PermissionDenied, Unavailable
from shardflight.protocol.writes import IndexDefinition

_NOT_IN_NAMES = re.compile(r'^[_+-]|[\\/*?"<>|,#: \x00-\x1f]')


@dataclass(frozen=True)
class WriteTarget:
    """An index, alias or data stream to write to. Of its `members`, `index` takes the writes.

    Whatever the account may not see keeps its default, which costs speed but no row.
    """

    name: str
    index: str
    kind: Literal["index", "alias", "data_stream"] = "index"
    members: frozenset[str] = frozenset()
    alias_routing: str | None = None
    mappings: Json = field(default_factory=dict)
    settings: Json = field(default_factory=dict)
    layout: ShardLayout | None = None
    primaries: tuple[str | None, ...] = (None,)
    primary_terms: Json | None = None

    @property
    def created_by(self) -> object:
        """The job whose write created the index, if one did."""
        mark = self.mappings.get("_meta", {}).get("shardflight")
        return mark.get("job") if isinstance(mark, dict) else None

    @property
    def makes_ids(self) -> bool:
        """Whether it is a time series, whose ids come from each row's dimensions and time."""
        return self.settings.get("index.mode") == "time_series"

    @property
    def takes_geojson_points(self) -> bool:
        """Whether a geo_point surely may be GeoJSON, as in Elasticsearch it may from version 8.2."""
        return not 0 < int(self.settings.get("index.version.created", 0)) < 8_020_000

    @property
    def syncs_late(self) -> bool:
        """Whether the index acknowledges writes before they are on disk."""
        return str(self.settings.get("index.translog.durability")).lower() == "async"


def resolve_date_math(connection: Connection, name: str) -> str:
    """Returns the name that date math such as `<logs-{now/d}>` stands for now, or else the name itself."""
    if not (name.startswith("<") and name.endswith(">")):
        return name
    # No call resolves a name that may not exist yet, but the refusal of one that cannot exist does.
    tail = f"-{secrets.token_hex(8)}"
    try:
        connection.send("GET", f"/{segment(name[:-1] + tail + '>')}/_settings")
    except Missing as refusal:
        if found := re.search(rf"'([^'<]+){tail}'", str(refusal)):
            return found[1]
    raise InvalidRequest(f"The cluster does not resolve {name[:300]!r} to one name; give the name itself.")


def find_target(connection: Connection, name: str) -> WriteTarget | None:
    """Returns what the name stands for, or None if nothing has that name."""
    if not name:
        raise InvalidRequest("The row names no index: the column that should is null or empty.")
    if _NOT_IN_NAMES.search(name) or not 0 < len(name.encode()) <= 255:
        raise InvalidRequest(
            f"{name[:300]!r} is not the name of one index, alias or data stream. A name has 1 to 255 bytes, "
            'no space or any of \\ / * ? " < > | , # : and does not start with _ + or -.'
        )
    try:
        target = _find_target(connection, name)
    except Missing:
        target = None
    except Forbidden:
        target = WriteTarget(name, name)
    if DEFINITIONS_INDEX in (name, target and target.index):
        raise PermissionDenied(f"{name!r} holds the servers' definitions; change them with define and drop.")
    return target


def _find_target(connection: Connection, name: str) -> WriteTarget:
    params = {"filter_path": "*.aliases,*.data_stream,*.settings.index.uuid"}
    members = connection.json("GET", f"/{segment(name)}", params)
    kind: Literal["index", "alias", "data_stream"]
    index, routing = name, None
    if name in members:
        kind = "index"
    elif any(member.get("data_stream") == name for member in members.values()):
        [stream] = connection.json("GET", f"/_data_stream/{segment(name)}")["data_streams"]
        kind, index = "data_stream", stream["indices"][-1]["index_name"]
    else:
        aliases = {member: body["aliases"][name] for member, body in members.items()}
        writable = [member for member, it in aliases.items() if it.get("is_write_index", len(aliases) == 1)]
        if not writable:
            raise InvalidRequest(f"The alias {name!r} has no write index; set is_write_index on one of them.")
        kind, index, routing = "alias", writable[0], aliases[writable[0]].get("index_routing")
    body = connection.json("GET", f"/{segment(index)}", {"flat_settings": "true"})[index]
    placement = _placement(connection, index)
    return WriteTarget(
        name, index, kind, frozenset(members), routing, body["mappings"], body["settings"], *placement
    )


def _placement(
    connection: Connection, index: str
) -> tuple[ShardLayout | None, tuple[str | None, ...], Json | None]:
    fields = ("routing_num_shards", "primary_terms", "settings.index.routing_partition_size")
    wanted = ",".join(["routing_table", *(f"metadata.indices.*.{each}" for each in fields)])
    path = f"/_cluster/state/metadata,routing_table/{segment(index)}"
    try:
        state = connection.json("GET", path, {"filter_path": wanted})
        metadata = state["metadata"]["indices"][index]
        shards = state["routing_table"]["indices"][index]["shards"]
    except (Forbidden, Missing, BadRequest, KeyError):  # hosted clusters hide their state in several ways
        return None, (None,), None
    partition_size = int(metadata.get("settings", {}).get("index", {}).get("routing_partition_size", 1))
    primaries = tuple(
        next((copy["node"] for copy in shards[str(shard)] if copy["primary"]), None)
        for shard in range(len(shards))
    )
    layout = ShardLayout(len(shards), metadata["routing_num_shards"], partition_size)
    return layout, primaries, metadata["primary_terms"]


def portable_definition(connection: Connection, name: str) -> IndexDefinition:
    """Returns what another index needs to hold the same documents."""
    params = {"flat_settings": "true", "filter_path": "*.mappings,*.settings"}
    members = connection.json("GET", f"/{segment(name)}", params)
    members.pop(DEFINITIONS_INDEX, None)
    if not members:
        raise NotFound(f"No index matches {name!r}.")
    return common_definition((body.get("mappings", {}), body["settings"]) for body in members.values())


def matching_templates(connection: Connection, name: str) -> list[Json]:
    """Returns the templates that would apply to a new index. Later ones override earlier ones."""
    try:
        simulated = connection.json("POST", f"/_index_template/_simulate_index/{segment(name)}")
        if "template" in simulated:
            return [simulated["template"]]
        legacy = connection.json("GET", "/_template").values()
    except (Forbidden, Missing, BadRequest):
        return []
    return sorted((it for it in legacy if template_matches(it, name)), key=lambda it: it.get("order", 0))


def template_matches(template: Json, name: str) -> bool:
    return any(fnmatchcase(name, glob) for glob in template["index_patterns"])


def template_mappings(connection: Connection, name: str) -> list[Json]:
    return [template.get("mappings", {}) for template in matching_templates(connection, name)]


def create_index(connection: Connection, name: str, definition: IndexDefinition) -> bool:
    """Creates the index, or the data stream that a template asks for. Returns False if it exists by now."""
    try:
        try:
            connection.json("PUT", f"/{segment(name)}", body=definition)
        except BadRequest as refusal:
            if "creates data streams only" not in str(refusal):
                raise
            connection.json("PUT", f"/_data_stream/{segment(name)}")
    except BadRequest as refusal:
        if refusal.error_type != "resource_already_exists_exception":
            raise
        return False
    return True


def add_fields(connection: Connection, target: WriteTarget, mappings: Json) -> WriteTarget:
    """Returns the target with the fields added, unless that is denied or another writer was first."""
    path = f"/{segment(target.index)}/_mapping"
    with suppress(Forbidden, BadRequest):
        connection.json("PUT", path, body=mappings)
    with suppress(Forbidden):
        return replace(target, mappings=connection.json("GET", path)[target.index]["mappings"])
    return target


def delete_index(connection: Connection, target: WriteTarget) -> None:
    connection.json("DELETE", f"/{segment(target.index)}")


def refresh(connection: Connection, target: WriteTarget) -> None:
    _on_every_shard(connection, target, "refresh")


def sync(connection: Connection, target: WriteTarget) -> None:
    """Puts on disk every write that the index has acknowledged since `target` was found."""
    _on_every_shard(connection, target, "flush")
    if _placement(connection, target.index)[2] != target.primary_terms:
        raise Unavailable(
            f"A primary of {target.index!r} failed, and with index.translog.durability=async it may have "
            "lost rows that it had acknowledged."
        )


def _on_every_shard(connection: Connection, target: WriteTarget, verb: str) -> None:
    if failed := connection.json("POST", f"/{segment(target.name)}/_{verb}")["_shards"]["failed"]:
        raise Unavailable(f"The {verb} of {target.name!r} failed on {failed} shards.")
