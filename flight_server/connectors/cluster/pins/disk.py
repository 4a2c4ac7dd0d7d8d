"""The node's files as this server sees them: whose they are, where they lie, and how full the disk is."""

from __future__ import annotations

import contextlib
import os
import shutil
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

from flight_server.connectors.cluster.api.allocation import Watermarks
from flight_server.connectors.cluster.api.discovery import AccountDiscovery
from flight_server.index.topology import Node
from flight_server.lucene.installation import Installation, UnsupportedEngine
from flight_server.runtime.settings import Settings
from shardflight.errors import ShardflightError

_NODE_FOLDER = "nodes/0"
_KEPT_SECONDS = 5.0


class Disk:
    def __init__(
        self,
        settings: Settings,
        discovery: AccountDiscovery,
        installation: Installation | UnsupportedEngine | None,
    ) -> None:
        self._settings = settings
        self._discovery = discovery
        self._installation = installation
        self._seen = float("-inf")
        self._nodes: dict[str, Node] = {}
        self.problem = ("its server has no --engine-home", "Give it the node's installation.")
        if isinstance(installation, UnsupportedEngine):
            self.problem = (str(installation), "Read this version over REST, or upgrade.")

    def nodes(self) -> dict[str, Node]:
        """Returns the data nodes whose files are read here. If there is none, `problem` says why."""
        if not self._nodes:
            self._look()
        elif time.monotonic() > self._seen + _KEPT_SECONDS:
            # A server that waited for a slow cluster would be taken for dead by its peers.
            self._seen = float("inf")
            threading.Thread(target=self._look, name="identify", daemon=True).start()
        return self._nodes

    def folder(self, reported: str) -> str:
        """Returns where the folder that the node reports is mounted here."""
        root = self._mounted_root()
        _, found, below = reported.rpartition("/indices/")
        return str(root / "indices" / below) if root is not None and found else reported

    def commits(self) -> set[Path]:
        """Returns the file of each shard's latest commit, without asking the node."""
        return {path for root in self.roots() for path in root.glob("indices/*/*/index/segments_*")}

    def roots(self) -> list[Path]:
        return [root for node in self.nodes().values() for root in self._roots(node)]

    def is_past(self, mark: str, folder: str, node: str, cluster_settings: Mapping[str, object]) -> bool:
        """Returns whether the folder's disk is past its "low" or "high" watermark."""
        known = next((each for each in self._nodes.values() if each.name == node), Node("", "", "", "", ""))
        watermarks = Watermarks.of(known, cluster_settings)
        if not watermarks.enabled:
            return False
        # The shard's own folder may be gone while its pin still holds the space.
        existing = next(each for each in (Path(folder), *Path(folder).parents) if os.path.exists(each))
        usage = shutil.disk_usage(existing)
        return watermarks.is_past(getattr(watermarks, mark), usage.total, usage.free)

    def examine(self, node_id: str) -> tuple[str, str]:
        """Returns what would keep a shard of this node from being pinned, and the remedy."""
        node = self.nodes().get(node_id)
        if node is None:
            return self.problem
        root = next(self._roots(node), None)
        if root is None or not self._holds_state_of(node):
            return (
                f"the node's data is not readable at {root}",
                "Mount it, readable by the server's user, and name it with --data-path.",
            )
        if self.is_past("low", str(root), node.name, self._discovery.settings()):
            return "the node's disk is past the low watermark", "Free some space."
        return "", ""

    def _look(self) -> None:
        try:
            if isinstance(self._installation, Installation):
                self._nodes = self._identify(self._installation)
        except ShardflightError as error:
            self.problem = (f"its server cannot see the cluster ({error})", "Check its --cluster.")
        finally:
            self._seen = time.monotonic()

    def _identify(self, installation: Installation) -> dict[str, Node]:
        nodes = [node for node in self._discovery.nodes().values() if node.holds_data]
        name = self._settings.node
        if name is None:
            own = [node for node in nodes if self._holds_state_of(node)]
            self.problem = (
                "no node's data path is readable by its server",
                "Mount the data and name it with --data-path, or name the node with --node.",
            )
        else:
            own = [node for node in nodes if name in (node.name, node.id)]
            self.problem = (f"the cluster has no data node {name!r}", "Correct the server's --node.")
        if not nodes:
            self.problem = ("its server may not list the nodes", "Grant cluster:monitor/nodes/info.")
        for node in own:
            if not node.version.startswith(installation.version):
                self.problem = (
                    f"the node is {node.version} but its server's --engine-home is {installation.version}",
                    "Give it the node's own installation, and restart it.",
                )
                return {}
        # A node that is down is still this server's: its pins are read on, and it may come back.
        away = {id_: node for id_, node in self._nodes.items() if all(id_ != each.id for each in nodes)}
        return {node.id: node for node in own} or away

    def _holds_state_of(self, node: Node) -> bool:
        """Returns whether the data is this node's, by its id, since in containers all have one path."""
        for root in self._roots(node):
            with contextlib.suppress(OSError):
                if any(node.id.encode() in file.read_bytes() for file in root.glob("_state/node-*.st")):
                    return True
        return False

    def _roots(self, node: Node) -> Iterator[Path]:
        if (root := self._mounted_root()) is not None:
            yield root
        else:
            yield from (self._root(Path(path)) for path in node.data_paths)

    def _mounted_root(self) -> Path | None:
        path = self._settings.data_path
        return path if path is None or path.match(_NODE_FOLDER) else self._root(path)

    def _root(self, data_path: Path) -> Path:
        is_flat = isinstance(self._installation, Installation) and not self._installation.has_node_folder
        return data_path if is_flat else data_path / _NODE_FOLDER
