"""Data that is too large for gRPC's buffers, readers that stop halfway, and checks of what is left."""

import itertools
import json
import threading
from contextlib import suppress

import httpx
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import flight

from tests.support.waiting import eventually

ROWS = 4800
NARROW = ["_id", "n"]
# Aliases make a row 20 KB in Arrow while it costs the nodes 500 bytes.
COPIES = [f"copy{number}" for number in range(40)]
WIDE = [*NARROW, *COPIES]
_SEGMENTS = 4
_GAUGES = ("leases", "streams", "open_readers", "search_contexts", "gather_threads", "pinned_deleted_bytes")


def document(number):
    return {"n": number, "pad": f"{number:05}" * 100}


def load(make_index, rows=ROWS, *, shards=3, replicas=1, settings=None):
    """Several segments and several REST pages a shard, so that a fault comes before the last is opened."""
    aliases = {name: {"type": "alias", "path": "pad"} for name in COPIES}
    settings = {"max_result_window": 200, "routing.rebalance.enable": "none", **(settings or {})}
    index = make_index(
        {"n": "long", "pad": "keyword", **aliases}, shards=shards, replicas=replicas, settings=settings
    )
    index.wait_green()
    for first in range(_SEGMENTS):
        index.add({number: document(number) for number in range(first, rows, _SEGMENTS)})
        index.refresh()
    index.flush()
    return index


def assert_whole(table, rows=ROWS):
    """Each of the first `rows` documents is there once, no later one twice, and every value is right."""
    numbers = sorted(table["n"].to_pylist())
    assert numbers[:rows] == list(range(rows))
    assert len(set(numbers)) == len(numbers)
    assert table["_id"].cast(pa.int64()).equals(table["n"])
    if COPIES[-1] in table.column_names:
        assert pc.utf8_slice_codeunits(table[COPIES[-1]], 495).cast(pa.int64()).equals(table["n"])


class Writer:
    """Keeps rewriting old documents and adding new ones. The first `acknowledged` exist."""

    def __init__(self, index, rows=ROWS):
        self.acknowledged = rows
        self._index = index
        self._old = itertools.cycle(range(0, rows, 7))
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._write)

    def __enter__(self):
        before = self.acknowledged
        self._thread.start()
        eventually(lambda: self.acknowledged > before)
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    def _write(self):
        while not self._done.wait(0.1):
            numbers = [*itertools.islice(self._old, 6), *range(self.acknowledged, self.acknowledged + 3)]
            with suppress(httpx.HTTPError):
                results = self._index.add({number: document(number) for number in numbers}, check=False)
                self.acknowledged += 3 * all("error" not in result for result in results)


class Halfway:
    """Has taken the first batch of every partition, and goes on when it is told to."""

    def __init__(self, partitions):
        self._readers = [partition.to_reader() for partition in partitions]
        self._first = [reader.read_next_batch() for reader in self._readers]

    def finish(self, position):
        return pa.Table.from_batches([self._first[position], *self._readers[position]])

    def finish_all(self):
        return pa.concat_tables(map(self.finish, range(len(self._readers))))


def plan(server, index, **request):
    """As a client does that knows only Flight: it never renews, resumes or releases."""
    command = json.dumps({"index": getattr(index, "name", index), "columns": NARROW, **request})
    with flight.connect(server.uri) as client:
        return client.get_flight_info(flight.FlightDescriptor.for_command(command))


def redeem(server, *endpoints):
    with flight.connect(server.uri) as client:
        return pa.concat_tables(client.do_get(endpoint.ticket).read_all() for endpoint in endpoints)


def act(server, name, body):
    with flight.connect(server.uri) as client:
        return b"".join(result.body.to_pybytes() for result in client.do_action(flight.Action(name, body)))


def on_lease(server, name, info):
    return json.loads(act(server, name, json.dumps({"lease": metadata(info)["lease"]}).encode()))


def release(server, info):
    return on_lease(server, "release_lease", info)["released"]


def metadata(info_or_endpoint):
    return json.loads(info_or_endpoint.app_metadata)


def locations(endpoint):
    return [location.uri.decode().replace("grpc+tcp", "grpc") for location in endpoint.locations]


def total(servers, name, **labels):
    return sum(server.metric(f"shardflight_{name}", **labels) for server in servers if server.running)


def copies(index):
    """For each shard, the names of the nodes that have it, the primary's first."""
    rows = index.node.call("GET", f"/_cat/shards/{index.name}", format="json", s="prirep")
    found = {}
    for row in rows:
        found.setdefault(int(row["shard"]), []).append(row["node"])
    return found


def search_contexts(node):
    stats = node.call("GET", "/_nodes/stats/indices/search")["nodes"].values()
    return sum(each["indices"]["search"]["open_contexts"] for each in stats)


def assert_nothing_left(cluster, *more_servers):
    def left():
        found = {name: total([*cluster.servers, *more_servers], name) for name in _GAUGES}
        found["open_contexts"] = search_contexts(next(node for node in cluster.nodes if node.running))
        return {name: value for name, value in found.items() if value}

    with suppress(AssertionError):
        eventually(lambda: not left(), timeout=45)
    assert left() == {}


def logged(server, message):
    lines = (json.loads(line) for line in server.log().splitlines() if line.startswith("{"))
    return [line for line in lines if message in line["message"]]
