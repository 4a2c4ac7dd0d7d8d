"""What a real API server makes of the manifests."""

import copy
import json
import runpy
import shutil

import pytest

from tests.k8s.api_server import running_api_server
from tests.k8s.manifests import K8S, NAMESPACE, NODES, OVERLAY, data_pod, loaded, named, of_kind, rendered

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with running_api_server(tmp_path_factory.mktemp("api")) as api:
        yield api


def pod_of(template, name, labels=None, **more):
    """As a controller makes it. Only a pod's mounts are checked against its volumes."""
    spec = copy.deepcopy(template["spec"]) | more
    spec.setdefault("volumes", []).append({"name": NODES, "persistentVolumeClaim": {"claimName": name}})
    for container in spec["containers"]:
        container.setdefault("image", "spark")
    metadata = {"name": name, "labels": template["metadata"]["labels"] | (labels or {})}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def test_the_manifests_and_their_pods_are_accepted(api, secrets_folder):
    documents = [*rendered(secrets_folder), *rendered(OVERLAY), *rendered(K8S / "spark")]
    documents += [*rendered(K8S / "mirror"), of_kind(K8S / "monitoring", "ConfigMap")]
    templates = [each["spec"]["template"] for each in documents if "template" in each.get("spec", {})]
    templates += [loaded("spark/executor.yaml")]
    assert len(templates) == 5
    documents += [pod_of(template, f"pod-{number}") for number, template in enumerate(templates)]
    assert api.apply(*documents).count("serverside-applied") == len(documents)


@pytest.mark.parametrize(
    ("change", "refusal"),
    [({"readOnly": True}, "readOnly"), ({"securityContext": {"runAsUser": 0}}, "restricted")],
)
def test_a_stray_field_or_a_root_container_would_be_refused(api, change, refusal):
    nodes = copy.deepcopy(of_kind(OVERLAY, "StatefulSet"))
    nodes["metadata"]["name"] = "changed"
    named(nodes["spec"]["template"]["spec"]["containers"], "shardflight").update(change)
    with pytest.raises(AssertionError, match=refusal):
        api.apply(nodes)


def test_the_pod_beside_elasticsearch_and_its_secrets_are_accepted(api, elasticsearch_secrets):
    [nodes] = of_kind(K8S / "elasticsearch", "Elasticsearch")["spec"]["nodeSets"]
    pod = pod_of(nodes["podTemplate"], "search-es-data-0")
    # What the operator adds.
    named(pod["spec"]["volumes"], NODES)["name"] = "elasticsearch-data"
    [copier] = pod["spec"]["initContainers"]
    copier["image"] = "elasticsearch"
    named(pod["spec"]["containers"], "elasticsearch")["securityContext"] = copier["securityContext"]
    others = [each for each in rendered(K8S / "elasticsearch") if each["kind"] != "Elasticsearch"]
    documents = [pod, *others, *rendered(elasticsearch_secrets)]
    assert api.apply(*documents).count("serverside-applied") == len(documents)


def test_the_spark_job_pairs_each_data_pod_with_an_executor_on_its_machine(api, tmp_path):
    def executor(name, machine, application="ours"):
        labels = {"spark-role": "executor", "spark-app-selector": application}
        return pod_of(loaded("spark/executor.yaml"), name, labels, nodeName=machine)

    running = {
        "10.0.1.1": pod_of(data_pod(), "data-0", nodeName="a"),
        "10.0.1.2": pod_of(data_pod(), "data-1", nodeName="a"),
        "10.0.2.1": pod_of(data_pod(), "data-2", nodeName="b"),
        "10.0.3.1": pod_of(data_pod(), "data-3", nodeName="c"),
        "10.0.1.8": executor("executor-1", "a"),
        "10.0.1.9": executor("executor-2", "a"),
        "10.0.2.8": executor("executor-3", "b"),
        "10.0.3.8": executor("executor-4", "c", "another"),
    }
    api.apply(*rendered(K8S / "spark"), *running.values(), executor("pending", "c"))
    for address, pod in running.items():
        api.http.patch(
            f"/api/v1/namespaces/{NAMESPACE}/pods/{pod['metadata']['name']}/status",
            content=json.dumps({"status": {"phase": "Running", "podIP": address}}),
            headers={"Content-Type": "application/merge-patch+json"},
        ).raise_for_status()
    account = of_kind(K8S / "spark", "Job")["spec"]["template"]["spec"]["serviceAccountName"]
    (tmp_path / "token").write_text(api.kubectl("create", "token", account))
    (tmp_path / "namespace").write_text(NAMESPACE)
    shutil.copy(api.authority.path, tmp_path / "ca.crt")

    executor_hosts = runpy.run_path(str(K8S / "spark" / "locality.py"))["executor_hosts"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        hosts = executor_hosts("ours", api.url, tmp_path)
    assert hosts == {"10.0.1.1": "10.0.1.8", "10.0.1.2": "10.0.1.9", "10.0.2.1": "10.0.2.8"}
