"""The server's memory as the index grows tenfold, while a client stalls, and on wide or huge documents."""

import json
import random
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import psutil
from pyarrow import flight

from benchmarks import datasets, report
from benchmarks.harness import Bench, WrongResult, default_server
from benchmarks.meter import anonymous_memory, metered
from flight_server.demo.node import LocalNode
from flight_server.demo.server import running_server

LIMIT_BYTES = 1e9
FLAT_RATIO = 1.25
STALL_SECONDS = 15
PATHS = (("local", "from disk"), ("rest", "over REST"))
SPARSE_FIELDS = 1000
HUGE_BYTES = 10_000_000
_SPARSE_TYPES = ("long", "keyword", "double", "text")


@dataclass(frozen=True)
class Extreme:
    name: str
    title: str
    properties: dict[str, Any]
    document: Callable[[int], dict[str, Any]]
    documents: int
    per_bulk: int

    @property
    def index(self) -> str:
        return f"{self.name}-{self.documents}-v1"


def run(bench: Bench) -> None:
    report.paragraph(
        "## The server's memory\n\nWhole documents, all streams at once, a new server for each row. "
        "Mapped files are left out."
    )
    _growing(bench)
    _extremes(bench)


def _growing(bench: Bench) -> None:
    small, large = (datasets.load(bench.node, datasets.LOGS, rows) for rows in (bench.rows // 10, bench.rows))
    rows = []
    for read, path in PATHS:
        first_peak = 0
        for dataset, stall in ((small, 0), (large, 0), (large, STALL_SECONDS)):
            case = f"{path}, {dataset.documents:,} documents" + (f", stalled for {stall} s" if stall else "")
            report.progress(case)
            idle, peak = _measure(bench, dataset.index, dataset.live_rows, read, stall)
            flat = (
                report.verdict(f"{peak / first_peak:.2f}×", peak <= first_peak * FLAT_RATIO)
                if first_peak
                else ""
            )
            first_peak = first_peak or peak
            bounded = report.verdict("1 GB", peak < LIMIT_BYTES)
            rows.append([case, report.megabytes(idle), report.megabytes(peak), bounded, flat])
    report.table(["", "idle MB", "peak MB", "under", f"flat: within {FLAT_RATIO}× of the small index"], rows)


def _extremes(bench: Bench) -> None:
    sparse = {f"field{n:04}": {"type": _SPARSE_TYPES[n % 4]} for n in range(SPARSE_FIELDS)}
    huge = {"body": {"type": "text", "index": False}}
    rows = []
    for extreme in (
        Extreme("sparse", "1,000 sparse fields", sparse, _sparse_document, bench.rows // 10, 5000),
        Extreme("huge", "10 MB", huge, _huge_document, max(4, bench.rows // 200_000), 1),
    ):
        _load(bench.node, extreme)
        for read, path in PATHS:
            for stall in (0, STALL_SECONDS):
                case = f"{path}, {extreme.documents:,} documents of {extreme.title}"
                case += f", stalled for {stall} s" if stall else ""
                report.progress(case)
                idle, peak = _measure(bench, extreme.index, extreme.documents, read, stall)
                bounded = report.verdict("1 GB", peak < LIMIT_BYTES)
                rows.append([case, report.megabytes(idle), report.megabytes(peak), bounded])
    report.table(["", "idle MB", "peak MB", "under"], rows)


def _sparse_document(number: int) -> dict[str, Any]:
    values = (number, f"k{number}", number / 2, f"t {number}")
    return {f"field{n:04}": values[n % 4] for n in random.Random(number).sample(range(SPARSE_FIELDS), 10)}


def _huge_document(number: int) -> dict[str, Any]:
    line = f'{number:06} said "{random.Random(number).randbytes(40).hex()}"\n'
    return {"body": line * (HUGE_BYTES // len(json.dumps(line)))}


def _load(node: LocalNode, extreme: Extreme) -> None:
    """Unless the node has the index whole."""
    index = extreme.index
    loaded_marker = f"/{index}/_alias/loaded-{index}"
    if node.http.head(loaded_marker).status_code == 200:
        return
    report.progress(f"loading {index}")
    node.call("DELETE", f"/{index}", ignore_unavailable=True)
    settings = {"number_of_shards": datasets.SHARDS, "number_of_replicas": 0}
    node.call("PUT", f"/{index}", {"settings": settings, "mappings": {"properties": extreme.properties}})
    for start in range(0, extreme.documents, extreme.per_bulk):
        numbers = range(start, min(start + extreme.per_bulk, extreme.documents))
        lines = (f'{{"index":{{"_id":"{n}"}}}}\n{json.dumps(extreme.document(n))}\n' for n in numbers)
        if node.call("POST", f"/{index}/_bulk", "".join(lines).encode(), filter_path="errors")["errors"]:
            raise WrongResult(f"The node refused documents of {index}.")
        node.call("POST", f"/{index}/_flush")  # or the huge ones fill the node's heap
    datasets.settle(node, index)
    node.call("PUT", loaded_marker)


def _measure(bench: Bench, index: str, expected_rows: int, read: str, stall: float) -> tuple[int, int]:
    """The memory of a new server before any read, and at its peak during one."""
    with running_server(default_server(bench.node)) as server:
        idle = anonymous_memory(psutil.Process(server.pid))
        # Plain Flight, since our own client would go on reading ahead for a while.
        with flight.connect(server.uri) as client, metered([server.pid]) as usage:
            command = json.dumps({"index": index, "read": read})
            info = client.get_flight_info(flight.FlightDescriptor.for_command(command))
            streams = [client.do_get(endpoint.ticket) for endpoint in info.endpoints]
            time.sleep(stall)
            rows = _count_rows(streams)
    if rows != expected_rows:
        raise WrongResult(f"The server sent {rows:,} rows of {index}, not {expected_rows:,}.")
    return idle, usage.server_bytes


def _count_rows(streams: Sequence[flight.FlightStreamReader]) -> int:
    with ThreadPoolExecutor(len(streams)) as pool:
        return sum(pool.map(lambda stream: sum(chunk.data.num_rows for chunk in stream), streams))
