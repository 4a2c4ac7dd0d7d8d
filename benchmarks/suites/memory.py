"""The server's memory, mapped files aside, as the index grows tenfold and while a client stalls."""

import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import psutil
from pyarrow import flight

from benchmarks import datasets, report
from benchmarks.datasets import Dataset
from benchmarks.harness import Bench, WrongResult
from benchmarks.meter import anonymous_memory, metered
from flight_server.demo.server import Server, running_server

LIMIT_BYTES = 1e9
FLAT_RATIO = 1.25
STALL_SECONDS = 15


def run(bench: Bench) -> None:
    small, large = (datasets.load(bench.node, datasets.LOGS, rows) for rows in (bench.rows // 10, bench.rows))
    rows = []
    for read, path in (("local", "from disk"), ("rest", "over REST")):
        first_peak = 0
        for dataset, stall in ((small, 0), (large, 0), (large, STALL_SECONDS)):
            case = f"{path}, {dataset.documents:,} documents" + (f", stalled for {stall} s" if stall else "")
            report.progress(case)
            idle, peak = _measure(bench, dataset, read, stall)
            flat = (
                report.verdict(f"{peak / first_peak:.2f}×", peak <= first_peak * FLAT_RATIO)
                if first_peak
                else ""
            )
            first_peak = first_peak or peak
            bounded = report.verdict("1 GB", peak < LIMIT_BYTES)
            rows.append([case, report.megabytes(idle), report.megabytes(peak), bounded, flat])
    report.paragraph(
        "## The server's memory\n\nWhole documents, all streams at once, a new server for each row."
    )
    report.table(["", "idle MB", "peak MB", "under", f"flat: within {FLAT_RATIO}× of the small index"], rows)


def _measure(bench: Bench, dataset: Dataset, read: str, stall: float) -> tuple[int, int]:
    """The memory of a new server before any read, and at its peak during one."""
    with running_server(Server(bench.node.url, beside=bench.node)) as server:
        idle = anonymous_memory(psutil.Process(server.pid))
        # Plain Flight, since our own client would go on reading ahead for a while.
        with flight.connect(server.uri) as client, metered([server.pid]) as usage:
            command = json.dumps({"index": dataset.index, "read": read})
            info = client.get_flight_info(flight.FlightDescriptor.for_command(command))
            streams = [client.do_get(endpoint.ticket) for endpoint in info.endpoints]
            time.sleep(stall)
            rows = _count_rows(streams)
    if rows != dataset.live_rows:
        raise WrongResult(f"The server sent {rows:,} rows of {dataset.index}, not {dataset.live_rows:,}.")
    return idle, usage.server_bytes


def _count_rows(streams: Sequence[flight.FlightStreamReader]) -> int:
    with ThreadPoolExecutor(len(streams)) as pool:
        return sum(pool.map(lambda stream: sum(chunk.data.num_rows for chunk in stream), streams))
