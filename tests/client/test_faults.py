"""Recovery, timeouts and leases, against a server that fails on cue."""

import gc
import pickle
import socket
import threading
import time

import pytest

import shardflight
from shardflight import DataError, SnapshotLost, Unavailable, UnforeseenList
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import eventually


def numbers(table):
    return sorted(table["n"].to_pylist())


def scan_of(server, *, timeout=30, **options):
    return shardflight.connect(server.uri, timeout=timeout).scan("numbers", **options)


def fail_always(server, error):
    def fault(partition, batch):
        if batch == 1:
            raise error

    server.fault = fault


def test_a_broken_stream_resumes_at_the_next_row(scripted):
    server = scripted()
    server.fail_once(1, 2, Unavailable("broken"))
    assert numbers(scan_of(server).to_reader().read_all()) == server.rows
    assert [resume for partition, resume in server.gets if partition == 1] == [None, "first:20"]
    assert not server.leases


def test_a_stream_may_break_any_number_of_times_while_it_advances(scripted):
    server = scripted(shards=1, batches=12)
    broken = set()

    def fault(_, batch):
        if batch not in broken:
            broken.add(batch)
            raise Unavailable("broken")

    server.fault = fault
    assert numbers(scan_of(server).to_reader().read_all()) == server.rows


@pytest.mark.parametrize("resumable", [True, False])
def test_a_table_reads_a_partition_again_where_a_reader_must_fail(scripted, resumable):
    server = scripted()
    server.snapshot = "first" if resumable else None
    server.fail_once(0, 2, Unavailable("broken"), snapshot="second")
    scan = scan_of(server)
    with scan.partitions() as plan, pytest.raises(SnapshotLost):
        plan[0].to_reader().read_all()

    server.snapshot = "first" if resumable else None
    server.fail_once(0, 2, Unavailable("broken"), snapshot="second")
    assert numbers(scan.to_table()) == server.rows


def test_a_resumed_stream_of_another_snapshot_is_refused(scripted):
    server = scripted(shards=1)

    def fault(_, batch):
        if batch == 1 and len(server.gets) == 1:
            raise Unavailable("broken")
        server.snapshot = f"call-{len(server.gets)}" if batch else server.snapshot

    server.fault = fault
    with pytest.raises(SnapshotLost):
        scan_of(server).to_reader().read_all()


def test_a_table_plans_again_for_a_lost_snapshot_but_not_for_ever(scripted):
    server = scripted()
    server.fail_once(0, 0, SnapshotLost("gone"))
    assert numbers(scan_of(server).to_table()) == server.rows
    assert len(server.requests) == 2

    fail_always(server, SnapshotLost("gone"))
    with pytest.raises(SnapshotLost):
        scan_of(server).to_table()
    assert len(server.requests) == 5
    assert not server.leases


def test_a_table_plans_again_only_while_new_lists_turn_up(scripted):
    server = scripted()
    fail_always(server, UnforeseenList("a list", ["a", "b"]))
    with pytest.raises(UnforeseenList):
        scan_of(server, arrays=["a"]).to_table()
    assert [request["arrays"] for request in server.requests] == [["a"], ["a", "b"]]

    with pytest.raises(UnforeseenList):
        scan_of(server, schema=server.schema).to_table()
    assert len(server.requests) == 3


@pytest.mark.parametrize("error", [DataError("bad value"), shardflight.NotFound("deleted")])
def test_a_final_error_is_not_retried_and_ends_the_lease(scripted, error):
    server = scripted(shards=1)
    fail_always(server, error)
    with pytest.raises(type(error), match=str(error)):
        scan_of(server).to_reader().read_all()
    assert len(server.gets) == 1
    assert not server.leases


def test_a_server_that_keeps_failing_raises(scripted):
    server = scripted(shards=1)
    fail_always(server, Unavailable("out of order"))
    with pytest.raises(Unavailable, match="out of order"):
        scan_of(server).to_table()


def test_a_stream_moves_to_the_next_location(scripted):
    first, second = scripted(), scripted()
    coordinator = scripted(locations=[first.uri, second.uri])
    fail_always(first, Unavailable("draining"))
    assert numbers(scan_of(coordinator).to_reader().read_all()) == coordinator.rows
    assert sorted(second.gets) == [(0, "first:10"), (1, "first:10")]
    assert not coordinator.gets


def test_dead_locations_lead_to_the_given_address_and_are_remembered(scripted):
    server = scripted(shards=1)
    with TcpProxy(server.port) as silent, socket.socket() as refusing:
        silent.stall()
        refusing.bind(("127.0.0.1", 0))
        server.locations = [silent.uri, f"grpc://127.0.0.1:{refusing.getsockname()[1]}"]
        server.locations.append("arrow-flight-reuse-connection://?")
        client = shardflight.connect(server.uri)
        assert numbers(client.scan("numbers").to_table()) == server.rows
        tried = silent.connections
        assert numbers(client.scan("numbers").to_table()) == server.rows
        assert silent.connections == tried > 0


