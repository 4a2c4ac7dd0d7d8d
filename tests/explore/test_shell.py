"""The shell of `shardflight sql`, on a real pseudo-terminal."""

import fcntl
import os
import pty
import re
import select
import stat
import struct
import subprocess
import sys
import termios
import time

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from prompt_toolkit.completion import CompleteEvent
from prompt_toolkit.document import Document
from typer.testing import CliRunner

import shardflight
from shardflight.cli.app import app
from shardflight.cli.rows import show
from shardflight.cli.shell.completion import NameCompleter
from shardflight.cli.shell.statements import split
from tests.support.waiting import eventually

ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
READY = "\x1b[?2004h"  # the prompt asks for bracketed paste once it reads keys
UP, CTRL_C, CTRL_D = "\x1b[A", "\x03", "\x04"
ENDLESS = "SELECT sum(hash(a.range + b.range)) FROM range(1000000) a, range(1000000) b"
# Makes standard input the controlling terminal, so that Ctrl-C is a signal.
LAUNCHER = "import os, shardflight.cli; os.login_tty(0); shardflight.cli.main()"


class Terminal:
    def __init__(self, uri, state, *flags):
        self._ours, theirs = pty.openpty()
        fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 160, 0, 0))
        env = {name: value for name, value in os.environ.items() if not name.startswith("SHARDFLIGHT_")}
        env |= {"TERM": "xterm", "XDG_STATE_HOME": str(state), "PROMPT_TOOLKIT_NO_CPR": "1"}
        command = [sys.executable, "-c", LAUNCHER, "sql", "--uri", uri, *flags]
        self.process = subprocess.Popen(command, stdin=theirs, env=env)
        os.close(theirs)
        self._unread = b""

    def type(self, keys):
        os.write(self._ours, keys.encode())

    def until(self, text):
        """Returns what is shown up to the text, without escapes."""
        deadline = time.monotonic() + 60
        while text.encode() not in self._unread:
            assert select.select([self._ours], [], [], max(0, deadline - time.monotonic()))[0], self._unread
            self._unread += os.read(self._ours, 65536)
        shown, _, self._unread = self._unread.partition(text.encode())
        return ESCAPES.sub("", shown.decode()).replace("\r", "")

    def enter(self, keys):
        self.type(keys + "\r")
        return self.until(READY)

    def close(self):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)


@pytest.fixture(scope="module")
def client(folder_server):
    http = [{"method": "GET", "status": 200}, {"method": "PUT", "status": 500}]
    columns = {"@timestamp": [1, 2], "bytes": [40, 2], "order": ["a;b", "\x1b[2J"], "http": http}
    pq.write_table(pa.table(columns), folder_server.folder / "web-logs.parquet")
    with shardflight.connect(folder_server.uri) as client:
        yield client


@pytest.fixture
def shell(folder_server, client, tmp_path):
    opened = []

    def start(*flags, state=tmp_path):
        opened.append(terminal := Terminal(folder_server.uri, state, *flags))
        terminal.greeting = terminal.until(READY)
        return terminal

    yield start
    for terminal in opened:
        terminal.close()


@pytest.mark.full
def test_a_session_and_its_history(shell, tmp_path):
    terminal = shell()
    terminal.type("SELECT sum(bytes) * 2 FROM we\t")
    terminal.until('web-logs"')
    shown = terminal.enter("\rWHERE \"order\" <> ';'\r;")
    assert re.search(r"\n\(sum\(bytes\) \* 2\)\n84\n1 row in \d+\.\d{3} s\.\n", shown), shown
    assert "error: " in terminal.enter("hunter2 FROM;")
    shown = terminal.enter('SELECT "order" FROM "web-logs"; SELECT * FROM range(5000);')
    assert "\\x1b[2J\n2 rows in " in shown and "\n999\nThe first 1,000 rows in " in shown
    terminal.type(CTRL_D)
    assert terminal.process.wait(30) == 0
    saved = tmp_path / "shardflight" / "history"
    assert stat.S_IMODE(saved.stat().st_mode) == 0o600 and "hunter2" not in saved.read_text()

    terminal = shell()
    terminal.type(UP)
    terminal.until("range(5000)")
    assert "\n84\n" in terminal.enter(UP + UP)
    terminal.type("exit\r")
    assert terminal.process.wait(30) == 0


