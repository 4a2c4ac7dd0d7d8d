"""What the manual points at exists: its links, the flags that it names and the errors that it quotes."""

import ast
import re
from pathlib import Path

import typer
from typer.testing import CliRunner

from flight_server.cli import app as server_app
from shardflight.cli.app import app as client_app

ROOT = Path(__file__).parents[1]
MANUAL = {path: path.read_text() for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]}
SOURCES = [
    path for folder in ("flight_server", "client/shardflight") for path in (ROOT / folder).rglob("*.py")
]
FLAG = r"(?<![\w-])--[a-z][a-z-]*"


def prose(text):
    return re.sub(r"^ *```.*?^ *```", "", text, flags=re.DOTALL | re.MULTILINE)


def anchors(path):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.*)", prose(path.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    for target in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose(page.read_text())):
        name, _, anchor = target.partition("#")
        yield (page.parent / name).resolve() if name else page.resolve(), anchor


def flags(app, name):
    group = typer.main.get_command(app)
    command = group.resolve_command(typer.Context(group), [name])[1] if name else group
    parameters = command.params
    return {flag for each in parameters if not each.hidden for flag in (*each.opts, *each.secondary_opts)}


def all_flags(app):
    names = ["", *typer.main.get_command(app).list_commands(None)]
    return {flag for name in names for flag in flags(app, name)}


def test_the_readme_leads_to_every_page():
    assert {page.resolve() for page in MANUAL} - {path for path, _ in links(ROOT / "README.md")} == {
        (ROOT / "README.md").resolve()
    }


def test_the_pages_that_the_source_names_exist():
    named = {name for path in SOURCES for name in re.findall(r"(?<![\w/])docs/[\w/]+\.md", path.read_text())}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_manual_names_every_flag_of_a_server():
    named = set(re.findall(FLAG, " ".join(MANUAL.values())))
    spellings = {flag.replace("--no-", "--") for flag in named}
    assert {flag.replace("--no-", "--") for flag in flags(server_app, "serve")} - spellings == set()


def test_the_servers_help_spells_out_every_flag_in_a_narrow_terminal():
    shown = CliRunner().invoke(server_app, ["serve", "--help"], env={"COLUMNS": "80"}).output
    assert flags(server_app, "serve") - set(re.findall(FLAG, shown)) == set()


def test_commands_in_the_manual_take_the_flags_that_they_are_given():
    """The tests run most of them, but not those that start a server or need a cloud."""
    apps = {"shardflight": client_app, "shardflight-server": server_app}
    text = "\n".join(MANUAL.values()).replace("\\\n", "")
    commands = re.findall(r"^(shardflight(?:-server)?) ([a-z][a-z-]*)(.*)", text, re.MULTILINE)
    assert len(commands) > 20
    for program, name, rest in commands:
        assert set(re.findall(FLAG, rest)) <= flags(apps[program], name), f"{program} {name}{rest}"


def test_flags_in_the_manuals_sentences_exist():
    pages = [text for path, text in MANUAL.items() if path.name not in ("development.md", "performance.md")]
    named = set(re.findall(f"`({FLAG})", prose("\n".join(pages))))
    assert named - all_flags(server_app) - all_flags(client_app) == set()


def test_the_errors_that_troubleshooting_quotes_are_in_the_source():
    quoted = re.findall(r"\*\*`(.*?)`\*\*", MANUAL[ROOT / "docs" / "troubleshooting.md"])
    assert len(quoted) > 10
    literals = "\n".join(
        node.value
        for path in SOURCES
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
    )
    assert [message for message in quoted if message not in literals] == []
