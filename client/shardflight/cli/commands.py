"""The list of commands. Each one's module is imported only when it is named, so that `--help` is quick."""

from importlib import import_module
from typing import Any

import typer
from typer.core import TyperCommand, TyperGroup

from shardflight.no_pandas import load_pyarrow_alone

# A command's module, which has a function of the command's name, and its summary.
COMMANDS = {
    "ls": ("inspect", "List indexes, aliases and data streams."),
    "snapshots": ("inspect", "List the snapshots of a repository."),
    "schema": ("inspect", "Show the columns and types that a read would have."),
    "head": ("export", "Show some rows: 10, unless -n says otherwise."),
    "export": ("export", "Write an index as Parquet, Arrow, NDJSON or CSV. Run it again to resume a folder."),
    "sql": ("sql", "Run one SELECT, and show or export its rows. With none, open a shell."),
    "load": ("load", "Write Parquet, Arrow, JSON, GeoJSON or CSV files into an index."),
    "copy": ("copy", "Copy documents to another index or cluster, with their ids, routing and _source."),
    "mirror": ("mirror", "Keep a Delta table, an Iceberg table or another index equal to an index."),
    "verify": ("mirror", "Compare an index with its mirror or with another index, by content."),
    "explain": ("inspect", "Show how a read would run, and why."),
    "define": (
        "definitions",
        "Define a covering index, a skipping index, a materialized view or an external collection.",
    ),
    "drop": ("definitions", "Remove a definition, and whatever was built for it."),
    "definitions": ("definitions", "List the definitions, with how far each is built and its size."),
    "leases": ("inspect", "List the leases that keep data pinned."),
    "status": ("operate", "Show the versions, the security mode, and each server's health, load and memory."),
    "ps": ("operate", "List the reads of all servers, the oldest first."),
    "kill": ("operate", "End reads for good."),
    "doctor": ("inspect", "Tell for each node whether it is read from disk and, if not, how to mend that."),
}


class LazyCommands(TyperGroup):
    """Lists the commands by their summaries, and loads the one that is to run or to be completed."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        for name, (_, summary) in COMMANDS.items():
            self.add_command(TyperCommand(name, help=summary))

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in COMMANDS.items()])

    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, _, rest = super().resolve_command(ctx, args)
        return name, None if name is None else _load(name), rest


def _load(name: str) -> Any:
    load_pyarrow_alone()
    from shardflight.cli.arguments import with_groups

    module, summary = COMMANDS[name]
    function = getattr(import_module(f"shardflight.cli.{module}"), name)
    single = typer.Typer(add_completion=False)
    single.command(name, help=summary)(with_groups(function))
    return typer.main.get_command(single)
