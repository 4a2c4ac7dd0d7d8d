"""The manifests, as kubectl renders them."""

import subprocess
from functools import cache
from pathlib import Path

import yaml

from tests.support.programs import conda_prefix

ROOT = Path(__file__).parents[2]
K8S = ROOT / "k8s"
OVERLAY = Path(__file__).parent / "overlay"
NAMESPACE = "search"
NODES = "opensearch-cluster-master"


def kubectl():
    return conda_prefix("kubernetes-client=1.34.3") / "bin" / "kubectl"


@cache
def rendered(folder):
    return list(yaml.safe_load_all(subprocess.check_output([kubectl(), "kustomize", folder])))


def named(items, name):
    [found] = [each for each in items if each.get("metadata", each)["name"] == name]
    return found


def of_kind(folder, kind):
    [found] = [each for each in rendered(folder) if each["kind"] == kind]
    return found


def data_pod():
    return of_kind(OVERLAY, "StatefulSet")["spec"]["template"]


def coordinator_pod():
    return of_kind(OVERLAY, "Deployment")["spec"]["template"]


def loaded(name):
    return yaml.safe_load((K8S / name).read_text())
