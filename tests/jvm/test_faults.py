"""Placement, leases, and the answer when something dies."""

import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

import shardflight.spark
from flight_server.demo.server import Server, running_server
from tests.client import corpus
from tests.client.standalone import HOSTS, nodes_on_the_hosts
from tests.support.indexes import Indexes
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import eventually

pytestmark = [pytest.mark.full, pytest.mark.jvm]

EXECUTOR = "reflect('java.lang.System', 'getenv', 'SPARK_LOCAL_HOSTNAME')"
TTL = 3


def numbers(frame):
    return sorted(row.n for row in frame.collect())


def midway(frame, marker, act):
    """The frame, with `act()` run once, by the first task that has passed on a batch."""

    def relay(batches):
        for batch in batches:
            yield batch
            try:
                marker.touch(exist_ok=False)
            except FileExistsError:
                continue
            act()

    return frame.mapInArrow(relay, frame.schema)


@pytest.fixture(scope="module")
def brief(node3, server3):
    """A server with short leases, which clients reach through a proxy."""
    server = Server(node3.url, beside=node3, state_dir=server3.state_dir)
    with TcpProxy(server.port) as proxy:
        server.flags += ["--lease-ttl", str(TTL), "--advertise", proxy.uri]
        with running_server(server):
            yield server, proxy


def large_document(n):
    return {"n": n, "text": f"{n:04}" * 2500}


@pytest.fixture(scope="module")
def large(shared_indexes):
    """One shard of 15 MB, which is several batches."""
    mapping = {"n": "long", "text": {"type": "text", "index": False}}
    return shared_indexes(mapping, {n: large_document(n) for n in range(1500)}, shards=1)


@pytest.fixture
def ninety(make_index3):
    return make_index3({"n": "long"}, {n: {"n": n} for n in range(90)}, shards=6)


@pytest.fixture
def schedule(spark):
    """schedule(key, value): a setting of the scheduler's, for this test's stages."""
    settings = spark.sparkContext._jsc.sc().conf()
    with ExitStack() as stack:

        def change(key, value):
            stack.callback(settings.set, key, settings.get(key))
            settings.set(key, value)

        yield change


def test_tasks_run_beside_their_shards_and_outlive_a_server(spark, load, server3, schedule, tmp_path):
    schedule("spark.locality.wait", "120s")
    with nodes_on_the_hosts(server3.state_dir) as cluster:
        node, (first, second) = cluster.nodes[0], cluster.servers
        index = Indexes(node)({"n": "long"}, {n: {"n": n} for n in range(120)}, shards=6)
        index.refresh()
        hits = index.call("GET", "/_search", size=120, explain=True)["hits"]["hits"]
        published = {key: each["host"] for key, each in node.call("GET", "/_nodes")["nodes"].items()}
        stored_on = {hit["_source"]["n"]: published[hit["_node"]] for hit in hits}
        assert set(stored_on.values()) == set(HOSTS)

        # Swapping the names shows that the places are no accident of the tasks' order.
        for names in ({}, dict(zip(HOSTS, reversed(HOSTS), strict=True))):
            by_pip = shardflight.spark.read(spark, first.uri, index.name, hosts=names)
            for frame in load(index.name, uri=first.uri, hosts=json.dumps(names)), by_pip:
                assert frame.rdd.getNumPartitions() == 6
                read_on = dict(frame.selectExpr("n", EXECUTOR).collect())
                assert read_on == {n: names.get(host, host) for n, host in stored_on.items()}
            shardflight.spark.release(by_pip)

        total = load(index.name, uri=first.uri).groupBy().sum("n")
        total._jdf.queryExecution().toRdd().getNumPartitions()  # pins on both servers
        pid, frame = second.pid, load(index.name, uri=first.uri)
        frame = midway(frame, tmp_path / "once", lambda: os.kill(pid, signal.SIGKILL))
        assert numbers(frame) == [*range(120)]
        assert first.metric("shardflight_rows_total", path="rest") > 0  # the dead server's shards
        assert total.collect()[0][0] == sum(range(120))


def test_a_killed_executors_tasks_are_run_again(spark, load, ninety, tmp_path):
    def kill_the_executor():
        next(each for each in psutil.Process().parents() if each.name() == "java").kill()

    executors = spark.sparkContext._jsc.sc().getExecutorIds
    before = executors().toString()
    assert numbers(midway(load(ninety.name), tmp_path / "once", kill_the_executor)) == [*range(90)]
    eventually(lambda: executors().size() == len(HOSTS), timeout=120)
    assert executors().toString() != before


def test_a_speculative_copy_reads_the_same_snapshot(load, ninety, schedule, tmp_path):
    schedule("spark.speculation.quantile", "0.5")
    marker, over = tmp_path / "once", tmp_path / "over"

    def straggle():
        while not over.exists():
            time.sleep(0.05)

    frame = midway(load(ninety.name), marker, straggle)
    frame._jdf.queryExecution().toRdd().getNumPartitions()  # plans
    ninety.delete(range(90))
    try:
        # The straggler never ends, so only a copy of it can end the job.
        assert numbers(frame) == [*range(90)]
        assert marker.exists()
    finally:
        over.touch()


