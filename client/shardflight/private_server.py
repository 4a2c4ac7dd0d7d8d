"""A server in a child process, for a client that was given the address of a cluster or a repository."""

from __future__ import annotations

import json
import os
import socket
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from shardflight.errors import InvalidRequest, TimedOut, Unavailable
from shardflight.server_process import server_process

_START_SECONDS = 60.0
_REFUSED_SETTINGS = 2  # the server's exit status
_REPOSITORY_VARIABLES = (
    "ENGINE_HOME",
    "JAVA_HOME",
    "JVM_OPTION",
    "HEAP",
    "SQL_MEMORY",
    "STATE_DIR",
    "DEMO_CACHE",
    "REPOSITORY_CACHE",
    "REPOSITORY_CHECKSUMS",
)


class PrivateServer:
    """A child process that listens on a socket which only this user can reach, and exits with its parent."""

    @classmethod
    def of_cluster(cls, url: str, account: Mapping[str, str | Path | None]) -> PrivateServer:
        """Starts one that reads over REST. `account` has its variables, without SHARDFLIGHT_CLUSTER_."""
        return cls({"CLUSTER": url} | {f"CLUSTER_{key}": value for key, value in account.items()})

    @classmethod
    def of_repository(cls, uri: str) -> PrivateServer:
        # In a variable, where other users cannot see a key. Blanks would divide that into several.
        uri = uri if "://" in uri else Path(uri).expanduser().absolute().as_uri()
        variables = {name: os.environ.get(f"SHARDFLIGHT_{name}") for name in _REPOSITORY_VARIABLES}
        return cls(variables | {"REPOSITORY": uri.replace(" ", "%20")})

    def __init__(self, variables: Mapping[str, str | Path | None]) -> None:
        """Starts the server. The keys of `variables` lack their SHARDFLIGHT_."""
        self._process = server_process()
        self.uri = self._process.uri
        self._deadline = time.monotonic() + _START_SECONDS
        threading.Thread(target=self._relay_progress, name="progress", daemon=True).start()
        try:
            given = {f"SHARDFLIGHT_{key}": str(it) for key, it in variables.items() if it is not None}
            self._process.serve(given)
            self._await_socket()
        except BaseException:
            self.close()
            raise

    def _relay_progress(self) -> None:
        """Prints what the server logs of a long fetch. One that is still fetching has not failed to start."""
        with suppress(OSError), self._process.log.open("rb") as log:
            while self._process.child.returncode is None:
                for line in log.readlines():
                    if not line.endswith(b"\n"):
                        log.seek(-len(line), os.SEEK_CUR)
                    elif b'"progress": true' in line:
                        self._deadline = time.monotonic() + _START_SECONDS
                        print(json.loads(line)["message"], file=sys.stderr, flush=True)
                time.sleep(0.2)

    def _await_socket(self) -> None:
        while self._process.child.poll() is None:
            with socket.socket(socket.AF_UNIX) as probe:
                if probe.connect_ex(str(self._process.socket)) == 0:
                    return
            if time.monotonic() > self._deadline:
                raise TimedOut(f"The private server did not start within {_START_SECONDS:g} seconds.")
            time.sleep(0.01)
        lines = self._process.log.read_text(errors="replace").strip().splitlines()
        status = self._process.child.returncode
        kind = InvalidRequest if status == _REFUSED_SETTINGS else Unavailable
        raise kind(lines[-1] if lines else f"The private server ended with {status}.")

    def close(self) -> None:
        self._process.close()
