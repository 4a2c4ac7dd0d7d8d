"""The process of a private server. It loads its modules while its parent does, so this imports no pyarrow."""

from __future__ import annotations

import atexit
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

_STOP_SECONDS = 5.0
_started_early: list[ServerProcess] = []


def start_early() -> None:
    """Starts the process that the next private server will take."""
    _started_early.append(ServerProcess())
    atexit.register(_end_unused)


def server_process() -> ServerProcess:
    return _started_early.pop() if _started_early else ServerProcess()


def _end_unused() -> None:
    for each in _started_early:
        each.close(patience=0)


class ServerProcess:
    """A child that waits for its settings, and exits with its parent. Only this user can enter its folder."""

    def __init__(self) -> None:
        self._owner = os.getpid()
        self._folder = Path(tempfile.mkdtemp(prefix="shardflight-"))
        self.socket, self.log = self._folder / "s", self._folder / "log"
        self.uri = f"grpc+unix://{self.socket}"
        environment = {key: value for key, value in os.environ.items() if not key.startswith("SHARDFLIGHT_")}
        with self.log.open("wb") as log:
            self.child = subprocess.Popen(
                # -P keeps modules in the working directory from standing in for the server's own.
                [sys.executable, "-P", "-m", "flight_server.private", self.uri],
                env=environment,
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,  # so that Ctrl-C leaves it time to close its search contexts
            )

    def serve(self, variables: Mapping[str, str]) -> None:
        """Gives the server its settings, as the variables that `shardflight-server serve` reads."""
        assert self.child.stdin is not None
        with suppress(BrokenPipeError):  # its log tells why it has ended
            self.child.stdin.write(json.dumps(variables).encode() + b"\n")

    def close(self, patience: float = _STOP_SECONDS) -> None:
        if os.getpid() != self._owner:
            return
        try:
            self.child.communicate(timeout=patience)
        except subprocess.TimeoutExpired:
            self.child.kill()
            self.child.wait()
        shutil.rmtree(self._folder, ignore_errors=True)
