"""Greedy, slow and endless requests on real servers, beside plain reads."""

import random
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import psutil
import pyarrow.compute as pc
import pytest

import shardflight
from benchmarks.harness import check_rows
from benchmarks.meter import anonymous_memory, metered, sandbox_memory
from benchmarks.runaways import RUNAWAYS
from flight_server.demo import sample
from flight_server.demo.server import Server, running_server
from tests.support.indexes import Indexes
from tests.support.waiting import eventually, is_gone

ROWS = sample.logs(np.arange(10_000))
SQL_MEMORY, HEAP, THREADS, SHARDS = 256, 128, 1, 2
FLAGS = [
    "--sql-memory",
    str(SQL_MEMORY),
    "--sql-spill",
    "256",
    "--heap",
    str(HEAP),
    "--threads",
    str(THREADS),
]
RUNAWAY_CLIENTS = 3
# The table under Sizing in docs/operations.md. A runaway reads each shard, and has a statement.
SANDBOXES_MIB = SQL_MEMORY + 128
SIZING_MIB = (
    256
    + HEAP
    + SANDBOXES_MIB
    + 256 * THREADS
    + 32 * SHARDS
    + RUNAWAY_CLIENTS * (SHARDS + 1) * (160 + SQL_MEMORY // 32)
)


@pytest.fixture(scope="module")
def logs(node3):
    with closing(Indexes(node3)) as indexes:
        index, numbers = indexes(sample.FIELD_TYPES, shards=SHARDS), np.arange(len(ROWS))
        sample.index_documents(node3, index.name, numbers, sample.json_objects(sample.json_values(ROWS)))
        index.flush()
        yield index.name


def read_plainly(client, index):
    columns = ["timestamp", "status", "bytes"]
    table = client.scan(index, columns=columns, where="bytes % 2 = 0", read="local").to_table()
    check_rows("A plain read", table, ROWS.select(columns).filter(ROWS["bytes"].to_numpy() % 2 == 0))


@contextmanager
def capped(server):
    """Runs the server under the supervisor of pods, which kills it at 1.25 times what Sizing states."""
    limit = int((SIZING_MIB << 20) * 1.25 / 0.85)
    server.wrapper = [sys.executable, "-m", "flight_server.supervisor", f"--memory-limit={limit}"]
    server.wrapper += [f"--health=http://{server.admin_address}/healthz", "--"]
    with running_server(server):
        [process] = psutil.Process(server.pid).children()
        yield process
        assert process.is_running() and "starting it again" not in server.log_path.read_text()


def busy_sandboxes(process):
    return [each for each in process.children() if each.status() == psutil.STATUS_RUNNING]


def test_rows_that_grow_come_in_pieces(client3, logs):
    assert RUNAWAYS["wide rows"].run(client3, logs, ROWS) == "answered"


def test_ordinary_queries_start_no_sandbox(client3, server3, logs):
    for sandbox in psutil.Process(server3.pid).children():
        sandbox.kill()  # which the server must also survive
    for sql in (
        "SELECT count(*) FROM {} WHERE status IN (404, 500) AND message LIKE '%timeout%' AND bytes % 2 = 0",
        "SELECT bytes // 20 * 20 AS size, count(*), sum(status), max(duration_ms) FROM {} GROUP BY size",
        "SELECT date_trunc('hour', timestamp), avg(bytes), count(DISTINCT host) FROM {} GROUP BY 1",
        "SELECT upper(host), bytes / 2 FROM {} WHERE timestamp > now() - INTERVAL 99 YEAR ORDER BY bytes",
        "SELECT host FROM {} WHERE cidr_match(client_ip, '10.0.0.0/12') AND level ILIKE 'warn%' LIMIT 5",
        "SELECT host FROM {} WHERE ST_Intersects(location, ST_MakeEnvelope(-90, -80, 90, 80))",
        "SELECT 1",
    ):
        assert client3.sql(sql.replace("{}", f'"{logs}"')).to_table().num_rows
        assert all(map(is_gone, psutil.Process(server3.pid).children())), sql
    assert RUNAWAYS["a window"].run(client3, logs, ROWS) == "answered"


@pytest.mark.full
@pytest.mark.parametrize("role", ["all", "data"])
def test_a_mix_of_runaways_stays_within_sizing_beside_plain_reads(node3, logs, role):
    beside = Server(node3.url, beside=node3, flags=[*FLAGS, "--role", role])
    servers = [beside]
    if role == "data":
        peer = ["--peer", f"{node3.name}={beside.uri}"]
        servers.append(Server(node3.url, secret=beside.secret, flags=[*FLAGS, *peer]))
    waiting = random.Random(role).sample([*RUNAWAYS.values()], len(RUNAWAYS))

    def run_away(runaway):
        with shardflight.connect(servers[-1].uri) as client:
            return runaway.run(client, logs, ROWS)

    def read_on():
        reads = 0
        while not done.wait(0.2):
            read_plainly(client, logs)
            reads += 1
        return reads

    with ExitStack() as stack:
        processes = [stack.enter_context(capped(each)) for each in servers]
        client = stack.enter_context(shardflight.connect(servers[-1].uri))
        eventually(lambda: all(node.local for node in client.doctor().nodes))
        read_plainly(client, logs)
        idle, samples, done = np.array([*map(anonymous_memory, processes)]), [], threading.Event()
        plain = stack.enter_context(ThreadPoolExecutor(1)).submit(read_on)
        stack.callback(done.set)
        threads = stack.enter_context(ThreadPoolExecutor(RUNAWAY_CLIENTS))
        outcomes = [threads.submit(run_away, each) for each in waiting]
        while not done.wait(0.05) and not all(each.done() for each in outcomes):
            samples.append([(anonymous_memory(each), sandbox_memory(each)) for each in processes])
        done.set()
        assert Counter(each.result() for each in outcomes).keys() == {"answered", "refused", "timed out"}
        assert plain.result() > 3
        eventually(lambda: not any(map(busy_sandboxes, processes)))
    own, sandboxes = np.array(samples).transpose(2, 0, 1) >> 20
    assert (own + sandboxes).max() <= 1.25 * SIZING_MIB
    assert 128 < sandboxes.max() <= 1.25 * SANDBOXES_MIB
    # Far less than Sizing allows, since what is greedy never runs in the server's own process.
    assert (own - (idle >> 20)).max() < 300


@pytest.mark.full
def test_a_slow_condition_leaves_the_only_thread_to_others_and_ends_with_its_client(
    node3, start_server, logs
):
    server = start_server(node3.url, beside=node3, flags=FLAGS)
    process = psutil.Process(server.pid)
    script = "import sys, shardflight; shardflight.connect(sys.argv[1]).sql(sys.argv[2]).to_table()"
    sql = RUNAWAYS["a slow condition"].sql.replace("{}", f'"{logs}"')
    with shardflight.connect(server.uri) as client:
        read_plainly(client, logs)
        with psutil.Popen([sys.executable, "-c", script, server.uri, sql]) as slow:
            try:
                eventually(lambda: server.metric("shardflight_streams") and busy_sandboxes(process), 120)
                for _ in range(3):
                    read_plainly(client, logs)
                assert client.scan(logs, where="regexp_matches(host, '^web-')").to_table().num_rows == len(
                    ROWS
                )
                assert slow.poll() is None
            finally:
                slow.kill()
        eventually(lambda: not server.metric("shardflight_streams") and not busy_sandboxes(process))


@pytest.mark.full
def test_the_best_of_documents_that_compress_well_take_flat_memory(node3, start_server, make_index3):
    count, filler = 3000, "all work and no play " * 5000
    index = make_index3({"n": "long", "text": {"type": "text", "index": False}}, shards=2)
    for start in range(0, count, 200):
        index.add(
            f'{{"n": {n * 7 % count}, "text": "{n * 7 % count} {filler}"}}' for n in range(start, start + 200)
        )
    index.flush()
    server = start_server(node3.url, beside=node3, flags=["--threads", "2"])
    with shardflight.connect(server.uri) as client:
        client.scan(index.name, sort="n", limit=10).to_table()
        idle, found = anonymous_memory(psutil.Process(server.pid)), []
        with metered([server.pid]) as usage:
            for batch in client.scan(index.name, sort="n:desc", limit=count - 1).to_reader():
                heads = pc.utf8_slice_codeunits(batch["text"], 0, 5).to_pylist()
                found += zip(batch["n"].to_pylist(), (int(each.split()[0]) for each in heads), strict=True)
    assert found == [(n, n) for n in range(count - 1, 0, -1)]
    # What Sizing gives a merge and a thread. To hold the rows, and again in their order, takes twice that.
    assert (usage.server_bytes - idle) >> 20 < 1.25 * (160 + 2048 // 32 + 256)
