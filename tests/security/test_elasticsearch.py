"""Callers under Elasticsearch's own security, on a node with the trial licence that it generates itself."""

import base64
import hashlib
import shutil
import subprocess
import zipfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import yaml

import shardflight
from benchmarks.engines import installed
from flight_server.connectors.cluster.api.connection import Connection, Transport
from flight_server.connectors.cluster.api.product import identify
from flight_server.demo.node import create_nodes, start_nodes
from flight_server.demo.process import scratch_directory
from flight_server.demo.server import Server, running_server
from shardflight.errors import PermissionDenied, ShardflightError, Unauthenticated
from tests.k8s.manifests import K8S
from tests.security.secured import Authority
from tests.support.indexes import Indexes
from tests.support.matrix import ELASTICSEARCH, ES7
from tests.support.nodes import quick_options
from tests.support.waiting import eventually

pytestmark = pytest.mark.only_on(*ELASTICSEARCH)

PASSWORD = "the password of these tests"
PEOPLE = {f"{n:02}": {"n": n, "team": "blue" if n % 3 else "red", "pay": 100 * n} for n in range(30)}
GRANTS = {
    "plain": {},
    "all_fields": {"field_security": {"grant": ["*"]}},
    "blue": {"query": {"term": {"team": "blue"}}},
    "no_pay": {"field_security": {"grant": ["*"], "except": ["pay"]}},
    "numbers": {"field_security": {"grant": ["n"]}},
}
UNRESTRICTED = ("plain", "all_fields")


def role(grant):
    indices = [{"names": ["staff*"], "privileges": ["read"], **grant}]
    return {"cluster": ["manage_own_api_key"], "indices": indices}


def analysis_plugin(engine, folder):
    tools, source = engine.java_home / "bin", Path(__file__).with_name("SecurityAnalysis.java")
    classes, plugin = folder / "classes", folder / "security-analysis.zip"
    options = ["-J-XX:TieredStopAtLevel=1", "-proc:none", "--release=17", "-cp", engine.home / "lib" / "*"]
    subprocess.run([tools / "javac", *options, "-d", classes, source], check=True)
    facts = {"name": plugin.stem, "description": plugin.stem, "classname": source.stem, "version": "1"}
    facts |= {"elasticsearch.version": engine.version, "java.version": "17"}
    with zipfile.ZipFile(plugin, "w") as archive:
        archive.write(shutil.make_archive(classes, "zip", classes), "classes.jar")
        archive.writestr("plugin-descriptor.properties", "".join(f"{k}={v}\n" for k, v in facts.items()))
    return plugin


class Secured:
    def __init__(self, stack, version):
        engine, folder = installed(version), scratch_directory("secured")
        stack.callback(shutil.rmtree, folder, ignore_errors=True)
        salt = base64.b64encode(bytes(32)).decode()
        key = base64.b64encode(hashlib.pbkdf2_hmac("sha512", PASSWORD.encode(), bytes(32), 1000, 32)).decode()
        roles = yaml.safe_load((K8S / "elasticsearch" / "roles.yml").read_text())
        if version == ES7:
            roles["shardflight_server"]["cluster"].remove("read_security")
        files = {
            "users": "".join(f"{it}:{{PBKDF2}}1000${salt}${key}\n" for it in ("root", "shardflight")),
            "users_roles": "superuser:root\nshardflight_server:shardflight\n",
            "roles.yml": yaml.safe_dump(roles),
        }
        settings = {"xpack.security.enabled": True, "xpack.security.authc.api_key.enabled": True}
        plugins = [analysis_plugin(engine, folder)]
        options = quick_options(engine, settings=settings, config_files=files, plugins=plugins)
        [self.node] = create_nodes(engine, folder, [options])
        self.node.http.auth = ("root", PASSWORD)
        start_nodes([stack.enter_context(closing(self.node))])
        self.authority = Authority(folder / "certificates")
        self.server = stack.enter_context(
            running_server(
                Server(
                    self.node.url,
                    beside=self.node,
                    flags=[
                        "--auth",
                        "--auth-ttl=1",
                        "--cluster-user=shardflight",
                        "--peer-ca",
                        self.authority.path,
                    ],
                    env={"SHARDFLIGHT_CLUSTER_PASSWORD": PASSWORD},
                    tls=self.authority.issue("server"),
                )
            )
        )
        eventually(lambda: self.node.http.get("/_license").is_success, 60)
        for name in ("staff", "vault"):
            fields = {"n": "long", "team": "keyword", "pay": "long"}
            Indexes(self.node)(fields, PEOPLE, name=name, shards=2).refresh()
        for name, grant in GRANTS.items():
            self.add_user(name, grant)

    def add_user(self, name, grant):
        self.node.call("PUT", f"/_security/role/{name}", role(grant))
        self.node.call("PUT", f"/_security/user/{name}", {"password": PASSWORD, "roles": [name]})

    def api_key(self, owner, grant):
        body = {"name": owner, "role_descriptors": {} if grant is None else {"own": role(grant)}}
        made = self.node.http.post("/_security/api_key", json=body, auth=(owner, PASSWORD)).raise_for_status()
        return made.json()["encoded"]

    def client(self, user=None, **more):
        credentials = {"user": user, "password": PASSWORD} if user else {}
        return shardflight.connect(self.server.uri, ca=self.authority.path, **credentials | more)

    def check(self, client, header, path):
        """The client reads by this path just what a search with that header shows."""
        reply = self.node.http.get(
            "/staff/_search?size=99", headers={"authorization": header}, auth=lambda it: it
        )
        shown = {hit["_id"]: hit["_source"] for hit in reply.raise_for_status().json()["hits"]["hits"]}
        scan = client.scan("sta*", columns=["_id", "*"])
        assert {row.pop("_id"): row for row in scan.to_table().to_pylist()} == shown
        assert {each["path"] for each in scan.explain()["partitions"]} == {path}
        assert client.sql("SELECT count(*) FROM staff").to_table()[0][0].as_py() == len(shown)
        if path == "rest":
            with pytest.raises(ShardflightError, match="from disk"):
                client.scan("staff", read="local").to_table()
        if not any("pay" in each for each in shown.values()):
            with pytest.raises(shardflight.InvalidRequest, match="pay"):
                client.scan("staff", columns=["n"], where="pay > 100").to_table()
            assert not len(client.scan("staff", query={"range": {"pay": {"gt": 100}}}).to_table())


