"""Notices a new mapping under which documents read differently, although none was written."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

import msgspec

from flight_server.core.http import Json
from flight_server.index.analysis import IndexAnalysis
from flight_server.index.changes.cursor import Coverage, fingerprint
from flight_server.index.mapping import OBJECT_TYPES
from flight_server.index.mapping_parser import leaves_unmapped


class Coverages:
    """The coverage of each index of a scan."""

    def __init__(self, analysis: IndexAnalysis) -> None:
        self._analysis = analysis
        self._groups = {
            it.name: number for number, group in enumerate(analysis.groups) for it in group.indexes
        }
        self._covering = lru_cache(None)(self._coverage)
        self._opened = lru_cache(None)(self._open)

    def of(self, index: str, earlier: Coverage | None) -> Coverage:
        """An object stays open when it becomes dynamic, since its documents keep their unmapped members."""
        group = self._groups[index]
        return self._covering(group, self._opened(group, earlier.open if earlier else ()))

    def has_changed(self, index: str, earlier: Coverage) -> bool:
        """Returns whether the rows that were read under the earlier coverage must be replaced."""
        now, request = self._covering(self._groups[index], earlier.open), self._analysis.request
        fields = self._analysis.groups[self._groups[index]].mapping.by_path
        # A reader that cannot replace its rows may go on with new columns, but not with missing rows.
        takes_columns = request.history == "optional" and request.schema is None
        takes_columns &= any(name in fields or name == "_unmapped" for name in self._analysis.choice.outputs)
        return now.members != earlier.members and (takes_columns or now.tested != earlier.tested)

    def _open(self, group: int, earlier: tuple[str, ...]) -> tuple[str, ...]:
        own = self._analysis.groups[group]
        parents = (own.mapping.by_path.get(name.rpartition(".")[0]) for name in self._analysis.names)
        leaves = {it.path for it in parents if it is not None and it.mapped_type not in OBJECT_TYPES}
        return tuple(sorted({*_undynamic(own.definition.mapping), *leaves, *earlier}))

    def _coverage(self, group: int, paths: tuple[str, ...]) -> Coverage:
        mapping = self._analysis.groups[group].mapping

        def members(path: str) -> list[str]:
            field = mapping.by_path.get(path)
            return sorted((field.children or field.multi_fields) if field else () if path else mapping.fields)

        aliases = {path: mapping.borrowed[path] for path in mapping.aliases}
        tested = {
            path: (sorted(mapping.leaves_at(path)), aliases.get(path)) for path in self._analysis.where.paths
        }
        return Coverage(paths, fingerprint([*map(members, paths)], aliases), fingerprint(tested))


@lru_cache(maxsize=128)
def _undynamic(mapping: bytes) -> tuple[str, ...]:
    """Returns the objects that take members without mapping them, by their own setting or a parent's."""

    def walk(options: Json, path: str, inherited: str) -> Iterator[str]:
        dynamic = str(options.get("dynamic", inherited)).lower()
        if leaves_unmapped(options, inherited):
            yield path
        for name, member in options.get("properties", {}).items():
            if member.get("type", "object") in OBJECT_TYPES:
                yield from walk(member, f"{path}.{name}" if path else name, dynamic)

    return tuple(walk(msgspec.json.decode(mapping), "", "true"))
