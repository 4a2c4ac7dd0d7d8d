"""One server's acceleration files, and what reads have asked of its shards."""

from __future__ import annotations

import os

from flight_server.cluster.topology import Definition
from flight_server.sources.accelerated.aids import PinnedFiles
from flight_server.sources.accelerated.demand import Demand
from flight_server.sources.accelerated.store import Store
from flight_server.sources.accelerated.usage import ProfileQueue, Usage


class Accelerator:
    def __init__(self, store: Store) -> None:
        self.store = store
        self.unprofiled = ProfileQueue()
        # Both by the shard's folder.
        self._demands: dict[str, tuple[Definition, Demand]] = {}
        self._usages: dict[str, Usage] = {}

    def pinned(self, folder: str, index: str, shard: int, definition: Definition) -> PinnedFiles:
        known, demand = self._demands.get(folder, (None, None))
        usage = self._usages.setdefault(folder, Usage(folder, index, shard, definition))
        usage.definition = definition
        return PinnedFiles(self.store, usage, self.unprofiled, demand if known == definition else None)

    def demand(self, folder: str, definition: Definition) -> Demand:
        """From now on, reads of the shard are noted in it. A changed mapping starts anew."""
        found = self._demands.get(folder)
        if found is None or found[0] != definition:
            found = self._demands[folder] = definition, Demand()
        return found[1]

    def changes(self) -> int:
        """It moves whenever there may be something more to build."""
        return self.store.losses + sum(demand.changes for _, demand in [*self._demands.values()])

    def sweep(self) -> None:
        self.store.sweep()
        for folder in {*self._demands, *self._usages}:
            if not os.path.exists(folder):
                self._demands.pop(folder, None)
                self._usages.pop(folder, None)
