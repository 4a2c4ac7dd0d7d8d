"""A real kube-apiserver with etcd, on loopback. There is no kubelet, so no pod runs."""

import secrets
import subprocess
from contextlib import ExitStack, contextmanager

import httpx
import yaml

from flight_server.demo.process import LOOPBACK, Child, free_port
from tests.k8s.manifests import NAMESPACE, kubectl
from tests.security.secured import Authority
from tests.support.programs import conda_prefix


class ApiServer:
    def __init__(self, folder):
        self.folder = folder
        self.authority = Authority(folder)
        self.port = free_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.token = secrets.token_hex(16)
        headers = {"Authorization": f"Bearer {self.token}"}
        self.http = httpx.Client(
            base_url=self.url, verify=self.authority.context(), headers=headers, trust_env=False, timeout=60
        )

    def kubectl(self, *arguments, documents=()):
        """Its output. A warning, as of pod security for a template, fails it too."""
        flags = [f"--server={self.url}", f"--token={self.token}", f"--namespace={NAMESPACE}"]
        flags += [f"--certificate-authority={self.authority.path}", "--warnings-as-errors"]
        done = subprocess.run(
            [kubectl(), *flags, *arguments],
            input=yaml.safe_dump_all(documents),
            env={"HOME": str(self.folder)},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def apply(self, *documents):
        return self.kubectl("apply", "--server-side", "--validate=strict", "-f", "-", documents=documents)

    def is_ready(self):
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False


@contextmanager
def running_api_server(folder):
    """With a namespace that admits only `restricted` pods."""
    api = ApiServer(folder)
    certificate, key = api.authority.issue("api")
    (folder / "tokens.csv").write_text(f"{api.token},operator,1,system:masters\n")
    store, peers = (f"http://{LOOPBACK}:{free_port()}" for _ in range(2))
    etcd = [conda_prefix("etcd=3.4.16") / "bin" / "etcd", f"--data-dir={folder / 'etcd'}"]
    etcd += [f"--listen-client-urls={store}", f"--advertise-client-urls={store}"]
    etcd += [f"--listen-peer-urls={peers}", f"--initial-advertise-peer-urls={peers}"]
    etcd += [f"--initial-cluster=default={peers}"]
    server = [
        conda_prefix("kubernetes-server=1.34.3") / "bin" / "kube-apiserver",
        f"--etcd-servers={store}",
        f"--bind-address={LOOPBACK}",
        f"--advertise-address={LOOPBACK}",
        f"--secure-port={api.port}",
        "--endpoint-reconciler-type=none",
        "--service-cluster-ip-range=10.96.0.0/24",
        f"--tls-cert-file={certificate}",
        f"--tls-private-key-file={key}",
        f"--token-auth-file={folder / 'tokens.csv'}",
        "--authorization-mode=RBAC",
        f"--service-account-issuer={api.url}",
        f"--service-account-key-file={certificate}",
        f"--service-account-signing-key-file={key}",
    ]
    with ExitStack() as stack:
        stack.callback(api.http.close)
        stack.callback(Child(etcd, log=folder / "etcd.log", env={}).kill)
        child = Child(server, log=folder / "api.log", env={})
        stack.callback(child.kill)
        child.wait_until(api.is_ready, what="kube-apiserver", timeout=180)
        levels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        api.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE, "labels": levels}},
            {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}},
        )
        yield api
