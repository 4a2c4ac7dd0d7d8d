"""Decides what becomes of a table's rows when their index has left the source, or another has its name."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from itertools import count
from typing import Literal

from shardflight.errors import InvalidRequest
from shardflight.mirror.state import LakeState
from shardflight.protocol.messages import IndexVersion

OldRows = Literal["keep", "drop"]

_BACKING_INDEX = re.compile(r"\.ds-.+-\d{6,}")
_ROLLED_OVER = re.compile(r".+-(\d{6})")
_NUMBERED = re.compile(r".+-(\d+)")


@dataclass(frozen=True, kw_only=True)
class Decisions:
    """The options with which the user settles what a mirror cannot tell."""

    drop_deleted_indexes: bool = False
    old_rows: OldRows | None = None
    resync: bool = False


def check_not_older(name: str, old: IndexVersion, new: IndexVersion) -> None:
    is_behind = any(now < then for now, then in zip(new.seq_nos, old.seq_nos, strict=False))
    if new.is_snapshot and new.history == old.history and is_behind:
        raise InvalidRequest(
            f"The snapshot of {name!r} is older than the target, which would lose its later changes. Mirror "
            "from a newer snapshot or from the live index, or give --resync to take the target back."
        )


def is_same_index(old: IndexVersion, new: IndexVersion) -> bool:
    """Whether they share a history, or a snapshot was restored over the live index."""
    return old.history == new.history or (old.uuid != "" and old.uuid == new.uuid)


class Succession:
    """The indexes whose rows stay. `renamed` has the new `_index` of those that give up their name.

    `copy_of` names an index of the source that holds the documents of one that is gone, if there is one.
    """

    def __init__(
        self,
        before: LakeState,
        indexes: Mapping[str, IndexVersion],
        whole: Collection[str],
        given: Decisions,
        copy_of: Callable[[str], str | None],
    ) -> None:
        self._before, self._indexes, self._given, self._copy_of = before, indexes, given, copy_of
        # A repository's name and a snapshot's come before a slash.
        parts = (part.strip() for part in before.selection.index.split(","))
        self._parts = [part if part.startswith("<") else part.rpartition("/")[2] for part in parts]
        self.retained: dict[str, IndexVersion] = {}
        self.renamed: dict[str, str] = {}
        known = before.indexes | before.retained
        for name, old in known.items():
            if name in whole and not given.resync:
                check_not_older(name, old, indexes[name])
            if given.drop_deleted_indexes or not old.documents:
                continue
            if name not in indexes:
                if name in before.retained or self._keeps_gone(name):
                    self.retained[name] = old
            elif not is_same_index(old, indexes[name]) and self._keeps_namesake(name):
                # No index has a '#' in its name.
                free = next(it for number in count(1) if (it := f"{name}#{number}") not in known)
                self.retained[free], self.renamed[name] = old, free

    def _keeps_gone(self, name: str) -> bool:
        left = f"{name!r} has left {self._before.selection.index!r}"
        if not self._is_retention(name):
            return self._keeps(
                f"{left}, and another index may have taken over its documents, as in an alias swap."
            )
        if self._given.old_rows == "keep" or not self._indexes or (copy := self._copy_of(name)) is None:
            return True
        return self._keeps(f"{left}, and {copy!r} has documents with its ids, as after a reindex.")

    def _keeps_namesake(self, name: str) -> bool:
        if self._indexes[name].is_snapshot:
            return self._keeps(
                f"The snapshot's {name!r} is not the index of that name whose rows the table has, and may be "
                "an earlier one or a later one."
            )
        if name in self._parts and name not in self._before.retained:
            return self._given.old_rows == "keep"
        return self._keeps(
            f"The table has the rows of a deleted index {name!r}, and a new index has its name."
        )

    def _keeps(self, cause: str) -> bool:
        if self._given.old_rows is None:
            raise InvalidRequest(
                f"{cause} Give --old-rows drop to remove its rows from the table, or --old-rows keep to keep "
                "them beside the new ones."
            )
        return self._given.old_rows == "keep"

    def _is_retention(self, name: str) -> bool:
        """Whether the index is one of a series, and has left no copy such as `NAME-shrunk` behind."""
        copy = re.compile(rf"(?:^|[-_]){re.escape(name)}(?:$|[-_])")
        if any(map(copy.search, self._indexes)):
            return False
        patterns = (it.replace("[", "[[]") for it in self._parts if "*" in it)
        if any(fnmatchcase(name, it) for it in patterns) or _BACKING_INDEX.fullmatch(name):
            return True
        if any(it == "_all" or it.startswith("<") for it in self._parts):
            return True
        own, others = _NUMBERED.fullmatch(name), filter(None, map(_ROLLED_OVER.fullmatch, self._indexes))
        return own is not None and any(int(other[1]) > int(own[1]) for other in others)
