"""Plugins and other files that the engines' makers publish as Maven artifacts."""

import fcntl
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from flight_server.demo.engine import cache_directory
from flight_server.demo.process import LaunchError


@contextmanager
def _mavens_turn() -> Iterator[None]:
    """Maven does not lock its local repository, and two test processes may fetch at once."""
    with (cache_directory() / "maven.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def plugin_zip(name: str, version: str) -> Path:
    kept = cache_directory() / "plugins" / version / f"{name}.zip"
    return maven_artifact(f"org.opensearch.plugin:{name}:{version}.0:zip", kept)


def maven_artifact(artifact: str, kept: Path) -> Path:
    """Returns `kept`, to which GROUP:NAME:VERSION:TYPE is fetched on first use."""
    if kept.exists():
        return kept
    if shutil.which("mvn") is None:
        raise LaunchError(f"Fetching {artifact} needs Maven: put mvn on the PATH.")
    kept.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=kept.parent) as scratch, _mavens_turn():
        command = ["mvn", "--batch-mode", "--quiet", "dependency:copy"]
        command += [f"-Dartifact={artifact}", f"-DoutputDirectory={scratch}"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True, check=False)
        if done.returncode:
            raise LaunchError(f"Could not fetch {artifact}: {done.stdout[-1000:]}")
        next(Path(scratch).iterdir()).rename(kept)
    return kept
