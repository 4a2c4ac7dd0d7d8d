"""A real PostGIS from conda-forge, reached by its own psql through a private socket."""

import fcntl
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import shapely

from flight_server.demo.engine import cache_directory
from flight_server.demo.process import Child, LaunchError, scratch_directory, unprivileged_user

VERSION = "3.6"
_USER = "postgres"


@dataclass(frozen=True)
class PostGIS:
    programs: Path
    socket_directory: Path

    def run(self, sql: str, given: bytes = b"") -> bytes:
        done = self._psql(sql, given)
        if done.returncode:
            raise LaunchError(f"PostGIS failed: {done.stderr.decode()}")
        return done.stdout

    def table(self, sql: str) -> pa.Table:
        options = pyarrow.csv.ConvertOptions(true_values=["t"], false_values=["f"])
        return pyarrow.csv.read_csv(pa.BufferReader(self.run(sql)), convert_options=options)

    def load(self, name: str, shapes: object) -> None:
        """A table of `n`, each shape's position, and `g`."""
        texts = enumerate(shapely.to_wkb(shapes, hex=True))
        self.run(f"DROP TABLE IF EXISTS {name}; CREATE TABLE {name} (n integer, g geometry)")
        self.run(f"COPY {name} FROM STDIN CSV", "".join(f"{n},{text or ''}\n" for n, text in texts).encode())

    def is_ready(self) -> bool:
        return not self._psql("SELECT 1").returncode

    def _psql(self, sql: str, given: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command: list[str | Path] = [self.programs / "psql", "-Xq", "--csv", "-U", _USER, "-c", sql]
        return subprocess.run(
            [*command, "-h", self.socket_directory], input=given, capture_output=True, env={}
        )


@contextmanager
def running_postgis(settings: Mapping[str, object] = {}) -> Iterator[PostGIS]:
    programs, directory, user = _install() / "bin", scratch_directory("postgis"), unprivileged_user()
    with ExitStack() as stack:
        stack.callback(shutil.rmtree, directory, ignore_errors=True)
        own, log = directory / "own", directory / "postgres.log"
        own.mkdir(mode=0o700)
        if user:
            os.chown(own, user.pw_uid, user.pw_gid)

        def start(program: str, *arguments: str) -> Child:
            command: list[str | Path] = [programs / program, "-D", own / "data", *arguments]
            return Child(command, log=log, env={"PATH": os.defpath}, cwd=own, user=user)

        creating = start("initdb", "-U", _USER, "--no-sync", "--no-locale", "--auth=trust")
        if creating.wait():
            raise creating.failure("initdb failed")
        chosen = {"listen_addresses": "", "unix_socket_directories": own, "fsync": "off", **settings}
        server = start("postgres", *(f"--{name}={value}" for name, value in chosen.items()))
        stack.callback(server.wait)
        stack.callback(server.signal, signal.SIGQUIT)  # it ends its own children, and keeps nothing
        database = PostGIS(programs, own)
        server.wait_until(database.is_ready, what="PostgreSQL", timeout=120)
        database.run("CREATE EXTENSION postgis")
        yield database


def _install() -> Path:
    prefix = cache_directory() / f"postgis-{VERSION}"
    complete = prefix / ".complete-v1"
    with Path(f"{prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            shutil.rmtree(prefix, ignore_errors=True)
            command: list[str | Path] = [sys.executable, "-P", "-m", "flight_server.demo.fetch", prefix]
            fetching = Child([*command, f"postgis={VERSION}"], log=Path(f"{prefix}.log"))
            if fetching.wait():
                raise fetching.failure("Could not fetch PostGIS from conda-forge")
            complete.touch()
    return prefix
