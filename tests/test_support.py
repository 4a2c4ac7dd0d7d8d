"""The launcher and the fault injectors, on which the other tests' verdicts rest."""

import os
import ssl
import subprocess
import sys

import httpx
import psutil
import pytest

from flight_server.demo.engine import CACHE_VARIABLE, cache_directory
from flight_server.demo.process import Child, LaunchError
from tests.support.http_proxy import HttpProxy
from tests.support.nodes import own_nodes
from tests.support.tcp_proxy import TcpProxy
from tests.support.waiting import eventually, is_gone


def test_node_is_the_asked_version_and_listens_on_loopback_only(node):
    [info] = node.call("GET", "/_nodes/http,transport")["nodes"].values()
    assert info["version"] == node.version
    bound = info["http"]["bound_address"] + info["transport"]["bound_address"]
    assert {address.rpartition(":")[0] for address in bound} == {"127.0.0.1"}


def test_index_helper_keeps_literals_and_reports_rejections(make_index):
    index = make_index({"price": "double"}, {"a": '{"price": 1.50}', "b": {"price": 2}, "c": {}}, shards=2)
    index.update({"b": {"price": 3}})
    index.delete(["c"])
    index.refresh()
    assert index.count() == 2
    assert index.node.http.get(f"/{index.name}/_source/a").text == '{"price": 1.50}'
    assert index.call("GET", "/_source/b") == {"price": 3}
    with pytest.raises(AssertionError, match="_parsing_exception"):
        index.add([{"price": "dear"}])


def test_http_proxy_applies_rules_in_their_turn(proxy3):
    refusal = proxy3.forbid("^GET /_nodes", after=1, times=1)
    proxy3.rewrite("^GET /$", lambda body: body.update(name="other"))
    proxy3.drop("_cluster/health")
    with httpx.Client(base_url=proxy3.url, trust_env=False) as http:
        assert [http.get("/_nodes/os").status_code for _ in range(3)] == [200, 403, 200]
        assert http.get("/").json()["name"] == "other"
        with pytest.raises(httpx.RemoteProtocolError):
            http.get("/_cluster/health?local=true")
    assert (refusal.hits, proxy3.count("_nodes")) == (1, 3)
    assert proxy3.requests[-1].params == {"local": "true"}


def test_http_proxy_demands_its_authority_and_a_password(node3):
    with HttpProxy(node3.url, tls=True, users={"reader": "secret"}) as proxy:
        options = {"verify": ssl.create_default_context(cafile=proxy.ca_path), "trust_env": False}
        assert httpx.get(proxy.url, auth=("reader", "secret"), **options).json()["name"] == node3.name
        assert httpx.get(proxy.url, auth=("reader", "wrong"), **options).status_code == 401
        with pytest.raises(httpx.ConnectError, match="CERTIFICATE_VERIFY_FAILED"):
            httpx.get(proxy.url, trust_env=False)


def test_tcp_proxy_cuts_and_stalls_at_the_given_byte(node3):
    with TcpProxy(node3.port) as proxy, httpx.Client(base_url=proxy.url, trust_env=False) as http:
        proxy.cut_after(200)
        with pytest.raises(httpx.RemoteProtocolError):
            http.get("/_nodes")
        assert proxy.bytes_to_clients == 200
        assert proxy.tripped.wait(10)
        proxy.stall_after(200)
        with pytest.raises(httpx.ReadTimeout):
            http.get("/_nodes", timeout=1)
        proxy.resume()
        assert http.get("/").json()["name"] == node3.name


def test_children_and_theirs_die_with_a_killed_parent(tmp_path):
    program = (
        "import pathlib, time; from flight_server.demo.process import Child;"
        "child = Child(['sh', '-c', 'sleep 600 & sleep 600'], log=pathlib.Path('log')); time.sleep(600)"
    )
    parent = subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path)
    try:
        descendants = lambda: psutil.Process(parent.pid).children(recursive=True)  # noqa: E731
        eventually(lambda: [process.name() for process in descendants()].count("sleep") == 2)
        started = descendants()
    finally:
        parent.kill()
        parent.wait()
    eventually(lambda: all(map(is_gone, started)))


def test_a_failed_start_shows_the_log(tmp_path):
    child = Child(["sh", "-c", "echo no such setting; exit 3"], log=tmp_path / "log")
    with pytest.raises(LaunchError, match=r"It exited with status 3. Its log ends:\nno such setting"):
        child.wait_until(lambda: False, what="It", timeout=30)


@pytest.mark.parametrize("flaw", ["writable", "link"])
def test_a_cache_that_others_could_fill_is_refused(tmp_path, monkeypatch, flaw):
    cache = tmp_path / "cache"
    if flaw == "link":
        cache.symlink_to(tmp_path)
    else:
        cache.mkdir()
        cache.chmod(0o777)
    monkeypatch.setitem(os.environ, CACHE_VARIABLE, str(cache))
    with pytest.raises(LaunchError, match=CACHE_VARIABLE):
        cache_directory()


@pytest.mark.full
def test_nodes_form_a_cluster_and_keep_their_data_when_killed():
    with own_nodes(each=[{"attributes": {"zone": zone}} for zone in "abc"]) as nodes:
        infos = nodes[0].call("GET", "/_nodes")["nodes"].values()
        assert sorted(info["attributes"]["zone"] for info in infos) == ["a", "b", "c"]
        placed = {"number_of_replicas": 0, "routing.allocation.require.zone": "c"}
        nodes[0].call("PUT", "/kept", {"settings": placed})
        nodes[0].call("PUT", "/kept/_doc/1", {"n": 1})
        nodes[2].kill()
        nodes[2].start()
        assert eventually(lambda: nodes[2].http.get("/kept/_source/1").json() == {"n": 1}, timeout=60)
        processes = [psutil.Process(node.pid) for node in nodes]
    assert all(map(is_gone, processes))
    assert not nodes[0].home.exists()
