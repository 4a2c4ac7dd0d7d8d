import os
import subprocess
import sys

import pytest

import shardflight
from flight_server.demo.server import Server, running_server
from shardflight.cli.app import app
from tests.support.http_proxy import HttpProxy
from tests.support.indexes import unique_name


@pytest.fixture
def missing(make_index):
    """An index that does not exist yet."""
    return make_index.adopt(unique_name())


@pytest.fixture
def missing3(make_index3):
    return make_index3.adopt(unique_name())


@pytest.fixture(scope="session")
def proxied_server(node3):
    with HttpProxy(node3.url) as proxy, running_server(Server(proxy.url)) as server:
        yield proxy, server


@pytest.fixture
def faulty(proxied_server):
    """A proxy, and a client whose server reaches the node only through it."""
    proxy, server = proxied_server
    proxy.reset()
    with shardflight.connect(server.uri) as client:
        yield proxy, client


@pytest.fixture
def load(server3, tmp_path, monkeypatch):
    """`command("load", ...)` in this process, which is quicker. Errors are raised."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHARDFLIGHT_URI", server3.uri)
    return lambda *arguments: app(["load", *arguments], standalone_mode=False)


@pytest.fixture
def command(server3, tmp_path):
    """command(*arguments, code=0): runs `shardflight` in `tmp_path`, and checks its exit code."""

    def run(*arguments, code=0, stdin=""):
        done = subprocess.run(
            [sys.executable, "-m", "shardflight", *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, "SHARDFLIGHT_URI": server3.uri},
            input=stdin,
            capture_output=True,
            text=True,
        )
        assert done.returncode == code, done.stderr
        assert "Traceback" not in done.stderr
        return done

    return run