def basic(user):
    return f"Basic {base64.b64encode(f'{user}:{PASSWORD}'.encode()).decode()}"


@pytest.fixture(scope="module")
def secured(engine_version):
    with ExitStack() as stack:
        yield Secured(stack, engine_version)


@pytest.mark.parametrize("user", GRANTS)
def test_a_user_is_served_from_disk_only_without_restrictions(secured, user):
    with secured.client(user) as client:
        secured.check(client, basic(user), "local" if user in UNRESTRICTED else "rest")


@pytest.mark.parametrize(
    ("owner", "own"),
    [("plain", None), ("blue", None), ("plain", "all_fields"), ("plain", "no_pay"), ("blue", "plain")],
)
def test_an_api_key_is_bound_by_its_own_roles_and_its_owners(secured, engine_version, owner, own):
    key = secured.api_key(owner, GRANTS.get(own))
    # Version 7 does not show what bounds a key that has roles of its own.
    is_free = owner == "plain" and (own is None or (own in UNRESTRICTED and engine_version != ES7))
    with secured.client(api_key=key) as client:
        secured.check(client, f"ApiKey {key}", "local" if is_free else "rest")


def test_what_the_cluster_refuses_is_refused(secured):
    narrow = secured.api_key("root", {})
    for credentials in ({"user": "plain"}, {"api_key": narrow}):
        with secured.client(**credentials) as client:
            with pytest.raises(PermissionDenied):
                client.scan("vault").to_table()
            assert set(client.scan("*", columns=["_index"]).to_table()["_index"].to_pylist()) == {"staff"}
            with pytest.raises(PermissionDenied):
                client.define("materialized_view", "staff_count", sql="SELECT count(*) FROM staff")
    with pytest.raises(Unauthenticated), secured.client("plain", password="wrong") as client:
        client.scan("staff").to_table()


def test_a_new_restriction_takes_a_user_off_the_disk(secured):
    secured.add_user("changing", {})
    with secured.client("changing") as client:
        secured.check(client, basic("changing"), "local")
        secured.add_user("changing", GRANTS["blue"])
        eventually(lambda: len(client.scan("staff").to_table()) == 20)
        secured.check(client, basic("changing"), "rest")


def test_a_superuser_defines_and_the_servers_role_suffices(secured):
    with secured.client("root") as client:
        client.define("skipping_index", "pays", index="vault", columns={"pay": "min_max"})
        assert client.doctor().warnings == []
        client.drop("pays")


def test_the_engine_is_known_to_an_account_that_may_only_read(secured, engine_version):
    engine = identify(Connection(Transport([secured.node.url]), basic("plain")))
    assert (engine.elasticsearch, engine.major >= 8) == (True, engine_version != ES7)
