"""The indexes, aliases and data streams in a repository's snapshots, and when each was last seen."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import cached_property
from itertools import pairwise
from math import inf

from flight_server.connectors.repository.format import SnapshotInfo
from flight_server.connectors.repository.repository import Repository, SnapshotIndex, side_by_side
from flight_server.core.http import Json
from flight_server.index.metadata import BACKING_INDEX
from shardflight.errors import DataError, NotFound, suggest

# Each alias, with the indexes that had it when they were last seen.
Aliases = dict[str, dict[SnapshotIndex, Json]]
_NUMBER = re.compile(r"\d+")


class Contents:
    """What one snapshot holds or, if none is given, all of them.

    A snapshot may hold only some of a cluster's indexes, so one that it lacks need not have been deleted.
    """

    def __init__(self, repository: Repository, snapshot: str) -> None:
        self._repository = repository
        self._generation = generation = repository.latest()
        self.snapshots = {each.name: uuid for uuid, each in generation.snapshots.items()}
        # The snapshots that hold each index.
        self.holders = {
            name: each.snapshots for name, each in generation.data.indices.items() if each.snapshots
        }
        # The indexes whose aliases were sought and could not be read.
        self.unreadable: dict[str, DataError] = {}
        if snapshot:
            if (uuid := self.snapshots.get(snapshot.lower())) is None:
                raise NotFound(
                    f"There is no snapshot {snapshot[:200]!r}; `shardflight snapshots` lists them."
                    + suggest(snapshot, self.snapshots)
                )
            self.holders = {name: [uuid] for name in generation.names_in(uuid)}

    def newest(self, names: Iterable[str]) -> list[SnapshotIndex]:
        """Returns each index in the newest snapshot that holds all of it, or else in the newest of all."""

        def best(name: str) -> str:
            infos = (self._infos[uuid] for uuid in self.holders[name])
            return max(infos, key=lambda it: (not it.flaw(name), it.start_time, it.end_time)).uuid

        return [self._generation.index(name, best(name)) for name in names]

    @cached_property
    def data_streams(self) -> dict[str, list[str]]:
        """Each data stream that the names of indexes tell of, with those indexes."""
        streams: dict[str, list[str]] = {}
        for name in self.holders:
            if found := BACKING_INDEX.fullmatch(name, max(0, name.find(".ds-"))):
                streams.setdefault(found[1], []).append(name)
        return streams

    def last_seen(self, name: str) -> float:
        """Returns when an index or a data stream last had this name."""
        indexes = [*self.data_streams.get(name, []), *[name] * (name in self.holders)]
        return max(map(self._index_time, indexes), default=-inf)

    def kind(self, name: str, aliases: Aliases) -> str:
        """Returns what had this name last, as a table's kind, or nothing."""
        latest = self.last_seen(name)
        if any(self._time(index.snapshot_uuid) > latest for index in aliases.get(name, {})):
            return "alias"
        if name in self.holders and self._index_time(name) == latest:
            return "index"
        return "data_stream" if name in self.data_streams else ""

    def aliases(self, after: float = -inf) -> Aliases:
        """Returns the aliases in snapshots later than `after`. It takes the metadata of those indexes."""

        def of(index: SnapshotIndex) -> dict[str, Json]:
            try:
                return self._repository.aliases(index)
            except DataError as error:
                self.unreadable[index.name] = error
                return {}

        indexes = [
            self._generation.index(name, uuid)
            for name in self.holders
            for uuid in self._last_holders(name)
            if self._time(uuid) > after
        ]
        found: Aliases = {}
        for index, own in zip(indexes, side_by_side(of, indexes), strict=True):
            for name, alias in own.items():
                found.setdefault(name, {})[index] = alias
        return found

    def alias_indexes(self, alias: str, aliases: Aliases) -> tuple[dict[str, Json], list[SnapshotIndex]]:
        """Returns an alias's indexes, and those of them from which it may have moved to a later one."""
        seen = sorted(aliases[alias], key=lambda index: -self._time(index.snapshot_uuid))
        kept: dict[str, Json] = {}
        doubted = []
        is_whole = all(index.snapshot_uuid == seen[0].snapshot_uuid for index in seen)
        strangers = set() if is_whole else self._strangers(alias, seen)
        for index in seen:
            if index.snapshot_uuid != seen[0].snapshot_uuid:
                if self.kind(index.name, aliases) != "index":
                    continue
                successors = [name for name in kept if _is_named_after(name, index.name)]
                if not all(self._had(name, alias, index.snapshot_uuid) for name in successors):
                    continue
                is_rolled_over = alias in self._repository.metadata(index).rolled_over
                stood_beside = is_rolled_over or any(self._had(it, alias, index.snapshot_uuid) for it in kept)
                # One that joined the alias only after this index was last seen may be its reindexed copy.
                if not stood_beside or not all(
                    self._had(name, alias, index.snapshot_uuid) for name in kept.keys() & strangers
                ):
                    doubted.append(index)
                    continue
            kept[index.name] = aliases[alias][index]
        return {index.name: aliases[alias][index] for index in doubted} | kept, doubted

    def _strangers(self, alias: str, members: list[SnapshotIndex]) -> set[str]:
        """Returns the members of an alias that neither continue a series nor are named after another."""
        series: dict[str, list[SnapshotIndex]] = {}
        for index in sorted(members, key=lambda it: (len(it.name), it.name)):
            series.setdefault(_NUMBER.sub("0", index.name), []).append(index)
        continuing = {
            later.name
            for indexes in series.values()
            for earlier, later in pairwise(indexes)
            if self._had(later.name, alias, earlier.snapshot_uuid)
            or alias in self._repository.metadata(earlier).rolled_over
        }
        # An index may be shrunk before any snapshot has caught it.
        forms = {_NUMBER.sub("0", name) for name in continuing}

        def is_copy(name: str) -> bool:
            form = _NUMBER.sub("0", name)
            return any(_is_named_after(name, it.name) for it in members if it.name != name) or any(
                _is_named_after(form, it) for it in forms - {form}
            )

        return {index.name for index in members if index.name not in continuing and not is_copy(index.name)}

    def backing_indexes(self, stream: str) -> list[str]:
        """Returns a data stream's present indexes, and those of its own that only older snapshots have."""
        named = self.data_streams[stream]
        infos = (self._infos[uuid] for name in named for uuid in self.holders[name])
        present: list[str] = []
        if newest := max(
            (it for it in infos if stream in it.data_streams), key=lambda it: it.start_time, default=None
        ):
            present = [
                it for it in self._repository.data_streams(newest.uuid).get(stream, []) if it in self.holders
            ]
        # A shrink or a mount puts a prefix before the name of the index that it replaces.
        older = [
            it for it in named if it.startswith(".ds-") and not any(each.endswith(it) for each in present)
        ]
        if older:
            ended = self._end_of_namesake([it for it in named if it.startswith(".ds-")])
            older = [it for it in older if self._index_time(it) > ended]
        return sorted({*present, *older})

    def _end_of_namesake(self, backing: list[str]) -> float:
        """Returns when a deleted data stream of the same name was last seen.

        A new stream counts from 1 again, so an index is of a deleted one if a later index has no
        higher number.
        """
        created = [each.created for each in side_by_side(self._repository.metadata, self.newest(backing))]
        numbers = (int(name.rpartition("-")[2]) for name in backing)
        ended, lowest = -inf, inf
        for _, number, name in sorted(zip(created, numbers, backing, strict=True), reverse=True):
            if number >= lowest:
                ended = max(ended, self._infos[self._last_holders(name)[0]].start_time)
            lowest = min(lowest, number)
        return ended

    def _had(self, index: str, alias: str, uuid: str) -> bool:
        """Returns whether a snapshot holds the index with the alias."""
        is_held = uuid in self.holders[index]
        return is_held and alias in self._repository.aliases(self._generation.index(index, uuid))

    @cached_property
    def _infos(self) -> dict[str, SnapshotInfo]:
        uuids = list({uuid for own in self.holders.values() for uuid in own})
        return dict(zip(uuids, side_by_side(self._repository.listed, uuids), strict=True))

    def _last_holders(self, index: str) -> list[str]:
        """Returns the newest snapshot with an index, and then the damaged ones, which may be newer."""
        infos = [self._infos[uuid] for uuid in self.holders[index]]
        last = max(infos, key=lambda it: (it.has_finished, it.start_time, it.end_time))
        return [last.uuid, *(it.uuid for it in infos if it.is_damaged and it is not last)]

    def _index_time(self, index: str) -> float:
        return max(map(self._time, self._last_holders(index)))

    def _time(self, uuid: str) -> float:
        return inf if self._infos[uuid].is_damaged else self._infos[uuid].start_time


def _is_named_after(name: str, original: str) -> bool:
    """Returns whether a name is another with a prefix or a suffix, as a shrunk or reindexed copy's is."""
    return original in name and bool(re.search(rf"(?<![a-z0-9]){re.escape(original)}(?![a-z0-9])", name))
