import subprocess

import pytest

from tests.k8s.manifests import K8S, NAMESPACE


@pytest.fixture(scope="session")
def secrets_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operator") / "secrets"
    subprocess.run([K8S / "make-secrets.sh", NAMESPACE, folder], check=True)
    return folder


@pytest.fixture(scope="session")
def elasticsearch_secrets(tmp_path_factory):
    folder = tmp_path_factory.mktemp("operator") / "secrets"
    subprocess.run([K8S / "make-secrets.sh", NAMESPACE, folder, "elasticsearch"], check=True)
    return folder
