"""Planning 10,000 shards of 1,000 fields on 200 simulated nodes: CPU, round trips and the plan's size."""

import json
import statistics
import time

import psutil
from pyarrow import flight

from benchmarks import report
from benchmarks.harness import Bench, WrongResult
from benchmarks.simulation import PATTERN, Size, simulated

CPU_SECONDS = 2.0
# What a plain gRPC client accepts.
INFO_BYTES = 4 << 20

_REQUEST = json.dumps({"index": PATTERN, "read": "local"})
_CASES = {
    "100 indexes, one mapping": Size(),
    "1,000 indexes, one mapping": Size(indexes=1000),
    "100 indexes, 10 mappings": Size(mappings=10),
}


def run(bench: Bench) -> None:
    report.paragraph(
        "## Planning\n\nEvery column of 10,000 shards with a replica each, on 200 nodes, with 1,000 fields. "
        "The coordinator is a real server, and the CPU is its own; the cluster and the peers are simulated. "
        "The first plan also connects to every peer, and its round trips are the ones shown."
    )
    header = ["", "first plan, CPU s", "later plans, CPU s", "REST calls", "peer calls", "FlightInfo, MiB"]
    report.table(header, [[name, *measure(size, bench.repeat)] for name, size in _CASES.items()])


def measure(size: Size, repeat: int) -> list[str]:
    report.progress(f"planning {size}")
    seconds, trips = [], []
    with simulated(size) as simulation, flight.connect(simulation.server.uri) as client:
        process = psutil.Process(simulation.server.pid)
        for _ in range(1 + repeat):
            before = sum(process.cpu_times()[:2])
            info = client.get_flight_info(flight.FlightDescriptor.for_command(_REQUEST))
            seconds.append(sum(process.cpu_times()[:2]) - before)
            trips.append(simulation.calls.copy())
            if len(info.endpoints) != size.shards or len(info.schema) < size.fields:
                raise WrongResult(f"The plan has {len(info.endpoints):,} endpoints, not {size.shards:,}.")
            lease = json.dumps({"lease": json.loads(info.app_metadata)["lease"]})
            list(client.do_action(flight.Action("release_lease", lease.encode())))
            time.sleep(5)  # until what it knows of its peers and nodes is out of date
    rest = sum(count for name, count in trips[0].items() if name.startswith("/"))
    later, info_bytes = statistics.median(seconds[1:]), len(info.serialize())
    return [
        *(f"{each:.2f} ({report.verdict('2 s', each < CPU_SECONDS)})" for each in (seconds[0], later)),
        f"{rest:,}",
        f"{trips[0].total() - rest:,}",
        f"{info_bytes / 2**20:.2f} ({report.verdict('4 MiB', info_bytes < INFO_BYTES)})",
    ]
