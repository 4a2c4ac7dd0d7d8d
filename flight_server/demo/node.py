"""Real OpenSearch and Elasticsearch nodes on free loopback ports."""

import json
import os
import shutil
import zipfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import httpx

from flight_server.demo.engine import Distribution
from flight_server.demo.process import (
    LOOPBACK,
    Child,
    Service,
    free_port,
    scratch_directory,
    unprivileged_user,
)

_WRITABLE_FOLDERS = ("config", "data", "logs", "snapshots", "tmp")
# Synthetic source and the security of documents need a licence, and a trial is the vendor's own for tests.
_ELASTICSEARCH_SETTINGS = {"xpack.security.enabled": False, "xpack.license.self_generated.type": "trial"}


@dataclass(frozen=True)
class NodeOptions:
    settings: Mapping[str, Any] = field(default_factory=dict)
    """Flat keys of opensearch.yml or elasticsearch.yml, which override the launcher's."""
    attributes: Mapping[str, str] = field(default_factory=dict)
    plugins: Sequence[Path] = ()
    """Plugin zip files."""
    config_files: Mapping[str, str] = field(default_factory=dict)
    """Text files for the config folder, by relative path."""
    without_modules: Collection[str] = ()
    jvm_options: Sequence[str] | None = None
    """The JVM's options in full. By default the distribution's own start script chooses them."""
    detached: bool = False
    """Let the node outlive this process."""


class LocalNode(Service):
    """One node. `home` is laid out like an unpacked distribution, with its own config, data and plugins."""

    def __init__(self, engine: Distribution, home: Path, name: str, port: int, options: NodeOptions) -> None:
        self.engine = engine
        self.version = engine.version
        self.java_home = engine.java_home
        self.home = home
        self.data_path = home / "data"
        self.repository_path = home / "snapshots"
        self.log_path = home / "console.log"
        self.name = name
        self.port = port
        self.url = f"http://{LOOPBACK}:{port}"
        self.http = httpx.Client(base_url=self.url, timeout=300, trust_env=False)
        self._options = options

    def call(self, method: str, path: str, body: Any = None, **params: Any) -> Any:
        """Send `body` as JSON, or as it is if it is text or bytes. Returns the JSON reply, or raises."""
        content = body if body is None or isinstance(body, str | bytes) else json.dumps(body)
        reply = self.http.request(
            method, path, content=content, params=params or None, headers={"Content-Type": "application/json"}
        )
        if reply.is_error:
            message = f"{method} {path} answered {reply.status_code}: {reply.text[:2000]}"
            raise httpx.HTTPStatusError(message, request=reply.request, response=reply)
        return reply.json()

    def launch(self) -> None:
        prefix = "ES" if self.engine.elasticsearch else "OPENSEARCH"
        env = {
            "PATH": os.environ.get("PATH", os.defpath),
            "LANG": "C.UTF-8",
            f"{prefix}_JAVA_HOME": str(self.java_home),
            f"{prefix}_TMPDIR": str(self.home / "tmp"),
        }
        self._child = Child(
            self._command(),
            log=self.log_path,
            env=env,
            cwd=self.home,
            user=unprivileged_user(),
            detached=self._options.detached,
        )

    def wait_ready(self, nodes: int = 1) -> None:
        """Wait until this node is in a cluster of at least `nodes` whose state is recovered."""
        what = f"{self.engine.product} {self.version}"
        self.child.wait_until(lambda: self.is_ready(nodes), what=what, timeout=240)

    def is_ready(self, nodes: int = 1) -> bool:
        timeout = "master_timeout" if self.engine.elasticsearch else "cluster_manager_timeout"
        try:
            state = self.call("GET", "/_cluster/state/nodes,blocks", **{timeout: "1s"})
        except httpx.HTTPError:
            return False
        return len(state["nodes"]) >= nodes and "global" not in state["blocks"]

    def close(self) -> None:
        self.kill()
        self.http.close()

    def _command(self) -> list[str | Path]:
        # From version 8, Elasticsearch starts only as the child of its own launcher.
        if self._options.jvm_options is None or self.engine.elasticsearch:
            return [self.home / "bin" / self.engine.product.lower()]
        return [
            self.java_home / "bin" / "java",
            *self._options.jvm_options,
            f"-Djava.io.tmpdir={self.home / 'tmp'}",
            f"-Dopensearch.path.home={self.home}",
            f"-Dopensearch.path.conf={self.home / 'config'}",
            "-Dopensearch.distribution.type=tar",
            "-Dopensearch.bundled_jdk=false",
            "-cp",
            self.home / "lib" / "*",
            "org.opensearch.bootstrap.OpenSearch",
        ]


