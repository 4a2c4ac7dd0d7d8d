"""`shardflight-server serve` as a child process on free loopback ports."""

import os
import secrets
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

import httpx
from prometheus_client.parser import text_string_to_metric_families

from flight_server.demo.engine import cache_directory
from flight_server.demo.node import LocalNode
from flight_server.demo.process import LOOPBACK, Child, Service, free_port, scratch_directory


class Server(Service):
    """A server for the cluster at `cluster_url`, not yet started.

    It reads from disk if it is `beside` a node, and otherwise over REST only. `flags` and `env` may be
    changed between starts, and override what the launcher sets. `tls` is a certificate and its key.
    """

    jvm_options: ClassVar[Sequence[str]] = ()

    def __init__(
        self,
        cluster_url: str | None,
        *,
        beside: LocalNode | None = None,
        flags: Sequence[str | Path] = (),
        env: Mapping[str, str] | None = None,
        secret: str | None = None,
        state_dir: Path | None = None,
        tls: tuple[Path, Path] | None = None,
        port: int | None = None,
    ) -> None:
        self.cluster_url = cluster_url
        self.node = beside
        self.flags = [*flags, *(("--tls-cert", tls[0], "--tls-key", tls[1]) if tls else ())]
        self.env = dict(env or {})
        self.program: list[str | Path] = ["-m", "flight_server"]
        self.wrapper: list[str | Path] = []  # a command that ends by executing its arguments
        self.secret = secret or secrets.token_hex(32)
        self.port = port or free_port()
        self.uri = f"grpc{'+tls' if tls else ''}://{LOOPBACK}:{self.port}"
        self.admin_address = f"{LOOPBACK}:{free_port()}"
        self.admin = httpx.Client(base_url=f"http://{self.admin_address}", timeout=30, trust_env=False)
        self._directory = scratch_directory("server")
        # Shared, so that the kernel is compiled once.
        self.state_dir = state_dir or cache_directory() / "state"
        self.log_path = self._directory / "server.log"

    def launch(self) -> None:
        command: list[str | Path] = [sys.executable, "-P", *self.program, "serve"]
        command += ["--cluster", self.cluster_url] if self.cluster_url else []
        command += ["--state-dir", self.state_dir]
        command += ["--listen", self.uri, "--admin", self.admin_address]
        if self.node is not None:
            command += ["--engine-home", self.node.home, "--java-home", self.node.java_home]
        # Every flag is also a variable, so the caller's own settings would configure this server too.
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("SHARDFLIGHT_")}
        inherited["SHARDFLIGHT_JVM_OPTION"] = " ".join(self.jvm_options)
        inherited["SHARDFLIGHT_WARM_UP"] = "false"  # it costs more than it saves a server that lives briefly
        env = {**inherited, "no_proxy": LOOPBACK, "SHARDFLIGHT_SECRET": self.secret, **self.env}
        if "SHARDFLIGHT_SECRET_FILE" in env:
            del env["SHARDFLIGHT_SECRET"]
        self._child = Child([*self.wrapper, *command, *self.flags], log=self.log_path, env=env)

    def wait_ready(self) -> None:
        self.child.wait_until(self.is_ready, what="The server", timeout=180)

    def is_ready(self) -> bool:
        try:
            return self.admin.get("/readyz").status_code == 200
        except httpx.TransportError:
            return False

    def metric(self, name: str, /, **labels: str) -> float:
        """Returns the sum of a metric's samples that have these labels; 0 if there is none yet."""
        families = text_string_to_metric_families(self.admin.get("/metrics").raise_for_status().text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    def close(self) -> None:
        """Kill the server and remove its files."""
        self.kill()
        self.admin.close()
        shutil.rmtree(self._directory, ignore_errors=True)


@contextmanager
def running_server(server: Server) -> Iterator[Server]:
    try:
        server.start()
        yield server
    finally:
        server.close()
