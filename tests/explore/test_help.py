"""`shardflight --help` loads no command, and every command that it lists can be loaded."""

import subprocess
import sys

from typer.testing import CliRunner

from shardflight.cli.app import app
from shardflight.cli.commands import COMMANDS


def test_the_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "shardflight", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"pyarrow", "numpy", "httpx", "msgspec", "rich.console", "prompt_toolkit"})
    shown = " ".join(done.stdout.split())
    assert [name for name, (_, summary) in COMMANDS.items() if f"{name} {summary}" not in shown] == []


def test_each_command_has_its_own_help():
    for name in COMMANDS:
        result = CliRunner().invoke(app, [name, "-h"], catch_exceptions=False)
        assert (result.exit_code, "SHARDFLIGHT_URI" in result.output) == (0, True), name
