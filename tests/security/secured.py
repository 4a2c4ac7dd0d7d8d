"""A node with OpenSearch's own security plugin, set up from the very blocks of docs/security.md."""

import base64
import json
import re
import shutil
import ssl
import zlib
from contextlib import closing, contextmanager
from pathlib import Path

import httpx
import trustme
import yaml
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from benchmarks.engines import installed
from benchmarks.plugins import plugin_zip
from flight_server.demo.node import create_nodes, start_nodes
from flight_server.demo.process import scratch_directory
from tests.support.nodes import quick_options
from tests.support.waiting import eventually

# Maven Central has the plugin for few versions. `--secured 3.4.0` takes another of them.
VERSION = "2.19.1"
API = "/_plugins/_security/api"
JWT_KEY = "a key that signs the tokens of these tests, and no others at all"
MANUAL = Path(__file__).parents[2] / "docs" / "security.md"


def documented(title):
    """The YAML block of the manual whose first line is this comment."""
    [block] = re.findall(rf"```yaml\n# {re.escape(title)}\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    return yaml.safe_load(block)


def documented_steps(*replacements):
    """The shell blocks of the manual's setup, with other addresses and paths."""
    text = MANUAL.read_text().partition("## Setting it up")[2].partition("\n## ")[0]
    for old, new in replacements:
        assert old in text, old
        text = text.replace(old, str(new))
    return re.findall(r"```sh norun\n(.*?)```", text, re.DOTALL)


def password_of(user):
    return f"Zq7-é:{zlib.crc32(user.encode())}-Kx92!vw"


class Authority:
    """Issues certificates into a folder."""

    def __init__(self, folder):
        self.folder = folder
        self._ca = trustme.CA()
        self.path = folder / "ca.pem"
        folder.mkdir(parents=True, exist_ok=True)
        self._ca.cert_pem.write_to_path(self.path)

    def issue(self, name):
        """The paths of a certificate for 127.0.0.1 and of its key."""
        leaf = self._ca.issue_cert("127.0.0.1", common_name=name)
        certificate, key = self.folder / f"{name}.pem", self.folder / f"{name}.key"
        leaf.cert_chain_pems[0].write_to_path(certificate)
        key.write_bytes(
            serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None).private_bytes(
                serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
            )
        )
        return certificate, key

    def context(self, name=None):
        context = ssl.create_default_context(cafile=self.path)
        if name is not None:
            context.load_cert_chain(*self.issue(name))
        return context


def dynamic_config(**more):
    """Users are known by a password, a signed token or a certificate."""

    def domain(order, kind, backend="noop", **config):
        authenticator = {"type": kind, "challenge": kind == "basic", "config": config}
        return {
            "http_enabled": True,
            "order": order,
            "http_authenticator": authenticator,
            "authentication_backend": {"type": backend},
        }

    key = base64.b64encode(JWT_KEY.encode()).decode()
    domains = {
        "token": domain(0, "jwt", signing_key=key, roles_key="roles"),
        "certificate": domain(1, "clientcert", username_attribute="cn"),
        "password": domain(2, "basic", "intern"),
    }
    return {"dynamic": {"authc": domains, **more}}


def _security_files():
    kinds = ("actiongroups", "internalusers", "roles", "rolesmapping", "tenants", "nodesdn", "config")
    names = ("action_groups", "internal_users", "roles", "roles_mapping", "tenants", "nodes_dn", "config")
    contents = {"config": {"config": dynamic_config()}}
    for kind in ("whitelist", "allowlist"):
        contents[kind] = {"config": {"enabled": False}}
    return {
        f"opensearch-security/{name}.yml": json.dumps(
            {"_meta": {"type": kind, "config_version": 2}, **contents.get(kind, {})}
        )
        for kind, name in [*zip(kinds, names, strict=True), ("whitelist",) * 2, ("allowlist",) * 2]
    }


@contextmanager
def secured_node(version):
    """`node.call` speaks as the super-administrator, and `node.authority` has issued every certificate."""
    engine, directory = installed(version), scratch_directory("secured")
    authority = Authority(directory / "certificates")
    certificate, key = authority.issue("node")
    settings = {
        "allow_default_init_securityindex": True,
        "authcz.admin_dn": [_subject(authority.issue("root")[0])],
        "ssl.http.enabled": True,
        "password.hashing.bcrypt.rounds": 4,
        "unsupported.restapi.allow_securityconfig_modification": True,
        "system_indices.enabled": True,
        "system_indices.indices": ["vault"],
    }
    for layer in ("http", "transport"):
        files = {"pemcert": "node.pem", "pemkey": "node.key", "pemtrustedcas": "ca.pem"}
        settings |= {f"ssl.{layer}.{name}_filepath": file for name, file in files.items()}
    options = quick_options(
        engine,
        plugins=[plugin_zip("opensearch-security", version)],
        settings={f"plugins.security.{name}": value for name, value in settings.items()}
        | documented("opensearch.yml"),
        config_files={path.name: path.read_text() for path in (certificate, key, authority.path)}
        | _security_files(),
    )
    [node] = create_nodes(engine, directory, [options])
    node.authority, node.url = authority, node.url.replace("http:", "https:")
    root = authority.context()
    root.load_cert_chain(authority.folder / "root.pem", authority.folder / "root.key")
    node.http = httpx.Client(base_url=node.url, verify=root, timeout=300, trust_env=False)
    try:
        with closing(node):
            start_nodes([node])
            eventually(lambda: node.http.get("/_plugins/_security/health").is_success, 120)
            yield node
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def _subject(certificate):
    return x509.load_pem_x509_certificate(certificate.read_bytes()).subject.rfc4514_string()