def test_a_silent_server_times_out_but_a_slow_stream_or_reader_does_not(scripted):
    server = scripted(shards=1, batches=8)
    server.fault = lambda *_: time.sleep(0.2)
    assert numbers(scan_of(server, timeout=1).to_table()) == server.rows

    server.fault = lambda *_: None
    reader = scan_of(server, timeout=1).to_reader()
    first = reader.read_next_batch()
    time.sleep(1.3)
    assert first.num_rows + reader.read_all().num_rows == len(server.rows)

    server.fault = lambda _, batch: batch == 1 and server.closing.wait()
    with pytest.raises(shardflight.TimedOut, match="silent"):
        scan_of(server, timeout=0.5).to_table()


def test_a_call_that_never_opens_times_out(scripted):
    server = scripted(shards=1)
    server.do_get = lambda *_: server.closing.wait()
    with pytest.raises(shardflight.TimedOut):
        scan_of(server, timeout=0.5).to_table()


def test_a_stalled_reader_stalls_the_server(scripted):
    server = scripted(shards=1, batches=2000, size=50_000)
    reader = scan_of(server).to_reader()
    reader.read_next_batch()
    time.sleep(0.7)
    sent = server.sent
    time.sleep(0.3)
    assert server.sent - sent < 5
    assert sent < 200


def test_a_lease_is_renewed_until_its_plan_ends(scripted):
    server = scripted(lease_ttl=0.15)
    with scan_of(server).partitions() as plan:
        eventually(lambda: server.renewals.count(plan.lease) >= 3)
    assert not server.leases


def test_a_lease_outlives_its_coordinator(scripted):
    node = scripted()
    coordinator = scripted(locations=[node.uri], lease_ttl=0.15)
    with scan_of(coordinator).partitions() as plan:
        coordinator.close()
        eventually(lambda: plan.lease in node.renewals)
        assert plan[0].to_table().num_rows == 40


@pytest.mark.parametrize("batches_read", [0, 1])
def test_a_dropped_reader_leaves_no_lease_or_thread(scripted, batches_read):
    server = scripted(batches=10_000)
    before = set(threading.enumerate())
    reader = scan_of(server).to_reader()
    for _ in range(batches_read):
        reader.read_next_batch()
    assert server.leases
    del reader
    eventually(lambda: not server.leases)
    eventually(lambda: not any("shardflight" in each.name for each in set(threading.enumerate()) - before))


def test_closing_the_client_fails_its_readers(scripted):
    server = scripted(batches=10_000)
    with shardflight.connect(server.uri) as client:
        reader = client.scan("numbers").to_reader()
        reader.read_next_batch()
    assert not server.leases
    with pytest.raises(shardflight.Cancelled):
        reader.read_all()
    with pytest.raises(shardflight.Cancelled, match="closed"):
        client.scan("numbers").to_table()


def test_a_partition_keeps_its_lease_and_a_pickled_one_leaves_it_to_lapse(scripted):
    server = scripted()
    partition = scan_of(server).partitions()[0]
    gc.collect()
    assert partition.to_table().num_rows == 40
    assert server.leases
    pickled = pickle.dumps(partition)
    del partition
    gc.collect()
    assert pickle.loads(pickled).to_table().num_rows == 40
    assert server.leases


def test_credentials_go_with_every_call_and_into_no_repr(scripted):
    server = scripted()
    client = shardflight.connect(server.uri.replace("//", "//ann:s%40cret@"))
    scan = client.scan("numbers")
    with scan.partitions() as plan:
        copy = pickle.loads(pickle.dumps(plan[0]))
        copy.to_table()
    assert server.authorizations == [["Basic YW5uOnNAY3JldA=="]] * 3
    assert "cret" not in repr([client, scan, plan, copy, vars(copy), copy._connection.settings])


def test_a_tls_client_is_not_sent_to_a_plain_address():
    with shardflight.connect("grpc+tls://127.0.0.1:1") as client:
        route = client._connection.route(["grpc://127.0.0.1:2", "grpc+tls://127.0.0.1:3"])
    assert route == ["grpc+tls://127.0.0.1:3", "grpc+tls://127.0.0.1:1"]


def test_polars_ends_the_lease_when_it_stops_early(scripted):
    import polars as pl

    server = scripted(batches=100_000, size=1000)
    frame = scan_of(server).to_polars().filter(pl.col("n") % 2 == 0).head(3).collect(engine="streaming")
    assert frame.height == 3
    eventually(lambda: not server.leases, timeout=10)


def test_no_engine_takes_a_failed_stream_for_a_whole_one(scripted):
    import duckdb
    import pyarrow as pa

    server = scripted()
    fail_always(server, DataError("bad value"))
    scan = scan_of(server)
    for read in (
        lambda: scan.to_polars().collect(),
        lambda: scan.to_polars().collect(engine="streaming"),
        lambda: duckdb.from_arrow(scan.to_dataset()).sum("n").fetchall(),
        lambda: duckdb.from_arrow(scan).sum("n").fetchall(),
        lambda: pa.table(scan),
        scan.to_pandas,
    ):
        with pytest.raises(Exception, match="bad value"):
            read()
