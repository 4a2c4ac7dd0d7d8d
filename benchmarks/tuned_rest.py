"""Tuned REST, the peer that targets are set against: the fastest export that a careful script can do.

A process a shard, the garbage collector off, pages of 10,000, `filter_path` and orjson. Every way to ask
for the columns is timed, and the fastest counts. Its workers are started beforehand, it is told every
column's type, and it may leave times as text and points as coordinates.
"""

import gc
import http.client
import multiprocessing
import os
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import count, islice
from typing import Any

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.datasets import SHARDS, Dataset
from benchmarks.harness import Bench, Contender, Result
from flight_server.demo.process import LOOPBACK

PAGE = 10_000
_TRIAL_PAGES = 10


@dataclass(frozen=True)
class Export:
    port: int
    index: str
    schema: pa.Schema
    search: Mapping[str, Any]
    repairs: Mapping[str, Callable[[Any], Any]] = field(default_factory=dict)
    max_pages: int | None = None

    @property
    def from_doc_values(self) -> bool:
        return "docvalue_fields" in self.search


def measure_tuned_rest(
    bench: Bench,
    dataset: Dataset,
    expected: pa.Table,
    query: Mapping[str, Any] | None = None,
    page: int = PAGE,
) -> Result:
    with tuned_rest(bench, dataset, expected.schema, query, page) as contender:
        return bench.measure(contender, expected)


@contextmanager
def tuned_rest(
    bench: Bench,
    dataset: Dataset,
    schema: pa.Schema,
    query: Mapping[str, Any] | None = None,
    page: int = PAGE,
) -> Iterator[Contender]:
    """The way that is fastest over its first pages, once it is warm."""
    with ExitStack() as stack:
        spawn = multiprocessing.get_context("spawn")
        workers = [
            stack.enter_context(ProcessPoolExecutor(1, spawn, initializer=gc.disable)) for _ in range(SHARDS)
        ]
        pids = [worker.submit(os.getpid).result() for worker in workers]

        def read(export: Export) -> pa.Table:
            shards = [worker.submit(read_shard, export, shard) for shard, worker in enumerate(workers)]
            return pa.Table.from_batches([batch for shard in shards for batch in shard.result()])

        def first_pages(way: str) -> float:
            began = time.perf_counter()
            read(replace(exports[way], max_pages=_TRIAL_PAGES))
            return time.perf_counter() - began

        paging = {"query": query or {"match_all": {}}, "size": page}
        exports = {
            way: Export(bench.node.port, dataset.index, schema, search | paging, dataset.shape.repairs)
            for way, search in ways_to_ask(dataset, schema).items()
        }
        ways = [*exports]
        way = (
            ways[0]
            if len(ways) == 1
            else min(ways, key=lambda each: min(first_pages(each), first_pages(each)))
        )
        yield Contender(f"tuned REST ({way})", partial(read, exports[way]), pids, partial(first_pages, way))


def ways_to_ask(dataset: Dataset, schema: pa.Schema) -> dict[str, dict[str, Any]]:
    # Filtering `_source` costs the node more than the bytes it saves may cost the client.
    ways: dict[str, dict[str, Any]] = {"whole `_source`": {}}
    if schema.names != dataset.expected.column_names:
        ways["filtered `_source`"] = {"_source": schema.names}
    types = {name: _mapped_type(dataset.shape.mapping, name) for name in schema.names}
    # Doc values lack text, round points, and sort lists.
    if not dataset.shape.repairs and not {None, "text", "match_only_text", "geo_point"} & set(types.values()):
        fields = [
            {"field": name, "format": "epoch_millis"} if kind == "date" else name
            for name, kind in types.items()
        ]
        ways["`docvalue_fields`"] = {"stored_fields": "_none_", "docvalue_fields": fields}
    return ways


def _mapped_type(mapping: Mapping[str, Any], path: str) -> str | None:
    for name in path.split("."):
        mapping = mapping.get("properties", {}).get(name, {})
    return mapping.get("type")


def as_sent(schema: pa.Schema) -> pa.Schema:
    """The types in which JSON holds these columns."""

    def sent(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct({member.name: sent(member.type) for member in kind})
        return pa.string() if pa.types.is_timestamp(kind) else kind

    return pa.schema({each.name: sent(each.type) for each in schema})


def _in_objects(columns: Mapping[str, pa.DataType]) -> pa.DataType:
    """The type of the documents that have these dotted paths."""
    below: dict[str, dict[str, pa.DataType]] = {}
    for path, kind in columns.items():
        name, _, rest = path.partition(".")
        below.setdefault(name, {})[rest] = kind
    return pa.struct({name: each[""] if "" in each else _in_objects(each) for name, each in below.items()})


def read_shard(export: Export, shard: int) -> list[pa.RecordBatch]:
    convert = from_doc_values if export.from_doc_values else from_source
    with closing(http.client.HTTPConnection(LOOPBACK, export.port)) as connection:
        return [convert(export, hits) for hits in _pages(connection, export, shard)]


def _pages(connection: http.client.HTTPConnection, export: Export, shard: int) -> Iterator[list[Any]]:
    def call(method: str, path: str, body: Mapping[str, Any]) -> Any:
        connection.request(method, path, orjson.dumps(body), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(f"{path} answered {reply.status}: {reply.read()[:1000]!r}")
        return orjson.loads(reply.read())

    keep = f"filter_path=_scroll_id,hits.hits.{'fields' if export.from_doc_values else '_source'}"
    first = f"/{export.index}/_search?scroll=5m&preference=_shards:{shard}&{keep}"
    page = call("POST", first, {"sort": ["_doc"], **export.search})
    for _ in islice(count(), export.max_pages):
        if "hits" not in page:
            break
        yield page["hits"]["hits"]
        page = call("POST", f"/_search/scroll?{keep}", {"scroll": "5m", "scroll_id": page["_scroll_id"]})
    call("DELETE", "/_search/scroll", {"scroll_id": page["_scroll_id"]})


def from_source(export: Export, hits: list[Any]) -> pa.RecordBatch:
    documents = [hit["_source"] for hit in hits]
    for name, repair in export.repairs.items():
        for document in documents:
            document[name] = repair(document[name])
    rows = pa.array(documents, _in_objects({each.name: each.type for each in as_sent(export.schema)}))
    return pa.record_batch({name: pc.struct_field(rows, name.split(".")) for name in export.schema.names})


def from_doc_values(export: Export, hits: list[Any]) -> pa.RecordBatch:
    lists = pa.struct({each.name: pa.list_(each.type) for each in as_sent(export.schema)})
    values = pa.array([hit["fields"] for hit in hits], lists)
    columns = {name: pc.list_flatten(values.field(name)) for name in export.schema.names}
    for each in export.schema:
        if pa.types.is_timestamp(each.type):
            columns[each.name] = columns[each.name].cast(pa.int64()).cast(each.type)
    return pa.record_batch(columns)
