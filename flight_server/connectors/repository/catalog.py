"""The indexes, aliases and data streams of repositories as tables."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping, Sequence
from functools import partial

import msgspec

from flight_server.connectors.repository.metadata import SnapshotIndexMetadata
from flight_server.connectors.repository.names import Member, Names, matches, split_snapshot
from flight_server.connectors.repository.repository import Repository, SnapshotIndex, side_by_side
from flight_server.connectors.repository.store import RepositoryShardStore
from flight_server.index.changes.tracker import ChangeTracker
from flight_server.index.metadata import BACKING_INDEX, common_definition
from flight_server.index.table import IndexTable, mapped_schema
from flight_server.index.topology import Copy, Engine, Index, Shard, Target
from flight_server.runtime.runtime import Runtime
from flight_server.spi.caller import Caller
from flight_server.spi.connector import Catalog, Sink, SinkRequest, TableEntry
from flight_server.telemetry.logs import fields
from shardflight.errors import InvalidRequest, PermissionDenied, ShardflightError
from shardflight.protocol.writes import IndexDefinition

_log = logging.getLogger(__name__)

REPOSITORY_ROLE = "shardflight_repository"
_ONE_PLACE = "A comma list reads one repository and nothing else; combine it with others by UNION ALL in SQL."


def require_repository(caller: Caller, name: str) -> None:
    """Refuses a caller without the role for all repositories or for this one, and any restricted caller."""
    caller.require_role(f"read the repository {name!r}", REPOSITORY_ROLE, f"{REPOSITORY_ROLE}_{name}")
    if caller.restriction:
        raise PermissionDenied(
            f"You may not read the repository {name!r}, whose files have no document or field security: "
            f"{caller.restriction}."
        )


class SnapshotTable(IndexTable):
    """Some indexes of a repository."""

    kind = "snapshot"


class RepositoryCatalog(Catalog):
    """Names are NAME/INDEXES or NAME/SNAPSHOT/INDEXES. A repository with the empty name has no NAME/."""

    def __init__(self, runtime: Runtime, repositories: Mapping[str, Repository]) -> None:
        self._runtime = runtime
        self._repositories = repositories
        self._tracker = ChangeTracker(runtime)

    def find(self, name: str, caller: Caller) -> IndexTable | None:
        if (found := self._resolved(name, caller)) is None:
            return None
        repository, members = found
        indexes = [member.index for member in members]
        metadata = side_by_side(repository.metadata, indexes)
        for index, own in zip(indexes, metadata, strict=True):
            if own.flaw:
                raise InvalidRequest(f"The index {index} cannot be read: {own.flaw}.")
        numbered = [
            (index, n) for index, own in zip(indexes, metadata, strict=True) for n in range(own.shards)
        ]
        shards = dict(zip(numbered, side_by_side(lambda it: _shard(repository, *it), numbered), strict=True))
        target = Target(
            name, tuple(_index(each, own, shards) for each, own in zip(members, metadata, strict=True))
        )
        store = RepositoryShardStore(self._runtime, repository.name, {index.name: index for index in indexes})
        return SnapshotTable(target, _engine(repository, indexes), store, self._tracker)

    def describe(self, name: str, caller: Caller) -> IndexDefinition | None:
        if (found := self._resolved(name, caller)) is None:
            return None
        metadata = side_by_side(found[0].metadata, [member.index for member in found[1]])
        return common_definition((msgspec.json.decode(each.mapping), each.settings) for each in metadata)

    def tables(self, pattern: str, caller: Caller) -> dict[str, TableEntry]:
        found: dict[str, TableEntry] = {}
        for name, repository in self._repositories.items():
            prefix = name and f"{name}/"
            for part in (each.strip().lower() for each in (pattern or "*").split(",")):
                head, star, _ = part.partition("*")
                is_named = head.startswith(prefix)
                if not (is_named or (star and prefix.startswith(head))):
                    continue
                try:
                    require_repository(caller, name)
                    snapshot = head.removeprefix(prefix).rpartition("/")[0]
                    found |= _entries(repository, snapshot, prefix + (snapshot and f"{snapshot}/"), part)
                except ShardflightError as error:
                    if is_named:
                        raise
                    # One repository must not take all other tables out of a listing.
                    _log.info("A repository is not listed", extra=fields(repository=name, cause=str(error)))
        return found

    def open_sink(self, wanted: SinkRequest, caller: Caller) -> Sink | None:
        if self._repository_of(wanted.request.index or "") is not None:
            raise InvalidRequest("A snapshot repository cannot be written to; write to a cluster.")
        return None

    def _repository_of(self, name: str) -> Repository | None:
        first, slash, _ = name.strip().partition("/")
        return self._repositories.get(first.lower() if slash and "" not in self._repositories else "")

    def _resolved(self, name: str, caller: Caller) -> tuple[Repository, list[Member]] | None:
        if (repository := self._repository_of(name)) is None:
            if any(self._repository_of(part) for part in name.split(",")):
                raise InvalidRequest(_ONE_PLACE)
            return None
        require_repository(caller, repository.name)
        parts = []
        for part in name.split(","):
            owner = self._repository_of(part) if repository.name else None
            if owner not in (None, repository):
                raise InvalidRequest(_ONE_PLACE)
            parts.append(part.partition("/")[2] if owner else part)
        snapshot, parts = split_snapshot(",".join(parts))
        return repository, Names(repository, snapshot).resolve(parts)


def _shard(repository: Repository, index: SnapshotIndex, number: int) -> Shard:
    stored = repository.shard(index, number)
    return Shard(index.name, number, (Copy("", True, stored.size),), stored.documents)


def _index(
    member: Member, metadata: SnapshotIndexMetadata, shards: Mapping[tuple[SnapshotIndex, int], Shard]
) -> Index:
    index, aliases = member.index, [alias or {} for alias in member.through]
    if metadata.shards > 1 and all(alias.get("search_routing") for alias in aliases):
        raise InvalidRequest(
            f"The alias of {index} has a search routing, which needs a cluster; read the index with "
            "a condition on _routing."
        )
    filters = [alias.get("filter") for alias in aliases]
    dsl = {"bool": {"should": filters, "minimum_should_match": 1}} if all(filters) else None
    own = tuple(shards[index, number] for number in range(metadata.shards))
    backing = BACKING_INDEX.fullmatch(index.name)
    return Index(
        index.name,
        index.id,
        metadata.definition,
        index.name,
        msgspec.json.encode(dsl) if dsl else None,
        own,
        other_names=(*metadata.aliases, *([backing[1]] if backing else [])),
    )


def _engine(repository: Repository, indexes: Sequence[SnapshotIndex]) -> Engine:
    infos = (repository.listed(index.snapshot_uuid) for index in indexes)
    return max(infos, key=lambda info: info.start_time).engine


def _entries(
    repository: Repository, snapshot: str, prefix: str, pattern: str
) -> Iterator[tuple[str, TableEntry]]:
    def is_wanted(name: str) -> bool:
        return matches(pattern, prefix + name.lower()) and (
            not name.startswith(".") or pattern.startswith(f"{prefix}.")
        )

    tables = list(Names(repository, snapshot).tables(is_wanted))
    indexes = list({index for _, _, own in tables for index in own})
    metadata = dict(zip(indexes, side_by_side(repository.metadata, indexes), strict=True))
    for name, kind, own in tables:
        definitions = [metadata[index].definition for index in own]
        schema = partial(mapped_schema, name, definitions, _engine(repository, own))
        yield prefix + name, TableEntry(kind, schema)
