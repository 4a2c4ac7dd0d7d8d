"""The commands that show things, their exit codes and the shell's completion, against a real server."""

import json
import os
import pty
import subprocess
import sys
from contextlib import suppress

import pyarrow.parquet as pq
import pytest

from flight_server.demo.process import LOOPBACK
from tests.client import corpus
from tests.support.tcp_proxy import TcpProxy


def cells(done):
    return [line.split() for line in done.out.splitlines()]


def test_ls(run, client, make_index3):
    index = make_index3({}, [{"n": 1}, {"n": 2}])
    index.call("PUT", f"/_alias/{index.name}-alias")
    index.refresh()
    listed = json.loads(run("ls", f"{index.name}*", "--json").out)
    assert [(each["name"], each["kind"]) for each in listed] == [
        (index.name, "index"),
        (f"{index.name}-alias", "alias"),
    ]
    assert [index.name, "index", "2"] in cells(run("ls"))


def test_schema(run, typed):
    types = {each["name"]: each["type"] for each in json.loads(run("schema", typed, "--json").out)}
    assert types.keys() == {"_id", *corpus.TYPED_MAPPING}
    assert [types[name] for name in ("u64", "f32", "shape", "extra", "tags", "owner")] == [
        *("uint64", "float32", "geoarrow.wkb", "arrow.json", "list<string>"),
        "struct<id: int64, name: string>",
    ]
    assert cells(run("schema", typed, "-c", "n, i8", "--no-id"))[1:] == [["n", "int32"], ["i8", "int8"]]


def test_head(run, logs, typed):
    assert len(run("head", typed).out.splitlines()) == 11
    assert sorted(cells(run("head", logs, "-c", "", "--no-id"))[0]) == sorted(corpus.LOGS_MAPPING)
    shown = run("head", logs, "-n", 2, "--sort", "bytes:desc", "-c", "bytes,service", "-w", "status = 500")
    assert cells(shown) == [["_id", "bytes", "service"], ["190", "190", "web"], ["180", "180", "api"]]
    assert json.loads(run("head", logs, "-w", "bytes = 4", "-c", "location", "--json").out) == {
        "_id": "4",
        "location": {"type": "Point", "coordinates": [2, 1]},
    }
    assert cells(run("head", logs, "-w", "bytes < 0", "-c", "bytes")) == [["_id", "bytes"]]


def test_a_documents_text_cannot_steer_the_terminal(run, make_index3):
    index = make_index3({"text": "keyword"}, [{"text": "\x1b[2J[red]a\nb"}])
    assert cells(run("head", index.name, "--no-id")) == [["text"], [r"\x1b[2J[red]a\nb"]]


def test_explain(run, logs):
    told = json.loads(run("explain", logs, "-w", "status >= 500", "--json").out)
    assert [each["path"] for each in told["partitions"]] == ["local", "local"]
    assert [each["verdict"] for each in told["filters"]] == ["exact"]
    assert sum(row[:3] == [logs, "1", "rest"] for row in cells(run("explain", logs, "--read", "rest"))) == 1
    assert "step: " in run("explain", f'select service, count(*) from "{logs}" group by 1').out


def test_sql(run, logs, tmp_path):
    query = f'SELECT service, count(*) AS n FROM "{logs}" GROUP BY 1 ORDER BY 1'
    assert cells(run("sql", query)) == [["service", "n"], ["api", "67"], ["db", "66"], ["web", "67"]]
    assert json.loads(run("sql", query, "--json").out.splitlines()[1]) == {"service": "db", "n": 66}
    assert run("sql", query, "-f", "CSV").out.splitlines()[1] == '"api",67'
    for destination in ("counts.parquet", "counts/"):
        run("sql", query, "-o", destination)
        assert pq.read_table(tmp_path / destination)["n"].to_pylist() == [67, 66, 67]
    many = run("sql", f'SELECT a.bytes FROM "{logs}" a, "{logs}" b')
    assert (len(cells(many)), "first 1,000 rows" in many.err) == (1001, True)