def test_split_shards_give_each_row_once_through_retries_and_writes(load, make_index3, tmp_path):
    index = make_index3({"n": "long"}, {n: {"n": n} for n in range(300)}, shards=2)
    index.add({n: {"n": n} for n in range(0, 300, 7)})
    split = load(index.name, partitions=5)

    def fail():
        raise RuntimeError("the task fails after its rows")

    frame = midway(split.selectExpr("n", "spark_partition_id() AS part"), tmp_path / "once", fail)
    found = frame.collect()
    assert sorted(row.n for row in found) == [*range(300)]
    assert {row.part for row in found} == {*range(5)}
    assert split.filter("n >= 100").groupBy().sum("n").first()[0] == sum(range(100, 300))
    assert numbers(split.orderBy("n", ascending=False).limit(2)) == [298, 299]

    # A new plan would cut the shards elsewhere, so this frame keeps its snapshot.
    index.delete(range(150))
    assert numbers(frame) == [*range(300)]
    assert numbers(split) == [*range(150, 300)]


def large_numbers(frame):
    return numbers(frame.filter("text = repeat(lpad(n, 4, '0'), 2500)").select("n"))


def failed_tasks(spark, group):
    tracker = spark.sparkContext.statusTracker()
    [job] = eventually(lambda: tracker.getJobIdsForGroup(group))
    eventually(lambda: tracker.getJobInfo(job).status == "SUCCEEDED")
    return sum(tracker.getStageInfo(each).numFailedTasks for each in tracker.getJobInfo(job).stageIds)


@pytest.mark.parametrize("fault", ["cut_after", "stall_after"])
def test_a_broken_stream_goes_on_within_its_task(spark, load, brief, large, fault):
    server, proxy = brief
    frame = load(large.name, uri=server.uri if fault == "stall_after" else proxy.uri, timeout=7)
    spark.sparkContext.setJobGroup(fault, fault)
    getattr(proxy, fault)(10_000_000)
    try:
        assert large_numbers(frame) == [*range(1500)]
        assert proxy.tripped.is_set()
    finally:
        proxy.resume()
    assert failed_tasks(spark, fault) == 0


def test_a_server_that_dies_within_a_stream_costs_the_task_and_no_row(spark, load, brief, large):
    server, proxy = brief

    def read():
        spark.sparkContext.setJobGroup("death", "death")
        return large_numbers(load(large.name, uri=proxy.uri))

    proxy.stall_after(10_000_000)
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(read)
        try:
            assert proxy.tripped.wait(120)
            server.kill()
            # The same rows in another order: a stream that went on by counting would repeat some.
            large.add({n: large_document(n) for n in range(100)})
            server.start()
        finally:
            proxy.cut()
            proxy.resume()
        assert found.result() == [*range(1500)]
    assert failed_tasks(spark, "death") > 0


def test_a_job_reads_one_snapshot_past_the_ttl_and_then_frees_it(load, brief, ninety, tmp_path):
    server, marker, go_on = brief[0], tmp_path / "once", tmp_path / "go on"

    def wait_and_fail():
        while not go_on.exists():
            time.sleep(0.05)
        raise RuntimeError("the task fails after its rows")

    frame = midway(load(ninety.name, uri=server.uri).coalesce(1), marker, wait_and_fail)
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(numbers, frame)
        try:
            eventually(marker.exists, timeout=120)
            ninety.delete(range(45))
            time.sleep(2 * TTL)
            assert server.metric("shardflight_leases") == 1
        finally:
            go_on.touch()
        assert found.result() == [*range(90)]
    eventually(lambda: server.metric("shardflight_leases") == 0)
    assert numbers(frame) == [*range(45, 90)]


def test_a_lease_ends_with_its_job_and_a_later_action_plans_again(load, client, ninety):
    top = load(ninety.name).orderBy("n", ascending=False).limit(2)
    others = {each.lease for each in client.leases()}
    assert numbers(top) == [88, 89]
    eventually(lambda: {each.lease for each in client.leases()} <= others, timeout=15)
    ninety.delete([89])
    assert numbers(top) == [87, 88]


def test_split_shards_are_released_when_nothing_can_run_their_scan_again(load, client, ninety, tmp_path):
    others = {each.lease for each in client.leases()}

    def held():
        return {each.lease for each in client.leases()} - others

    cached = load(ninety.name, partitions=12).cache()
    try:
        assert (cached.count(), cached.rdd.getNumPartitions()) == (90, 12)
        kept = held()
        assert len(kept) == 1  # Spark reads an evicted partition again

        even = load(ninety.name, partitions=11).filter("n % 2 = 0")
        assert even.count() == 45
        assert "true" in even.selectExpr("n % 2 = 0")._jdf.showString(50, 0, False)
        even.write.format("noop").mode("append").save()
        even.write.parquet(str(tmp_path / "even"))
        eventually(lambda: held() == kept, timeout=15)
    finally:
        cached.unpersist()


def test_the_lease_of_a_driver_that_is_gone_expires(spark, load, brief, ninety):
    server, driver = brief[0], spark.sparkContext._gateway.proc
    frame = load(ninety.name, uri=server.uri)
    frame.rdd.getNumPartitions()
    driver.send_signal(signal.SIGSTOP)  # as good as killed, but the other tests need it back
    try:
        assert server.metric("shardflight_leases") == 1
        eventually(lambda: server.metric("shardflight_leases") == 0, timeout=10 * TTL)
    finally:
        driver.send_signal(signal.SIGCONT)
    assert numbers(frame) == [*range(90)]


def test_a_stream_that_fails_fails_the_job(load, make_index3):
    index = make_index3({"text": "text"}, corpus.texts(), shards=3)
    index.add({4: {"text": ["one", "two"]}})
    with pytest.raises(Exception, match=r"'text'.*arrays"):
        load(index.name).collect()
    assert len(load(index.name, arrays="text").collect()) == corpus.TEXT_ROWS
