"""Shows a shard's last writes to a plan that will not be read, and so need not flush for them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from flight_server.connectors.cluster.api.connection import Refusal
from flight_server.connectors.cluster.api.freshness import Freshener
from flight_server.connectors.cluster.api.search import Searcher
from flight_server.connectors.cluster.pins.pinning import Slot
from flight_server.connectors.cluster.rest.inspection import RestInspector
from flight_server.core.http import Json
from flight_server.index.binding import Lists
from flight_server.index.lists import find_lists
from flight_server.index.shard_store import PinRequest
from flight_server.runtime.peers import Peers


@dataclass(frozen=True)
class RecentWrites:
    """The writes to one scan's shards since their commits, as searches of the primaries show them."""

    wanted: PinRequest
    searcher: Searcher
    freshener: Freshener
    peers: Peers

    def unseen(self, slots: Sequence[Slot]) -> list[Slot]:
        """Returns the slots whose searches may lack writes. It refreshes those whose types depend on them."""
        searchable = self.peers.each(self._is_searchable, slots)
        behind = [slot for slot, is_searchable in zip(slots, searchable, strict=True) if not is_searchable]
        typed = {n for n in {slot.group for slot in behind} if self.wanted.probe(n).needs_documents}
        self.freshener.refresh(dict.fromkeys(slot.index.reached_by for slot in behind if slot.group in typed))
        return [slot for slot in behind if slot.group not in typed]

    def added_to(self, slots: Sequence[Slot], committed: Lists) -> Lists | None:
        """Returns the lists of commits and later writes together, and brings the slots' replies up to date.

        Returns None if a document that decided a type may have been replaced or deleted since.
        """
        unseen = set(self.unseen(slots))
        for slot in unseen:
            assert slot.reply is not None
            slot.reply.rows, slot.reply.may_match = None, True
        seen = [slot for slot in slots if slot not in unseen]
        self.peers.each(self._count_again, seen)
        decides_types = replace(committed, verified=frozenset(), unverified=frozenset()) != Lists()
        if decides_types and any(self.peers.each(self._has_lost_documents, seen)):
            return None
        for group in {slot.group for slot in slots}:
            committed |= Lists(unverified=frozenset(it.path for it in self.wanted.probe(group).doubted))
        for name, slot in {slot.index.name: slot for slot in seen}.items():
            if (probe := self.wanted.probe(slot.group)).needs_documents:
                later = _seq_nos(gt=min(_checkpoint(each) for each in seen if each.index is slot.index))
                definition = self.wanted.groups[slot.group].definition
                params = {"preference": self._primaries([each for each in seen if each.index is slot.index])}
                inspector = RestInspector(self.searcher, name, definition, later, later, params=params)
                committed = find_lists(inspector, probe, committed, sample=True)
        return committed

    def _is_searchable(self, slot: Slot) -> bool:
        """Returns whether every write since the commit, or else the last one, is a document that is found."""
        if (highest := slot.choice.shard.max_seq_no) is None:
            return False
        after = max(-1, min(_checkpoint(slot), highest - 1))
        try:
            return self._count(slot, _seq_nos(gt=after, lte=highest)) == highest - after
        except Refusal:
            return False

    def _count_again(self, slot: Slot) -> None:
        assert slot.reply is not None
        if (query := self.wanted.trial(slot.group).query) is None:
            slot.reply.rows = self._count(slot, {"match_all": {}})
        elif not slot.reply.may_match:
            slot.reply.may_match = self._count(slot, {"bool": {"filter": query}}) > 0

    def _has_lost_documents(self, slot: Slot) -> bool:
        assert slot.reply is not None
        return self._count(slot, _seq_nos(lte=_checkpoint(slot))) != slot.reply.documents

    def _count(self, slot: Slot, query: Json) -> int:
        body = {"size": 0, "track_total_hits": True, "query": query}
        params = {"preference": f"_shards:{slot.choice.shard.number}|{self._primaries([slot])}"}
        return self.searcher.search(slot.index.reached_by, body, params).total

    def _primaries(self, slots: Sequence[Slot]) -> str:
        if not self.searcher.engine().elasticsearch:
            return "_primary"
        # Elasticsearch has no such preference, but every copy has each write that it has acknowledged.
        nodes = {copy.node for slot in slots for copy in slot.choice.shard.copies if copy.primary}
        return f"_prefer_nodes:{','.join(sorted(nodes))}" if nodes else "_local"


def _checkpoint(slot: Slot) -> int:
    copies = [slot.held_by] if slot.held_by else slot.choice.copies
    return min((copy.commit.checkpoint for copy in copies if copy.commit), default=-1)


def _seq_nos(**bounds: int) -> Json:
    return {"bool": {"filter": {"range": {"_seq_no": bounds}}}}