def test_leases(run, client, logs, node3):
    with client.scan(logs).partitions() as plan:
        listed = {each["lease"]: each for each in json.loads(run("leases", "--json").out)}
        assert listed[plan.lease]["nodes"] == [node3.name]
        assert [plan.lease, node3.name] in [row[:2] for row in cells(run("leases"))]
    assert plan.lease not in run("leases").out


def test_doctor(run, node3, server3, rest_server3):
    assert [node3.name, server3.uri, "disk"] in cells(run("doctor"))
    [health] = json.loads(run("doctor", "--json", "--uri", rest_server3.uri).out)["nodes"]
    assert (health["local"], "--engine-home" in health["reason"] + health["remedy"]) == (False, True)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["head", "{logs}", "-c", "byts"], 2, "'bytes'"),
        (["head", "{logs}", "-w", "bytes >"], 2, "error: "),
        (["head", "{logs}", "-q", "service:cart"], 2, "query_string"),
        (["head", "{logs}", "-q", "@nowhere.json"], 2, "--query needs"),
        (["head", "{logs}", "-n", "-1"], 2, "limit"),
        (["head", "{logs}", "--uri", "ftp://127.0.0.1"], 2, "not valid"),
        (["head", "{logs}", "--ca", "nowhere.pem"], 2, "CA file"),
        (["head", "{logs}", "-q", '{{"query": {{"match_all": {{}}}}, "size": 1}}'], 2, "no 'size'"),
        (["explain", 'SELECT bytes FROM "{logs}"', "-w", "bytes > 1"], 2, "in the SELECT"),
        (["sql", 'SELECT timestamp - timestamp AS gap FROM "{logs}"', "-o", "out.parquet"], 2, "'gap'"),
        (["sql", 'SELECT bytes, status AS bytes FROM "{logs}"', "-o", "out/"], 2, "named 'bytes'"),
        (["sql", 'SELECT bytes, status AS bytes FROM "{logs}"', "--json"], 2, "named 'bytes'"),
        (["export", "{logs}", ""], 2, "empty"),
        (["sql", "DROP TABLE x"], 2, "SELECT"),
        (["export", "{logs}", "out.xlsx"], 2, "--format"),
        (["export", "{logs}", "out.csv", "--schema", "nowhere"], 2, "--save"),
        (["export", "{logs}-none", "out.csv"], 3, "-none"),
        (["export", "{logs}-none", "out/"], 3, "-none"),
        (["export", "{logs}", "/dev/null/out.csv"], 7, "error: "),
        (["export", "{logs}", "/dev/full", "-f", "csv"], 7, "No space"),
    ],
)
def test_a_mistake_gets_its_exit_code_and_leaves_no_file(run, logs, tmp_path, arguments, code, message):
    done = run(*(each.format(logs=logs) for each in arguments), code=code)
    assert (message in done.err, done.out, os.listdir(tmp_path)) == (True, "", []), done.err


def test_a_server_that_does_not_answer(run, server3):
    with TcpProxy(server3.port) as proxy:
        proxy.refusing = True
        address = f"grpc://{LOOPBACK}:{proxy.port}"
        assert address in run("ls", "--uri", address, code=5).err


def test_completion(command, server3):
    def offered(line):
        words = {"COMP_WORDS": line, "COMP_CWORD": str(line.count(" "))}
        return command(server3.uri, env={"_SHARDFLIGHT_COMPLETE": "complete_bash", **words}).stdout.split()

    assert sorted(offered("shardflight ex")) == ["explain", "export"]
    assert offered("shardflight export logs - --format p") == ["parquet"]


def test_a_terminal_shows_progress_and_the_rate(server3, logs, tmp_path):
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "shardflight", "export", logs, "out.csv", "--uri", server3.uri]
    environment = {"TERM": "xterm", "COLUMNS": "120"}
    shown = b""
    with subprocess.Popen(arguments, cwd=tmp_path, env=environment, stderr=theirs) as process:
        os.close(theirs)
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):
            while piece := terminal.read(4096):
                shown += piece
    assert process.returncode == 0
    assert b"200 of 200 rows" in shown
    assert b"rows/s" in shown
