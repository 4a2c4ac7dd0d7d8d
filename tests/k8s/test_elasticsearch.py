"""The manifests for Elasticsearch agree with those for OpenSearch, and with their own secrets."""

import json
import subprocess
from urllib.parse import urlsplit

import pytest

from tests.k8s.manifests import K8S, NAMESPACE, NODES, data_pod, named, of_kind, rendered
from tests.k8s.pods import environment

pytestmark = pytest.mark.full

FOLDER = K8S / "elasticsearch"


def cluster():
    return of_kind(FOLDER, "Elasticsearch")["spec"]


def pod():
    return cluster()["nodeSets"][0]["podTemplate"]["spec"]


def test_the_sidecar_differs_from_opensearchs_only_in_names():
    text = json.dumps(data_pod()["spec"])
    names = {
        f"{NODES}-headless": "search-es-data",
        f"{NODES}.": "search-es-http.",
        NODES: "elasticsearch-data",
    }
    for old, new in (names | {"opensearch": "elasticsearch"}).items():
        text = text.replace(old, new)
    theirs, ours = json.loads(text), pod()
    assert named(ours["containers"], "shardflight") == named(theirs["containers"], "shardflight")
    assert ours["volumes"] == theirs["volumes"]
    del theirs["initContainers"][0]["image"]
    assert ours["initContainers"] == theirs["initContainers"]
    own_hook, their_hook = (
        named(each["containers"], "elasticsearch")["lifecycle"]["preStop"]["exec"]["command"][-1]
        for each in (ours, theirs)
    )
    assert own_hook.startswith(their_hook)


def test_every_secret_is_made_and_every_address_is_certified(elasticsearch_secrets):
    documents = [*rendered(FOLDER), *rendered(elasticsearch_secrets)]
    made = {each["metadata"]["name"] for each in documents if each["kind"] == "Secret"}
    users = [
        *cluster()["auth"]["roles"],
        *cluster()["auth"]["fileRealm"],
        cluster()["http"]["tls"]["certificate"],
    ]
    users += [each["secret"] for each in pod()["volumes"] if "secret" in each]
    assert made == {each["secretName"] for each in users}

    sidecar = environment(named(pod()["containers"], "shardflight"), "search-es-data-2")
    attribute = cluster()["nodeSets"][0]["config"]["node.attr.flight"]
    beside = attribute.replace("${POD_NAME}", "search-es-data-2").replace("${NAMESPACE}", NAMESPACE)
    assert beside == sidecar["SHARDFLIGHT_ADVERTISE"]
    [coordinator] = of_kind(FOLDER, "Deployment")["spec"]["template"]["spec"]["containers"]
    urls = f"{sidecar['SHARDFLIGHT_CLUSTER']},{environment(coordinator, 'pod')['SHARDFLIGHT_CLUSTER']}"
    for holder, address in [("shardflight", beside), *(("elasticsearch", it) for it in urls.split(","))]:
        verify = ["openssl", "verify", "-CAfile", "ca.crt", "-verify_hostname", urlsplit(address).hostname]
        subprocess.run([*verify, f"{holder}.crt"], cwd=elasticsearch_secrets, check=True)
