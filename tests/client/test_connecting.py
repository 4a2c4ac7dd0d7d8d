"""A cluster's own address, partitions in other processes, and a client in threads."""

import json
import multiprocessing
import os
import stat
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import psutil
import pyarrow as pa
import pytest

import shardflight
from shardflight import Partition
from tests.client import corpus
from tests.support.http_proxy import HttpProxy
from tests.support.waiting import eventually, is_gone

PASSWORD = "p@ss:wörd/1"


@pytest.fixture(scope="module")
def guarded(node3):
    with HttpProxy(node3.url, tls=True, users={"reader": PASSWORD}) as proxy:
        yield proxy


def private_servers(parent=None):
    return [
        each
        for each in psutil.Process(parent).children()
        if not is_gone(each) and "flight_server.private" in each.cmdline()
    ]


def test_a_clusters_address_needs_no_java_and_opens_no_port(guarded, typed, whole, monkeypatch):
    monkeypatch.setenv("PATH", "")
    monkeypatch.delenv("JAVA_HOME", raising=False)
    others = private_servers()
    with shardflight.connect(guarded.url, user="reader", password=PASSWORD, ca=guarded.ca_path) as client:
        assert client.scan(typed).to_table().sort_by("n").equals(whole)
        assert client.sql(f'SELECT count(*) AS n FROM "{typed}"').to_table()["n"][0].as_py() == corpus.ROWS
        [server] = [each for each in private_servers() if each not in others]
        assert PASSWORD not in " ".join(server.cmdline()) + repr(client)
        assert not any("libjvm" in each.path for each in server.memory_maps())
        assert not [each for each in server.net_connections("inet") if each.status == psutil.CONN_LISTEN]
        [folder] = {Path(each.laddr).parent for each in server.net_connections("unix") if each.laddr}
        assert stat.S_IMODE(folder.stat().st_mode) == 0o700
        unread = client.scan(typed).partitions()
        guarded.reset()
    assert guarded.count("^DELETE .*/_search/") > 0, unread
    assert (is_gone(server), folder.exists()) == (True, False)


def test_the_command_takes_a_clusters_address(run, guarded, logs, monkeypatch):
    arguments = ["head", logs, "-w", "bytes = 7", "--json", "--uri", guarded.url, "--user", "reader"]
    monkeypatch.setenv("SHARDFLIGHT_PASSWORD", PASSWORD)
    assert json.loads(run(*arguments, "--ca", guarded.ca_path).out)["_id"] == "7"
    assert "certificate" in run(*arguments, code=5).err.lower()
    monkeypatch.setenv("SHARDFLIGHT_PASSWORD", "wrong-password")
    assert "wrong-password" not in run(*arguments, "--ca", guarded.ca_path, code=4).err


def test_a_file_that_holds_no_certificate_is_refused(guarded, tmp_path):
    (tmp_path / "ca.pem").write_text("not a certificate")
    with pytest.raises(shardflight.InvalidRequest, match=r"ca\.pem"):
        shardflight.connect(guarded.url, ca=tmp_path / "ca.pem")


def test_the_client_loads_no_server_code_and_its_server_ends_when_it_is_killed(node3, tmp_path_factory):
    script = (
        f"import shardflight, sys; client = shardflight.connect({node3.url!r}); "
        "print(sorted({'flight_server', 'jpype', 'polars', 'pyspark'} & set(sys.modules)), flush=True); "
        "input()"
    )
    environment = {**os.environ, "TMPDIR": str(tmp_path_factory.mktemp("k"))}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], env=environment, **pipes) as process:
        assert process.stdout.readline() == b"[]\n"
        [server] = private_servers(process.pid)
        process.kill()
    eventually(lambda: is_gone(server))


def test_pickled_partitions_read_one_snapshot_in_other_processes(client, make_index3):
    index = make_index3({"n": "long"}, {n: {"n": n} for n in range(300)}, shards=3)
    spawned = multiprocessing.get_context("spawn")
    with client.scan(index.name).partitions() as plan, ProcessPoolExecutor(2, spawned) as pool:
        index.delete(range(100))
        index.flush()
        tables = list(pool.map(Partition.to_table, [*plan, *plan]))
    assert [each.num_rows for each in tables] == [each.rows for each in plan] * 2
    assert sorted(pa.concat_tables(tables)["n"].to_pylist()) == sorted([*range(300)] * 2)


def test_threads_share_a_client(client, logs):
    def read(below):
        scan = client.scan(logs, columns=["bytes"], where=f"bytes < {below}")
        return sorted((scan.to_table() if below % 2 else scan.to_reader().read_all())["bytes"].to_pylist())

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(read, range(32))) == [list(range(below)) for below in range(32)]


def test_a_notebook_shows_the_schema_as_text(client, make_index3):
    shown = client.scan(make_index3({"<b>": "long"}).name)._repr_html_()
    assert "<tr><td>&lt;b&gt;</td><td>int64</td></tr>" in shown


def test_grpc_to_the_clusters_own_port_suggests_its_address(node):
    client = shardflight.connect(node.url.replace("http", "grpc"))
    with client, pytest.raises(shardflight.ShardflightError, match=f"own port, write {node.url} "):
        client.list()
