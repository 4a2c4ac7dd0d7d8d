"""The command `copy`."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import msgspec
from typer import Argument, Option, prompt

from shardflight.cli.arguments import ServerFlags, _load_query
from shardflight.cli.given import load_object
from shardflight.cli.terminal import print_json, tell
from shardflight.cli.write_options import WriteFlags, warn
from shardflight.client import Client, connect
from shardflight.copying.checks import CopyChoices
from shardflight.copying.job import CopyJob
from shardflight.errors import InvalidRequest
from shardflight.options import ScanOptions
from shardflight.protocol.writes import IndexDefinition
from shardflight.writing.results import WriteResult
from shardflight.writing.write import WriteOptions


def _option(text: str) -> Any:
    return Option(help=text, rich_help_panel="Another cluster")


class _Mapping(msgspec.Struct):
    properties: dict[str, "_Mapping"] = {}
    source: dict[str, Any] = msgspec.field(name="_source", default={})


@dataclass
class DestinationFlags:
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


def _choice(text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="What the target gets", **settings)


@dataclass
class CopyFlags:
    create: Annotated[
        str | None,
        _choice("`mappings` and `settings` for a missing target, over the source's.", metavar="JSON|@FILE"),
    ] = None
    keep_versions: Annotated[
        bool, _choice("Write each document's version as an external one.", "--keep-versions")
    ] = False
    drop_excluded: Annotated[
        bool, _choice("Do without the fields that a mapping leaves out of _source.", "--drop-excluded")
    ] = False
    ignore_conflicts: Annotated[
        bool, _choice("Copy although the mappings differ; a rejected row still fails.", "--ignore-conflicts")
    ] = False
    run_pipelines: Annotated[
        bool, _choice("Let the target's default and final pipelines change documents.", "--run-pipelines")
    ] = False

    def choices(self) -> CopyChoices:
        create = None if self.create is None else _definition(self.create)
        return CopyChoices(**{**vars(self), "create": create})


def _definition(given: str) -> IndexDefinition:
    example = '{"mappings": {"properties": {"code": {"type": "keyword"}}}, "settings": {}}'
    try:
        definition = msgspec.convert(load_object(given, "--create"), IndexDefinition)
        msgspec.convert(definition.mappings, _Mapping)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"--create needs an object such as {example}: {error}.") from None
    return definition


def copy(
    index: Annotated[str, Argument(metavar="SOURCE", help="An index, alias, data stream or pattern.")],
    target: Annotated[str, Argument(help="An index, alias or data stream. A missing index is created.")],
    destination: DestinationFlags,
    deciding: CopyFlags,
    writing: WriteFlags,
    server: ServerFlags,
    where: Annotated[str | None, Option("--where", "-w", help="A SQL condition.")] = None,
    query: Annotated[str | None, Option("--query", "-q", help="Query DSL as JSON, or @FILE.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Make the checks, and write nothing.")] = False,
) -> None:
    selection = ScanOptions(where=where, query=None if query is None else _load_query(query))
    choices = deciding.choices()
    with server.connect() as source, destination.connect(source, server.timeout) as client:
        options = WriteOptions(op=writing.op, pipeline=writing.pipeline, duplicates=writing.duplicates)
        job = CopyJob(
            source._connection, index, client._connection, target, selection, options, choices, warn
        )
        if dry_run:
            return _tell_plan(job, target, as_json=writing.as_json)

        def write(options: WriteOptions) -> WriteResult:
            result, skipped = job.run(options)
            if skipped:
                tell(f"{skipped:,} documents were in {target!r} already.")
            return result

        writing.run(write, place=lambda error: f"id {error.id!r}", resumable=False)


def _tell_plan(job: CopyJob, target: str, *, as_json: bool) -> None:
    count, creates = job.count(), not job.outlook.exists
    if as_json:
        return print_json({"documents": count, "indexes": job.indexes, "creates": creates})
    new = ", which would be created" * creates
    tell(f"The checks passed, and nothing was written. {count:,} documents would go to {target!r}{new}.")
