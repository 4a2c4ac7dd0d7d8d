"""The pods' own commands, variables, hooks and probes, against a node with the real security plugin."""

import json
import os
import re
import shutil
import signal
import sys
from pathlib import Path
from types import SimpleNamespace

import httpx
import psutil
import pytest

import shardflight
from flight_server.demo.process import LOOPBACK, Child, free_port, scratch_directory
from tests.k8s.manifests import K8S, NAMESPACE, NODES, ROOT, coordinator_pod, data_pod, of_kind
from tests.k8s.pods import Pod, running_pods, shell
from tests.support.programs import conda_prefix
from tests.support.waiting import eventually, is_gone

pytestmark = pytest.mark.full

ROWS = 300


@pytest.fixture(scope="module")
def started(secrets_folder):
    folder = scratch_directory("pods")
    data = Pod(data_pod(), f"{NODES}-0", folder, secrets_folder)
    coordinator = Pod(coordinator_pod(), "shardflight-0", folder, secrets_folder)
    try:
        with running_pods(data, coordinator, folder, secrets_folder) as node:
            node.call("PUT", "/numbers", {"settings": {"number_of_shards": 2, "number_of_replicas": 0}})
            lines = "".join(f'{{"index":{{}}}}\n{{"n":{n}}}\n' for n in range(ROWS))
            assert not node.call("POST", "/numbers/_bulk", lines, refresh="true")["errors"]
            yield SimpleNamespace(node=node, data=data, coordinator=coordinator)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def pods(started):
    """What a test has ended is started again."""
    for pod in (started.data, started.coordinator):
        if not pod.server.running:
            pod.server = pod.start("shardflight")
        pod.wait_ready()
    yield started
    print(started.data.log.read_text()[-5000:], started.coordinator.log.read_text()[-5000:])


@pytest.fixture
def admin(pods, secrets_folder):
    password = (secrets_folder / "admin-password").read_text()
    ca = secrets_folder / "ca.crt"
    with shardflight.connect(pods.coordinator.uri, user="admin", password=password, ca=ca) as client:
        eventually(lambda: is_read_from_disk(client), 60)
        yield client


def is_read_from_disk(client):
    return [node.local for node in client.doctor().nodes] == [True]


def numbers(*readable):
    return sorted(n for each in readable for n in each.to_table()["n"].to_pylist())


def test_a_read_through_the_coordinator_comes_from_the_sidecars_disk(pods, admin):
    probes = [pods.coordinator.probe(f"{kind}Probe") for kind in ("startup", "readiness", "liveness")]
    assert probes == [200] * 3
    [node] = pods.node.call("GET", "/_nodes")["nodes"].values()
    assert node["attributes"]["zone"] == "north"
    with admin.scan("numbers", read="local", prefer={"attributes": {"zone": "north"}}).partitions() as plan:
        assert [partition.hosts for partition in plan] == [[node["ip"]]] * 2
        assert numbers(*plan) == [*range(ROWS)]


@pytest.mark.parametrize("user", [None, "admin"])
def test_neither_a_stranger_nor_the_plugins_demo_user_gets_in(pods, secrets_folder, user):
    for pod in (pods.data, pods.coordinator):
        with (
            pytest.raises(shardflight.Unauthenticated),
            shardflight.connect(pod.uri, user=user, password=user, ca=secrets_folder / "ca.crt") as client,
        ):
            client.leases()


def test_the_manuals_first_read(pods, admin, secrets_folder):
    blocks = re.findall(r"```sh norun\n(.*?)```", (ROOT / "docs" / "kubernetes.md").read_text(), re.DOTALL)
    [block] = [each for each in blocks if "shardflight load" in each]
    env = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{ROOT}{os.pathsep}{ROOT / 'client'}",
    }
    printed = shell(pods.coordinator.mapped(block, "shardflight"), cwd=secrets_folder.parent, env=env)
    assert "Oslo" in printed


