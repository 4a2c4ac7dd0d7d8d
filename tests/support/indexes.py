"""Indexes with unique names, so that tests can share a node."""

import json
import uuid


def unique_name(label="test"):
    return f"{label}-{uuid.uuid4().hex[:12]}"


class Index:
    """One index. No write is refreshed or flushed unless the test asks for it."""

    def __init__(self, node, name):
        self.node = node
        self.name = name

    def call(self, method, path="", body=None, **params):
        """A REST call below this index, such as call("POST", "/_close")."""
        return self.node.call(method, f"/{self.name}{path}", body, **params)

    def add(self, documents, *, ids=None, routing=None, check=True):
        """Index dicts, or JSON text on one line, which is sent as it is so that its literals survive.

        `documents` is an iterable, or a dict by id. Returns each bulk item's result; with `check`, a
        rejected document fails the test.
        """
        if isinstance(documents, dict):
            ids, documents = documents.keys(), documents.values()
        documents = list(documents)
        targets = [{} for _ in documents] if ids is None else [{"_id": str(each)} for each in ids]
        routed = {} if routing is None else {"routing": routing}
        lines = []
        for target, document in zip(targets, documents, strict=True):
            lines += [{"index": target | routed}, document]
        return self.bulk(lines, check=check)

    def update(self, changes):
        """Merge partial documents, given as a dict by id."""
        pairs = (({"update": {"_id": str(each)}}, {"doc": change}) for each, change in changes.items())
        return self.bulk(line for pair in pairs for line in pair)

    def delete(self, ids):
        return self.bulk({"delete": {"_id": str(each)}} for each in ids)

    def bulk(self, lines, *, check=True):
        """Send the lines of a bulk request: dicts, text or bytes."""
        body = b"".join(_encode(line) + b"\n" for line in lines)
        if not body:
            return []
        results = [next(iter(item.values())) for item in self.call("POST", "/_bulk", body)["items"]]
        rejected = [result for result in results if "error" in result]
        if check and rejected:
            raise AssertionError(f"{len(rejected)} writes were rejected, first: {rejected[0]}")
        return results

    def refresh(self):
        self.call("POST", "/_refresh")

    def flush(self):
        self.call("POST", "/_flush")

    def forcemerge(self, segments=1):
        self.call("POST", "/_forcemerge", max_num_segments=segments)

    def count(self):
        """Live documents as of the last refresh."""
        return self.call("GET", "/_count")["count"]

    def wait_green(self):
        self.node.call("GET", f"/_cluster/health/{self.name}", wait_for_status="green", timeout="120s")


class Indexes:
    """Creates indexes on a node when called, and deletes them when closed."""

    def __init__(self, node):
        self.node = node
        self._names = []

    def __call__(
        self, properties=None, documents=(), *, shards=1, replicas=0, settings=None, name=None, **body
    ):
        """`properties` maps a field to its mapping, or just to its type.

        Other keywords go into the request: `mappings={"dynamic": False}`, `aliases={...}`.
        """
        fields = {
            field: {"type": mapping} if isinstance(mapping, str) else mapping
            for field, mapping in (properties or {}).items()
        }
        body["mappings"] = {"properties": fields, **body.get("mappings", {})}
        body["settings"] = {"number_of_shards": shards, "number_of_replicas": replicas, **(settings or {})}
        index = self.adopt(name or unique_name())
        index.call("PUT", "", body)
        index.add(documents)
        return index

    def adopt(self, name):
        """Also delete an index that something else creates."""
        self._names.append(name)
        return Index(self.node, name)

    def close(self):
        while self._names:
            self.node.call("DELETE", f"/{self._names.pop()}", ignore_unavailable=True)


def _encode(line):
    if isinstance(line, bytes):
        return line
    return (line if isinstance(line, str) else json.dumps(line)).encode()
