"""Searches as a careful script sends them."""

import gc
import http.client
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import orjson

from benchmarks.datasets import Dataset
from benchmarks.harness import Bench
from flight_server.demo.process import LOOPBACK

# Takes a `filter_path` and a body.
Search = Callable[[str, Mapping[str, Any]], Any]


@contextmanager
def searching(bench: Bench, dataset: Dataset) -> Iterator[Search]:
    """One kept connection, orjson and `filter_path`. No answer comes from the request cache."""

    def search(kept: str, body: Mapping[str, Any]) -> Any:
        path = f"/{dataset.index}/_search?request_cache=false&filter_path={kept}"
        connection.request("POST", path, orjson.dumps(body), {"Content-Type": "application/json"})
        reply = connection.getresponse()
        if reply.status != 200:
            raise RuntimeError(f"{path} answered {reply.status}: {reply.read()[:1000]!r}")
        return orjson.loads(reply.read())

    gc.disable()
    try:
        with closing(http.client.HTTPConnection(LOOPBACK, bench.node.port)) as connection:
            yield search
    finally:
        gc.enable()
