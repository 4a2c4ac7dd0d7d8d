"""The Python and shell examples of README.md and docs/*.md run, as docs/development.md describes."""

import fcntl
import os
import shlex
import shutil
import subprocess
import sys
from contextlib import closing, redirect_stdout
from io import StringIO
from pathlib import Path

import pytest

import shardflight
from flight_server.demo.engine import cache_directory
from flight_server.demo.run import load_sample
from tests.support.examples import examples_of
from tests.support.http_proxy import HttpProxy
from tests.support.indexes import Indexes
from tests.support.programs import spark_environment

ROOT = Path(__file__).parents[1]
# By tests/write/test_manual.py, which checks what they leave in their indexes, and by tests/jvm, with Spark.
TESTED_ELSEWHERE = {"docs/writing.md", "docs/spark.md"}
PAGES = [
    page
    for path in sorted([*ROOT.glob("README.md"), *ROOT.glob("docs/**/*.md")])
    if (page := path.relative_to(ROOT).as_posix()) not in TESTED_ELSEWHERE
]
# All that a shell example finds on its PATH, so that none installs, builds or deploys anything.
OWN_PROGRAMS = ["python", "python3", "shardflight", "shardflight-server"]
SYSTEM_PROGRAMS = ["cat", "curl", "cut", "grep", "gzip", "head", "ls", "mkdir", "rm", "sort", "tail", "wc"]
SAMPLE_ROWS = 2000


def examples(page, *, full):
    return [each for each in examples_of(page, (ROOT / page).read_text()) if each.full == full]


def cases():
    for page in PAGES:
        if examples(page, full=False):
            yield pytest.param(page, False, id=page)
        if examples(page, full=True):
            yield pytest.param(page, True, id=f"{page}-full", marks=pytest.mark.full)


@pytest.fixture(scope="module")
def sample(node3):
    """The demo's documents, as `logs` and as `logs-*`."""
    # Examples use fixed names, so runs that share a kept node take turns.
    with (cache_directory() / "docs.lock").open("w") as lock, closing(Indexes(node3)) as indexes:
        fcntl.flock(lock, fcntl.LOCK_EX)
        index = indexes.adopt("logs-2025")
        index.call("DELETE", ignore_unavailable=True)
        load_sample(node3, index.name, SAMPLE_ROWS)
        index.call("PUT", "/_alias/logs")
        yield


@pytest.fixture
def addresses(node3, server3, full, tmp_path, monkeypatch, request):
    """Starts what the examples' addresses stand for, and sets their folder and variables."""
    for name in [name for name in os.environ if name.startswith(("SHARDFLIGHT_", "AWS_"))]:
        if name not in ("SHARDFLIGHT_DEMO_CACHE", "AWS_EC2_METADATA_DISABLED"):
            monkeypatch.delenv(name)
    variables = {"SHARDFLIGHT_URI": server3.uri, "SHARDFLIGHT_ADMIN": server3.admin_address}
    variables |= {"PASSWORD": "secret", "no_proxy": "127.0.0.1"}
    with HttpProxy(node3.url, tls=True, users={"reader": "secret"}) as guarded:
        shutil.copy(guarded.ca_path, tmp_path / "ca.pem")
        found = {"8815": f"127.0.0.1:{server3.port}", "9815": server3.admin_address}
        found |= {"9200": node3.url.removeprefix("http://"), "https://9200": guarded.url}
        if full:
            store = request.getfixturevalue("s3")
            found["9000"] = store.address
            variables |= store.environment | spark_environment()
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(tmp_path)
        yield found


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("programs")
    paths = {name: Path(sys.executable).with_name(name) for name in OWN_PROGRAMS}
    for name, path in (paths | {name: shutil.which(name) for name in SYSTEM_PROGRAMS}).items():
        if path:
            (folder / name).write_text(f'#!/bin/sh\nexec {shlex.quote(str(path))} "$@"\n')
            (folder / name).chmod(0o755)
    return folder


def run(example, code, names, programs):
    """Returns what the example printed."""
    if example.language == "sh":
        command, env = [shutil.which("bash"), "-ec", code], {**os.environ, "PATH": str(programs)}
    elif example.full or "__main__" in code:
        Path("example.py").write_text(code)
        command, env = [sys.executable, "example.py"], None
    else:
        with redirect_stdout(StringIO()) as output:
            exec(compile("\n" * example.line + code, ROOT / example.page, "exec"), names)
        return output.getvalue()
    done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert done.returncode == 0, f"{example} failed:\n{code}\n{done.stderr[-5000:]}"
    return done.stdout


@pytest.mark.parametrize(("page", "full"), list(cases()))
def test_the_examples_run(page, full, sample, addresses, programs, make_index3):
    pointed = {example: example.pointed_at(addresses) for example in examples(page, full=full)}
    for name in {name for example in pointed for name in example.creates}:
        make_index3.adopt(name).call("DELETE", ignore_unavailable=True)
    names = {}
    try:
        for example, code in pointed.items():
            printed = run(example, code, names, programs).splitlines()
            assert [line for line in example.promised if line not in printed] == [], f"{example}: {printed}"
    finally:
        for value in names.values():
            if isinstance(value, shardflight.Client):
                value.close()


def pointed(code):
    [example] = examples_of("page", f"```sh\n{code}\n```\n```sh norun\nmake\n```\n")
    return example.pointed_at({"8815": "127.0.0.1:1", "9000": "127.0.0.1:2", "https://9200": "https://x:3"})


def test_addresses_become_those_of_the_tests():
    written = "grpc://localhost:8815 https://127.0.0.1:9200/a s3://b/?endpoint_override=localhost:9000&c"
    assert pointed(written) == "grpc://127.0.0.1:1 https://x:3/a s3://b/?endpoint_override=127.0.0.1:2&c\n"


@pytest.mark.parametrize(
    "code",
    [
        "grpc://flight.example:8815",
        "grpc://localhost",
        "curl localhost:9815",
        "https://search.example",
        "s3://bucket/key",
        "shardflight.connect()",
        "shardflight.connect(user='a')",
        "shardflight-server serve --cluster $URL",
    ],
)
def test_an_example_with_any_other_address_is_refused_before_it_runs(code):
    with pytest.raises(ValueError, match="did not start"):
        pointed(code)