@pytest.mark.full
def test_ctrl_c_ends_the_statement_on_the_server_and_no_other(shell, client, tmp_path):
    (tmp_path / "file").touch()
    terminal = shell(state=tmp_path / "file")
    assert "The history is not kept" in terminal.greeting
    with client.sql(ENDLESS).partitions():
        [other] = [each.id for each in client.queries() if each.request == ENDLESS]

        def ours():
            return [each.state for each in client.queries() if "/* shell" in each.request]

        padded = f"{ENDLESS} WHERE '{'x' * 2000}' <> ''"
        for statement, state in (
            (ENDLESS, "running"),
            ("SELECT * FROM held", "planning"),
            (padded, "running"),
        ):
            terminal.type(f"{statement}; SELECT 6 * 7;\r")
            eventually(lambda state=state: ours() == [state])
            terminal.type(CTRL_C)
            shown = terminal.until(READY)
            assert "The statement was cancelled." in shown and "\n42\n" not in shown
            eventually(lambda: not ours(), 10)
        assert other in [each.id for each in client.queries()]
    terminal.type(f"SELECT 'unfinished{CTRL_C}")
    terminal.until(READY)
    assert "\n42\n" in terminal.enter("SELECT 6 * 7;")


@pytest.mark.parametrize(
    ("typed", "expected"),
    [
        ("DESCRIBE web-l|", ['DESCRIBE "web-logs"']),
        ('SELECT * FROM "w|', ['SELECT * FROM "web-logs"']),
        ('SELECT BY| FROM "web-logs"', ["SELECT bytes"]),
        ('SELECT 1-l.b| FROM nothing JOIN "web-logs" l', ["SELECT 1-l.bytes"]),
        ('SELECT (@t| FROM "web-logs"', ['SELECT ("@timestamp"']),
        ('SELECT http.| FROM "web-logs"', ['SELECT "http.method"', 'SELECT "http.status"']),
        ('FROM "web-logs" WHERE or|', ['FROM "web-logs" WHERE "order"']),
        ('FROM "web-logs" WHERE x = \'by|', []),
    ],
)
def test_completion(client, typed, expected):
    before, after = typed.split("|")
    found = NameCompleter(client).get_completions(Document(before + after, len(before)), CompleteEvent())
    assert [before[: len(before) + each.start_position] + each.text for each in found] == expected


def test_a_select_without_a_table_is_completed_from_the_last_statement(client):
    completer = NameCompleter(client)
    completer.note('DESCRIBE "web-logs"')
    assert [each.text for each in completer.get_completions(Document("SELECT b"), CompleteEvent())] == [
        "bytes"
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", []),
        ("SELECT 1", None),
        ("SELECT ';", None),
        ("SELECT 1 -- ;", None),
        ("SELECT 1 /* ;", None),
        ("SELECT 1; SELECT 2", None),
        ("SELECT ';', \"a;\", $$;$$ ; -- done", ["SELECT ';', \"a;\", $$;$$"]),
        ("SHOW TABLES;; EXPLAIN SELECT ';';", ["SHOW TABLES", "EXPLAIN SELECT ';'"]),
    ],
)
def test_where_statements_end(text, expected):
    assert split(text) == expected


def test_without_a_terminal_the_statement_is_standard_input(folder_server):
    def run(text):
        return CliRunner().invoke(
            app, ["sql", "--uri", folder_server.uri], input=text, catch_exceptions=False
        )

    assert run("\ufeffSELECT 6 * 7 AS n;\n").output.split() == ["n", "42"]
    with pytest.raises(shardflight.InvalidRequest, match="needs a terminal"):
        run("")


def test_the_steps_of_a_plan_are_shown_whole(monkeypatch, capsys):
    step = "Each shard aggregates its rows, and the coordinator combines the results."
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    show(pa.table({"explain_key": ["step"], "explain_value": [step]}))
    assert step in capsys.readouterr().out
