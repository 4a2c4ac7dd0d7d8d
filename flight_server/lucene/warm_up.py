"""Reads a small shard of its own, so that a server's first read finds the code loaded and compiled."""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import jpype
import msgspec
import numpy as np
import pyarrow as pa

from flight_server.index.topology import OPENSEARCH_VERSION_BIT, IndexMetadata
from flight_server.lucene.decoding import padded_size
from flight_server.lucene.errors import java_errors
from flight_server.lucene.installation import OPENSEARCH
from flight_server.lucene.jvm import Kernel, writable_view

_NUMBERS = {"time": "date", "status": "short", "size": "long", "seconds": "double"}
_TERMS = {"level": "keyword", "path": "keyword", "address": "ip"}
_RANGES = [{"range": {"status": {"gte": 500}}}, {"range": {"time": {"gte": 1_700_001_000_000}}}]
_QUERIES = [_RANGES[0], {"bool": {"filter": [_RANGES[1], {"terms": {"level": ["INFO", "WARN"]}}]}}]
_ROUNDS = 10
# Each is more than a segment leaves over, so that its last rows join the first of the next.
_FIRST_ROWS, _BATCH_ROWS = 2600, 2000
_BATCH_BYTES = 1 << 20
_LOOK_SECONDS = 0.05
_MOST_LOOKS = 40


def warm_up(kernel: Kernel, state_dir: Path) -> None:
    model = kernel.workers.submit(java_errors()(kernel.model), _definition(kernel))
    with tempfile.TemporaryDirectory(prefix=f"warm-up-{os.getpid()}-", dir=state_dir) as folder:
        kernel.call(lambda: jpype.JClass("shardflight.SampleShard").write(folder))
        # A busy compiler drops requests, so the plain reads come again once it has rested.
        for filters in (False, True, False):
            for _ in range(_ROUNDS):
                kernel.call(partial(_read, kernel, folder, model.result() if filters else None))
            if model.done():
                _await_compiler()


def _definition(kernel: Kernel) -> IndexMetadata:
    installed = kernel.installation
    version = int(installed.version.partition(".")[0]) * 1_000_000 + 99
    version |= OPENSEARCH_VERSION_BIT if installed.distribution == OPENSEARCH else 0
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
            segments = [*range(commit.segmentCount())] * (2 if query is None else 1)
            _drain(kernel, map(selected.scan, segments), with_source=query is _QUERIES[0])
    finally:
        commit.close()
        jpype.JClass("shardflight.SampleShard").forgetTerms()


def _drain(kernel: Kernel, scans: Iterable[Any], with_source: bool) -> None:
    projection, builder = kernel.Projection(with_source, False, False), kernel.BatchBuilder()
    for name in _NUMBERS:
        projection.addNumbers(name)
    for name, kind in _TERMS.items():
        projection.addTerms(name, kind == "ip")
    if with_source:
        projection.pickMembers(["path", "place", "place.lat"], [], False)

    def take() -> None:
        rows, *sizes = np.asarray(builder.sizes()).tolist()
        if rows:
            buffer = pa.allocate_buffer(padded_size([*sizes, 4 * rows]))
            builder.moveTo(writable_view(buffer))

    for scan in scans:
        scan.project(projection)
        rows = _FIRST_ROWS
        while builder.add(scan, rows, _BATCH_BYTES):
            take()
            rows = _BATCH_ROWS
    take()


def _await_compiler() -> None:
    """Waits two seconds at most, until the process is idle."""
    for _ in range(_MOST_LOOKS):
        before = time.process_time()
        time.sleep(_LOOK_SECONDS)
        if time.process_time() - before < _LOOK_SECONDS / 20:
            return
