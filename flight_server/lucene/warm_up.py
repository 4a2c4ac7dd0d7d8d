"""Reads a small shard of its own, so that a server's first read finds the code loaded and compiled."""

from __future__ import annotations

import os
import tempfile
import time
from itertools import cycle
from pathlib import Path
from typing import Any

import jpype
import msgspec
import numpy as np
import pyarrow as pa

from flight_server.index.topology import IndexMetadata
from flight_server.lucene.decoding import padded_size
from flight_server.lucene.errors import java_errors
from flight_server.lucene.installation import OPENSEARCH
from flight_server.lucene.jvm import Kernel, writable_view

_NUMBERS = {"time": "date", "status": "short", "size": "long", "seconds": "double"}
_TERMS = {"level": "keyword", "path": "keyword", "address": "ip"}
_RANGES = [{"range": {"status": {"gte": 500}}}, {"range": {"time": {"gte": 1_700_001_000_000}}}]
_QUERIES = [_RANGES[0], {"bool": {"filter": [_RANGES[1], {"terms": {"level": ["INFO", "WARN"]}}]}}]
_ROUNDS = 20
# Many calls get a method compiled, and long ones get it compiled for long loops.
_BATCH_ROWS = (257, 1100, 5000)
_BATCH_BYTES = 1 << 20
# OpenSearch sets this bit in the number of its version.
_OPENSEARCH_BIT = 1 << 27
_LOOK_SECONDS = 0.05
_MOST_LOOKS = 60


def warm_up(kernel: Kernel, state_dir: Path) -> None:
    model = kernel.workers.submit(java_errors()(kernel.model), _definition(kernel))
    with tempfile.TemporaryDirectory(prefix=f"warm-up-{os.getpid()}-", dir=state_dir) as folder:
        kernel.call(lambda: jpype.JClass("shardflight.SampleShard").write(folder))
        for _ in range(_ROUNDS):
            kernel.call(lambda: _read(kernel, folder, None))
        for _ in range(_ROUNDS // 2):
            kernel.call(lambda: _read(kernel, folder, model.result()))
    _await_compiler()


def _definition(kernel: Kernel) -> IndexMetadata:
    installed = kernel.installation
    version = int(installed.version.partition(".")[0]) * 1_000_000 + 99
    version |= _OPENSEARCH_BIT if installed.distribution == OPENSEARCH else 0
    mapping = {"properties": {name: {"type": kind} for name, kind in (_NUMBERS | _TERMS).items()}}
    return IndexMetadata(
        msgspec.json.encode(mapping), msgspec.json.encode({"index.version.created": version})
    )


def _read(kernel: Kernel, folder: str, model: Any) -> None:
    """Reads every row, or with a `model` the rows of some queries."""
    commit = kernel.FolderCommit.open(folder, None)
    try:
        commit.findSeveral([*_NUMBERS, *_TERMS])
        commit.filledFields()
        for query in [None] if model is None else _QUERIES:
            selected = kernel.ShardQuery(commit, False)
            if query is not None:
                selected.matching(model, "sample", 0, msgspec.json.encode(query).decode(), 0)
                selected.canMatch()
            for segment in range(commit.segmentCount()):
                _drain(kernel, selected.scan(segment), with_source=query is _QUERIES[0])
    finally:
        commit.close()
        jpype.JClass("shardflight.SampleShard").forgetTerms()


def _drain(kernel: Kernel, scan: Any, with_source: bool) -> None:
    projection, builder = kernel.Projection(with_source, False, False), kernel.BatchBuilder()
    for name in _NUMBERS:
        projection.addNumbers(name)
    for name, kind in _TERMS.items():
        projection.addTerms(name, kind == "ip")
    if with_source:
        projection.pickMembers(["path", "place.lat"], [], False)
    scan.project(projection)
    has_more, batch_rows = True, cycle(_BATCH_ROWS)
    while has_more:
        has_more = builder.add(scan, next(batch_rows), _BATCH_BYTES)
        rows, *sizes = np.asarray(builder.sizes()).tolist()
        if rows:
            buffer = pa.allocate_buffer(padded_size([*sizes, 4 * rows]))
            builder.moveTo(writable_view(buffer))


def _await_compiler() -> None:
    """Waits a few seconds at most, until the process is idle."""
    for _ in range(_MOST_LOOKS):
        before = time.process_time()
        time.sleep(_LOOK_SECONDS)
        if time.process_time() - before < _LOOK_SECONDS / 20:
            return
