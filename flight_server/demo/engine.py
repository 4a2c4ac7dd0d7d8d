"""OpenSearch and a JDK, brought from conda-forge into a cache of the user's own."""

import fcntl
import importlib.util
import os
import shutil
import stat
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from flight_server.demo.process import Child, LaunchError, unprivileged_user

LATEST = "3.5.0"
JDK_OF_VERSION = {LATEST: "25", "2.19.1": "21"}
CACHE_VARIABLE = "SHARDFLIGHT_DEMO_CACHE"
_PROGRESS_SECONDS = 5.0


@dataclass(frozen=True)
class Distribution:
    """An installation, shared by every node of its version and never written to."""

    version: str
    home: Path
    java_home: Path

    @property
    def major(self) -> int:
        return int(self.version.partition(".")[0])

    @property
    def elasticsearch(self) -> bool:
        return self.major >= 7

    @property
    def product(self) -> str:
        return "Elasticsearch" if self.elasticsearch else "OpenSearch"


def cache_directory() -> Path:
    """Returns the cache, unless another user could have written to it: programs are run from there."""
    # Not in the home folder: root's is closed to the user that OpenSearch runs as.
    directory = Path(os.environ.get(CACHE_VARIABLE) or f"/var/tmp/shardflight-{os.geteuid()}").absolute()
    remedy = f"Set {CACHE_VARIABLE} to a folder of your own."
    try:
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise LaunchError(f"Could not make the cache {directory}: {error.strerror}. {remedy}") from error
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise LaunchError(f"The cache {directory} is a link, or other users can write to it. {remedy}")
    if unprivileged_user():
        directory.chmod(stat.S_IMODE(status.st_mode) | 0o011)
    return directory


def install_engine(version: str = LATEST, tell: Callable[[str], None] = lambda _: None) -> Distribution:
    """Install a version unless the cache has it. Safe to call from several processes at once."""
    if version not in JDK_OF_VERSION:
        raise LaunchError(f"Cannot install OpenSearch {version}: choose {' or '.join(JDK_OF_VERSION)}.")
    cache = cache_directory()
    name = f"opensearch-{version}-jdk{JDK_OF_VERSION[version]}"
    prefix = cache / name
    # Packages embed their prefix, so it cannot be filled elsewhere and renamed: a marker tells it is whole.
    complete = prefix / ".complete-v1"
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not complete.exists():
            _fetch(version, prefix, cache / f"{name}.log", tell)
            complete.touch()
    return Distribution(version, prefix / "libexec" / "opensearch", prefix / "lib" / "jvm")


def _fetch(version: str, prefix: Path, log: Path, tell: Callable[[str], None]) -> None:
    if importlib.util.find_spec("rattler") is None:
        raise LaunchError(
            "Fetching OpenSearch needs an extra: pip install 'shardflight[demo]', or [snapshots]."
        )
    shutil.rmtree(prefix, ignore_errors=True)
    log.unlink(missing_ok=True)
    specs = [f"opensearch={version}", f"openjdk={JDK_OF_VERSION[version]}"]
    # In a child, which has a known umask and which Ctrl-C can end in the middle of a download.
    child = Child([sys.executable, "-P", "-m", "flight_server.demo.fetch", prefix, *specs], log=log)
    tell(f"Fetching OpenSearch {version} and a JDK from conda-forge into {prefix}, once.")
    try:
        told, size = time.monotonic(), 0
        while child.running:
            time.sleep(0.2)
            if time.monotonic() > told + _PROGRESS_SECONDS:
                told, size = time.monotonic(), max(size, _size(prefix / ".downloads"))
                tell(f"Fetching OpenSearch: {size / 1e6:,.0f} MB so far.")
        if child.wait() != 0:
            raise child.failure(f"Could not fetch OpenSearch {version} from conda-forge")
    finally:
        child.kill()


def _size(folder: Path) -> int:
    size = 0
    for parent, _, names in os.walk(folder):
        with suppress(OSError):
            size += sum(os.lstat(os.path.join(parent, name)).st_size for name in names)
    return size
