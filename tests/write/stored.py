"""Rows to write, what the cluster then holds, and faults for the bulk requests between."""

import json
from contextlib import contextmanager

import pyarrow as pa

from tests.support.http_proxy import Reply, Request
from tests.support.indexes import Index, unique_name

BULK = "POST /.*_bulk"
NUMBERS = pa.schema({"n": pa.int64()})


def numbers(count, size=100, at=None):
    """`at` maps a row number to what happens just before that row is read."""

    def batches():
        for start in range(0, count, size):
            (at or {}).get(start, lambda: None)()
            yield pa.record_batch([range(start, start + size)], schema=NUMBERS)

    return pa.RecordBatchReader.from_batches(NUMBERS, batches())


def hits(index, **body):
    index.refresh()
    found = index.call("POST", "/_search", {"size": 10_000, "version": True, **body})["hits"]["hits"]
    assert len(found) == index.count()
    return found


def sources(index):
    return {hit["_id"]: hit["_source"] for hit in hits(index)}


def values(index, field="n"):
    """Each document's value, in order, of an index of any size."""
    index.refresh()
    body = {"size": 10_000, "_source": [field], "sort": ["_doc"]}
    page, found = index.call("POST", "/_search", body, scroll="1m"), []
    while page["hits"]["hits"]:
        found += [hit["_source"][field] for hit in page["hits"]["hits"]]
        page = index.node.call("POST", "/_search/scroll", {"scroll": "1m", "scroll_id": page["_scroll_id"]})
    index.node.call("DELETE", "/_search/scroll", {"scroll_id": page["_scroll_id"]})
    return sorted(found)


def field_types(index):
    properties = index.call("GET", "/_mapping")[index.name]["mappings"]["properties"]
    return {name: field.get("type", "object") for name, field in properties.items()}


def bulk_items(request):
    """Each item's action, id and lines."""
    lines = iter(request.body.splitlines(keepends=True))
    for line in lines:
        [(action, target)] = json.loads(line).items()
        yield action, target["_id"], line if action == "delete" else line + next(lines)


def rejecting(proxy, is_rejected):
    """A proxy rule that answers 429 for some items, and lets the node apply the others."""
    refusal = {"status": 429, "error": {"type": "rejected_execution_exception", "reason": "queue is full"}}

    def action(request):
        items = [(is_rejected(id), lines) for _, id, lines in bulk_items(request)]
        body = b"".join(lines for rejected, lines in items if not rejected)
        passed = Request(request.method, request.target, request.headers, body)
        applied = iter(proxy.forward(passed).json()["items"] if body else ())
        outcomes = [{"index": refusal} if rejected else next(applied) for rejected, _ in items]
        return Reply.of({"errors": True, "items": outcomes})

    return action


@contextmanager
def data_stream(node):
    """One that does not exist until it is written to."""
    name = unique_name("stream")
    template = {
        "settings": {"number_of_replicas": 0},
        "mappings": {"properties": {"@timestamp": {"type": "date"}, "n": {"type": "long"}}},
    }
    node.call(
        "PUT", f"/_index_template/{name}", {"index_patterns": [name], "data_stream": {}, "template": template}
    )
    try:
        yield Index(node, name)
    finally:
        node.http.delete(f"/_data_stream/{name}")
        node.call("DELETE", f"/_index_template/{name}")