def test_prometheus_finds_all_that_the_alerts_and_the_dashboard_name(pods, admin, tmp_path):
    assert numbers(admin.scan("numbers")) == [*range(ROWS)]
    groups = of_kind(K8S / "monitoring", "PrometheusRule")["spec"]["groups"]
    dashboard = json.loads(of_kind(K8S / "monitoring", "ConfigMap")["data"]["shardflight.json"])
    graphs = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
    alerts = {rule["alert"]: rule["expr"] for group in groups for rule in group["rules"]}
    [endpoint] = of_kind(K8S / "monitoring", "PodMonitor")["spec"]["podMetricsEndpoints"]
    assert pods.data.status(endpoint["path"], endpoint["port"]) == 200
    assert pods.coordinator.status(endpoint["path"], endpoint["port"]) == 200

    sidecar, dead = f"{LOOPBACK}:{pods.data.ports[9815]}", f"{LOOPBACK}:{free_port()}"
    exposed = httpx.get(f"http://{sidecar}{endpoint['path']}", trust_env=False).text
    families = set(re.findall(r"^# TYPE (\w+)", exposed, re.MULTILINE))
    used = set(re.findall(r"\b(?:shardflight|process)_\w+", " ".join([*graphs, *alerts.values()])))
    assert len(used) > 10
    assert {name.removesuffix("_bucket") for name in used} <= families

    [relabeling] = endpoint["relabelings"]
    targets = [{"targets": [sidecar, dead], "labels": {"namespace": NAMESPACE}}]
    job = {"job_name": relabeling["replacement"], "metrics_path": endpoint["path"], "static_configs": targets}
    often = {"scrape_interval": "2s", "evaluation_interval": "1s"}
    (tmp_path / "rules.yml").write_text(json.dumps({"groups": groups}))
    config = {"global": often, "rule_files": ["rules.yml"], "scrape_configs": [job]}
    (tmp_path / "prometheus.yml").write_text(json.dumps(config))
    address = f"{LOOPBACK}:{free_port()}"
    command = [conda_prefix("prometheus=2.34.0") / "bin" / "prometheus", f"--web.listen-address={address}"]
    prometheus = Child(command, log=tmp_path / "log", cwd=tmp_path, env={})

    def query(text):
        text = text.replace("$namespace", NAMESPACE).replace("$__rate_interval", "1m")
        reply = httpx.get(f"http://{address}/api/v1/query", params={"query": text}, trust_env=False)
        return [each["metric"] for each in reply.raise_for_status().json()["data"]["result"]]

    def has_scraped():
        try:
            return bool(query("shardflight_streams") and query(f'ALERTS{{instance="{dead}"}}'))
        except httpx.HTTPError:
            return False

    try:
        prometheus.wait_until(has_scraped, what="Prometheus", timeout=120)
        assert [each["alertname"] for each in query(f'ALERTS{{instance="{dead}"}}')] == [
            "ShardflightServerDown"
        ]
        assert sum(bool(query(text)) for text in graphs) >= 5
        # Its two sides must pair up, or it could never fire.
        assert query(alerts["ShardflightHeapFull"].replace("0.85", "0"))
    finally:
        prometheus.kill()


def test_the_container_outlives_a_killed_server_and_reads_go_on(pods, admin):
    [server] = psutil.Process(pods.data.server.pid).children()
    server.kill()
    eventually(lambda: is_gone(server))
    assert numbers(admin.scan("numbers")) == [*range(ROWS)]
    pods.data.wait_ready()
    eventually(lambda: is_read_from_disk(admin), 60)
    assert numbers(admin.scan("numbers", read="local")) == [*range(ROWS)]
    assert "ended with status -9" in pods.data.log.read_text()


@pytest.mark.parametrize("read", ["rest", "local"])
def test_a_lease_holds_both_hooks_of_a_data_pod(pods, admin, read):
    with admin.scan("numbers", read=read).partitions() as plan:
        hooks = [pods.data.pre_stop(name) for name in ("shardflight", "opensearch")]
        # By the time that a later hook has asked and given up, these have asked too.
        command = pods.data.container("shardflight")["lifecycle"]["preStop"]["exec"]["command"]
        assert pods.data.run("shardflight", [*command[:-1], "1"]).wait(120) == 1
        assert [hook.running for hook in hooks] == [True, True]
        assert numbers(*plan) == [*range(ROWS)]
    assert [hook.wait(100) for hook in hooks] == [0, 0]


def test_sigterm_drains_both_pods_and_the_node_outlives_the_lease(pods, admin):
    data, coordinator = pods.data, pods.coordinator
    with admin.scan("numbers", read="local").partitions() as plan:
        node_hook = data.pre_stop("opensearch")
        assert coordinator.pre_stop("shardflight").wait(60) == 0
        for pod in (data, coordinator):
            pod.server.signal(signal.SIGTERM)
        eventually(lambda: data.status("/readyz") == coordinator.probe("readinessProbe") == 503)
        assert coordinator.probe("livenessProbe") == 200
        assert numbers(*plan) == [*range(ROWS)]
        assert node_hook.running
    assert [each.wait(120) for each in (data.server, coordinator.server, node_hook)] == [0, 0, 0]
    assert data.pre_stop("opensearch").wait(60) == 0
