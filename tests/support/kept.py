"""Nodes that stay up between test runs, recorded in the folder that SHARDFLIGHT_TEST_KEEP names.

`python -m tests.support.kept [VERSION...]` stops them.
"""

import fcntl
import json
import os
import shutil
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from benchmarks.engines import ENGINES, installed
from flight_server.demo.node import LocalNode, NodeOptions, create_nodes
from flight_server.demo.process import scratch_directory
from tests.support.nodes import quick_options

VARIABLE = "SHARDFLIGHT_TEST_KEEP"


def keep_directory():
    return Path(os.environ[VARIABLE]).absolute() if os.environ.get(VARIABLE) else None


def kept_node(directory, version):
    """The recorded node if it still runs, else a new one."""
    engine = installed(version)
    with _locked_record(directory, version) as path:
        if path.exists():
            record = json.loads(path.read_text())
            node = LocalNode(engine, Path(record["home"]), record["name"], record["port"], NodeOptions())
            if _process(record) and node.is_ready():
                return node
            _discard(path)
        [node] = create_nodes(engine, scratch_directory("kept"), [quick_options(engine, detached=True)])
        node.launch()
        record = {"format": 1, "home": str(node.home), "name": node.name, "port": node.port, "pid": node.pid}
        path.write_text(json.dumps(record))
        node.wait_ready()
        return node


def stop_kept_nodes(directory, versions=ENGINES):
    for version in versions:
        with _locked_record(directory, version) as path:
            if path.exists():
                _discard(path)


@contextmanager
def _locked_record(directory, version):
    directory.mkdir(parents=True, exist_ok=True)
    with (directory / f"{version}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield directory / f"{version}.json"


def _process(record):
    """The recorded process, unless it is gone or its id has passed to another."""
    with suppress(psutil.Error):
        process = psutil.Process(record["pid"])
        if any(each.endswith(f".path.home={record['home']}") for each in process.cmdline()):
            return process
    return None


def _discard(path):
    record = json.loads(path.read_text())
    if process := _process(record):
        family = [process, *process.children(recursive=True)]
        for each in family:
            with suppress(psutil.NoSuchProcess):
                each.kill()
        psutil.wait_procs(family, timeout=10)
    shutil.rmtree(Path(record["home"]).parent, ignore_errors=True)
    path.unlink()


if __name__ == "__main__":
    folder = keep_directory() or sys.exit(f"Set {VARIABLE} to the folder that the tests were given.")
    stop_kept_nodes(folder, sys.argv[1:] or ENGINES)
