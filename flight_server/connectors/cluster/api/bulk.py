"""Bulk requests, sent to the node that holds the primary wherever it can be reached."""

from __future__ import annotations

import logging
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from flight_server.connectors.cluster.api.connection import (
    Connection,
    Refusal,
    Unreachable,
    describe_failure,
    segment,
)
from flight_server.connectors.cluster.api.product import identify
from flight_server.index.topology import Engine
from shardflight.errors import ShardflightError, Unavailable

logger = logging.getLogger(__name__)

_REPLY_FIELDS = "errors,items.*.status,items.*.error,items.*.failure_store"
_IN_FAILURE_STORE = (
    "The row failed its mapping or pipeline, and the cluster put it in the data stream's failure store; "
    "search NAME::failures for the cause"
)
# How long the cluster waits for a missing primary. Longer waits are the caller's retries.
_SHARD_WAIT = "5s"
_AVOID_SECONDS = 30.0
# Shared by all streams, as learning that an address leads nowhere can take seconds.
_avoid_until: dict[tuple[str, str], float] = {}


class Rejection(NamedTuple):
    """One item of a bulk request that the cluster did not apply."""

    position: int
    status: int
    kind: str
    reason: str


class _Item(msgspec.Struct, gc=False):
    status: int
    error: Any = None
    failure_store: str = ""


class _Reply(msgspec.Struct):
    errors: bool
    items: msgspec.Raw


class _Document(msgspec.Struct):
    found: bool = False
    error: Any = None
    version: int = msgspec.field(default=0, name="_version")
    source: msgspec.Raw = msgspec.field(default=msgspec.Raw(), name="_source")


class _Documents(msgspec.Struct):
    docs: list[_Document]


@dataclass(frozen=True)
class StoredDocument:
    version: int
    source: bytes


class BulkSender:
    """Sends the bulk requests of one write stream. It is thread-safe."""

    def __init__(self, connection: Connection, pipeline: str | None) -> None:
        self._connection = connection
        self._params = {"filter_path": _REPLY_FIELDS, "timeout": _SHARD_WAIT}
        if pipeline is not None:
            self._params["pipeline"] = pipeline
        self._lock = threading.Lock()
        self._urls: dict[str, str] | None = None
        self._confirmed: set[str] = set()

    def send(self, node: str | None, index: str, body: memoryview, items: int) -> list[Rejection]:
        """Returns the rejections; deleting a missing document is none. `Unreachable` applies nothing."""
        if node is not None and (url := self._direct_url(node)) is not None:
            try:
                return _rejections(self._post(index, body, url), items)
            except Unreachable:
                self._avoid(node, url)
        return _rejections(self._post(index, body, None), items)

    def stored_documents(
        self, index: str, keys: Sequence[tuple[str, str | None]], *, sources: bool
    ) -> list[StoredDocument | None]:
        """Returns what the index holds right now for each id and routing, on its primaries if it can."""
        wanted = [{"_id": id} if routing is None else {"_id": id, "routing": routing} for id, routing in keys]
        params = {"_source": str(sources).lower()}
        # Elasticsearch has no such preference.
        params |= {} if self._engine.elasticsearch else {"preference": "_primary"}
        asked = msgspec.json.encode({"docs": wanted})
        body = self._connection.send("POST", f"/{segment(index)}/_mget", params, asked)
        try:
            documents = msgspec.json.decode(body, type=_Documents).docs
        except msgspec.DecodeError:
            raise Unavailable("The documents that the cluster holds are not plain JSON.") from None
        if error := next((document.error for document in documents if document.error), None):
            raise Unavailable(f"The cluster cannot tell which rows it holds: {describe_failure(error)[1]}.")
        return [
            StoredDocument(each.version, bytes(each.source)) if each.found else None for each in documents
        ]

    @cached_property
    def _engine(self) -> Engine:
        return identify(self._connection)

    def _post(self, index: str, body: memoryview, url: str | None) -> bytes:
        return self._connection.send(
            "POST",
            f"/{segment(index)}/_bulk",
            self._params,
            body,
            content_type="application/x-ndjson",
            url=url,
        )

    def _direct_url(self, node: str) -> str | None:
        with self._lock:
            if self._urls is None:
                self._urls = self._published_urls()
            url = self._urls.get(node)
        if url is None or _avoid_until.get((node, url), 0.0) > time.monotonic():
            return None
        if node not in self._confirmed:
            # A private address, seen from here, may well belong to another cluster.
            if not self._answers_as(node, url):
                self._avoid(node, url)
                return None
            self._confirmed.add(node)
        return url

    def _published_urls(self) -> dict[str, str]:
        try:
            reply = self._connection.json("GET", "/_nodes/http", {"filter_path": "nodes.*.http"})
        except Refusal:
            return {}
        nodes = reply.get("nodes", {})
        if len(nodes) == 1:
            return {}
        scheme = self._connection.urls[0].partition(":")[0]
        if scheme == "http" and self._connection.authorization:
            return {}  # a caller's credentials would leave this host in the clear
        return {node: _url(scheme, info["http"]["publish_address"]) for node, info in nodes.items()}

    def _answers_as(self, node: str, url: str) -> bool:
        try:
            reply = self._connection.send("GET", "/_nodes/_local/http", url=url)
            return node in msgspec.json.decode(reply, type=dict).get("nodes", {})
        except (ShardflightError, msgspec.DecodeError):
            return False

    def _avoid(self, node: str, url: str) -> None:
        logger.info("Node %s does not answer at %s; its rows go through the known address.", node, url)
        self._confirmed.discard(node)
        _avoid_until[node, url] = time.monotonic() + _AVOID_SECONDS


def _url(scheme: str, address: str) -> str:
    """Returns the URL of `ip:port` or `name/ip:port`, by the name, which certificates are issued for."""
    name, _, socket = address.rpartition("/")
    return f"{scheme}://{name}:{socket.rpartition(':')[2]}" if name else f"{scheme}://{socket}"


def _rejections(body: bytes, expected: int) -> list[Rejection]:
    try:
        reply = msgspec.json.decode(body, type=_Reply)
        if not reply.errors and body.count(b'"status"') == expected and b'"used"' not in body:
            return []
        items = msgspec.json.decode(reply.items, type=list[dict[str, _Item]])
    except msgspec.DecodeError:
        raise Unavailable("The reply to a bulk request was not OpenSearch's.") from None
    if len(items) != expected:
        raise Unavailable(f"The cluster answered for {len(items)} of a bulk request's {expected} rows.")
    return [
        _rejection(position, item)
        for position, outcome in enumerate(items)
        for item in outcome.values()
        if item.error is not None
        or (item.status >= 300 and item.status != 404)
        or item.failure_store == "used"
    ]


def _rejection(position: int, item: _Item) -> Rejection:
    if item.error is None and item.failure_store == "used":
        return Rejection(position, 400, "failure_store", _IN_FAILURE_STORE)
    return Rejection(position, item.status, *describe_failure(item.error or "no reason was given"))
