"""The command `copy`."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, prompt

from shardflight.cli.arguments import Server, _load_query
from shardflight.cli.write_options import Writing, warn
from shardflight.client import Client, connect
from shardflight.errors import InvalidRequest
from shardflight.options import ScanOptions
from shardflight.writing.copying import copy_index


def _option(text: str) -> Any:
    return Option(help=text, rich_help_panel="Another cluster")


@dataclass
class Destination:
    to: Annotated[str | None, _option("The address to write to. By default, that of --uri.")] = None
    to_user: Annotated[str | None, _option("The password is SHARDFLIGHT_TO_PASSWORD, or is asked for.")] = (
        None
    )
    to_ca: Annotated[Path | None, _option("A PEM file of certificates to trust there.")] = None

    def connect(self, source: Client, timeout: float) -> Client:
        """The source's credentials never go to another address."""
        if self.to is None:
            if self.to_user or self.to_ca:
                raise InvalidRequest("--to-user and --to-ca need the address that they are for, in --to.")
            return source
        password = os.environ.get("SHARDFLIGHT_TO_PASSWORD") or None
        if self.to_user and password is None and sys.stdin.isatty():
            password = prompt(f"Password of {self.to_user} at the destination", hide_input=True, err=True)
        return connect(self.to, user=self.to_user, password=password, ca=self.to_ca, timeout=timeout)


def copy(
    index: Annotated[str, Argument(metavar="SOURCE", help="An index, alias, data stream or pattern.")],
    target: Annotated[str, Argument(help="An index, alias or data stream. A missing index is created.")],
    destination: Destination,
    writing: Writing,
    server: Server,
    where: Annotated[str | None, Option("--where", "-w", help="A SQL condition.")] = None,
    query: Annotated[str | None, Option("--query", "-q", help="Query DSL as JSON, or @FILE.")] = None,
    keep_versions: Annotated[
        bool, Option("--keep-versions", help="Write each document's version as an external one.")
    ] = False,
) -> None:
    """Copy documents to another index or cluster, with their ids, routing and _source."""
    selection = ScanOptions(where=where, query=None if query is None else _load_query(query))
    with server.connect() as source, destination.connect(source, server.timeout) as client:
        writing.run(
            lambda options: copy_index(
                source, index, client, target, selection, options, keep_versions=keep_versions, warn=warn
            ),
            place=lambda error: f"id {error.id!r}",
            resumable=False,
        )
