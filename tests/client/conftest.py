import os
import signal
import subprocess
import sys
from contextlib import closing
from types import SimpleNamespace

import pytest

import shardflight
from shardflight.cli import main
from tests.client import corpus
from tests.client.scripted import ScriptedServer
from tests.support.indexes import Indexes


@pytest.fixture
def client(client3):
    return client3


@pytest.fixture(scope="session")
def shared_indexes(node3):
    with closing(Indexes(node3)) as indexes:
        yield indexes


@pytest.fixture(scope="session")
def typed(shared_indexes):
    """The name of an index with a column of every type."""
    return shared_indexes(corpus.TYPED_MAPPING, corpus.typed_documents(), shards=3).name


@pytest.fixture(scope="session")
def whole(server3, typed):
    """That index, fully loaded, in the order of `n`."""
    with shardflight.connect(server3.uri) as client:
        return client.scan(typed).to_table().sort_by("n")


@pytest.fixture(scope="session")
def logs(shared_indexes):
    return shared_indexes(corpus.LOGS_MAPPING, corpus.log_documents(), shards=2).name


@pytest.fixture
def scripted():
    """scripted(**options): a server whose faults the test chooses."""
    servers = []

    def start(**options):
        servers.append(ScriptedServer(**options))
        return servers[-1]

    yield start
    for server in servers:
        server.close()


@pytest.fixture
def command(tmp_path):
    """command(uri, *arguments, code=0): runs `shardflight` in `tmp_path`, and checks its exit code."""

    def run(uri, *arguments, code=0, text=True, env=None):
        done = subprocess.run(
            [sys.executable, "-m", "shardflight", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "SHARDFLIGHT_URI": uri, **(env or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=text,
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in str(done.stderr)
        return done

    return run


@pytest.fixture
def run(server3, tmp_path, monkeypatch, capfdbinary):
    """run(*arguments, code=0): the command in this process, which is quicker. Gives `out` and `err`."""
    for name in ("USER", "PASSWORD", "CA", "TIMEOUT"):
        monkeypatch.delenv(f"SHARDFLIGHT_{name}", raising=False)
    monkeypatch.setenv("SHARDFLIGHT_URI", server3.uri)
    monkeypatch.chdir(tmp_path)

    def run(*arguments, code=0):
        monkeypatch.setattr(sys, "argv", ["shardflight", *map(str, arguments)])
        handler = signal.getsignal(signal.SIGTERM)
        with pytest.raises(SystemExit) as ended:
            main()
        signal.signal(signal.SIGTERM, handler)
        raw, err = capfdbinary.readouterr()
        assert (ended.value.code or 0) == code, err
        return SimpleNamespace(raw=raw, out=raw.decode(errors="replace"), err=err.decode())

    return run