def create_nodes(engine: Distribution, directory: Path, options: Sequence[NodeOptions]) -> list[LocalNode]:
    """Lay out one cluster, not yet started, with a node for each of `options`. Data found there is kept."""
    names = [f"node-{number}" for number in range(len(options))]
    transport_ports = [free_port() for _ in names]
    discovery: dict[str, Any] = {"discovery.type": "single-node"}
    if len(names) > 1:
        manager = "master" if engine.elasticsearch else "cluster_manager"
        discovery = {
            "discovery.seed_hosts": [f"{LOOPBACK}:{port}" for port in transport_ports],
            f"cluster.initial_{manager}_nodes": names,
        }
    nodes = []
    for name, transport_port, chosen in zip(names, transport_ports, options, strict=True):
        node = LocalNode(engine, directory.absolute() / name, name, free_port(), chosen)
        settings = {
            "cluster.name": "shardflight",
            "node.name": name,
            "network.host": LOOPBACK,
            "path.repo": str(node.repository_path),
            "http.port": node.port,
            "transport.port": transport_port,
            "cluster.routing.allocation.disk.threshold_enabled": False,
            **(_ELASTICSEARCH_SETTINGS if engine.elasticsearch else {}),
            **discovery,
            **{f"node.attr.{key}": value for key, value in chosen.attributes.items()},
            **chosen.settings,
        }
        _lay_out(node.home, engine, chosen, settings)
        nodes.append(node)
    return nodes


def start_nodes(nodes: Sequence[LocalNode]) -> None:
    for node in nodes:
        node.launch()
    for node in nodes:
        node.wait_ready(len(nodes))


@contextmanager
def running_nodes(
    engine: Distribution, options: Sequence[NodeOptions] = (NodeOptions(),), directory: Path | None = None
) -> Iterator[list[LocalNode]]:
    """Yields a started cluster. Its files are removed afterwards, unless the caller chose `directory`."""
    with ExitStack() as stack:
        if directory is None:
            directory = scratch_directory("nodes")
            stack.callback(shutil.rmtree, directory, ignore_errors=True)
        nodes = create_nodes(engine, directory, options)
        for node in nodes:
            stack.callback(node.close)
        start_nodes(nodes)
        yield nodes


def _lay_out(home: Path, engine: Distribution, options: NodeOptions, settings: Mapping[str, Any]) -> None:
    for folder in home.glob("*/"):
        if folder.name != "data":
            shutil.rmtree(folder)
    # Symbolic links would be cheaper, but the node's security policy denies what lies behind them.
    shutil.copytree(
        engine.home,
        home,
        ignore=shutil.ignore_patterns("config", "logs", *options.without_modules),
        copy_function=_link_or_copy,
        dirs_exist_ok=True,
    )
    shutil.copytree(engine.home / "config", home / "config")
    for name in ("plugins", "extensions", *_WRITABLE_FOLDERS):
        (home / name).mkdir(exist_ok=True)
    for plugin in options.plugins:
        with zipfile.ZipFile(plugin) as archive:
            archive.extractall(home / "plugins" / plugin.stem)
    # JSON is YAML.
    files = {f"{engine.product.lower()}.yml": json.dumps(settings, indent=1), **options.config_files}
    if engine.elasticsearch and options.jvm_options is not None:
        files["jvm.options"] = "\n".join([*options.jvm_options, "-Djava.io.tmpdir=${ES_TMPDIR}"])
    elif engine.elasticsearch:
        # It would take half of the machine's memory. This is OpenSearch's default.
        files["jvm.options.d/heap.options"] = "-Xms1g\n-Xmx1g\n"
    for name, text in files.items():
        (home / "config" / name).parent.mkdir(parents=True, exist_ok=True)
        (home / "config" / name).write_text(text, encoding="utf-8")
    if user := unprivileged_user():
        # Whatever our umask is, that user must read the plugins and write the node's own folders.
        for path in (home / "plugins", home / "extensions", *(home / "plugins").rglob("*")):
            path.chmod(0o755)
        for path in (*(home / name for name in _WRITABLE_FOLDERS), *(home / "config").rglob("*")):
            os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)


def _link_or_copy(source: str, target: str) -> None:
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copy2(source, target)
