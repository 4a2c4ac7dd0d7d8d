"""The commands `define`, `drop` and `definitions`."""

import sys
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import replace
from typing import Annotated, Any

from rich.filesize import decimal
from typer import Argument, Option

from shardflight.cli.arguments import AsJson, ServerFlags, split_names
from shardflight.cli.given import load_object
from shardflight.cli.load import ParseFlags
from shardflight.cli.terminal import print_json, print_table, tell
from shardflight.client import Client
from shardflight.errors import InvalidRequest
from shardflight.protocol.collection import CollectionFormat
from shardflight.protocol.definitions import KINDS, DefinitionState

Name = Annotated[str, Argument(help="The definition's name.")]

_PROGRESS_SECONDS = 2.0


def define(
    kind: Annotated[str, Argument(help=f"One of {', '.join(KINDS)}.")],
    name: Name,
    server: ServerFlags,
    parsing: ParseFlags,
    index: Annotated[str | None, Option(help="The index or pattern of a covering or skipping index.")] = None,
    columns: Annotated[
        list[str] | None,
        Option("--columns", "-c", help="Paths with commas between; for a skipping index, PATH:SUMMARY."),
    ] = None,
    sql: Annotated[str | None, Option(help="A view's SELECT.")] = None,
    files: Annotated[str | None, Option(help="The folder or bucket of an external collection.")] = None,
    file_format: Annotated[CollectionFormat | None, Option("--format", "-f", help="Of those files.")] = None,
    template: Annotated[str | None, Option(help="Folders as columns, such as logs/{year:int}.")] = None,
    sample_mib: Annotated[int | None, Option(help="How much of the files to infer types from.")] = None,
    split: Annotated[bool, Option(help="Whether a large file may be read in parts.")] = True,
    prefix: Annotated[str | None, Option(help="List only the keys that start so.")] = None,
    include: Annotated[list[str] | None, Option(help="A wildcard for keys to read; repeatable.")] = None,
    exclude: Annotated[list[str] | None, Option(help="A wildcard for keys to skip; repeatable.")] = None,
    more: Annotated[
        str | None, Option("--keys", help="Any keys of the definition as JSON, or @FILE.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    kind = kind.lower().replace("-", "_")
    keys = {
        "index": index,
        "columns": columns and _columns(kind, columns),
        "sql": sql,
        "uri": files,
        "format": file_format,
        "template": template,
        "sample_mib": sample_mib,
        **_parsing_keys(parsing),
        "prefix": prefix,
        "include": include,
        "exclude": exclude,
    }
    given = {} if more is None else load_object(more, "--keys")
    if not given.keys().isdisjoint(("kind", "name")):
        raise InvalidRequest("--keys takes a JSON object, without 'kind' and 'name'.")
    given |= {key: value for key, value in keys.items() if value}
    given |= {} if split else {"split": False}
    pool = ThreadPoolExecutor(1)
    with server.connect() as client:
        defining = pool.submit(client.define, kind, name, **given)
        while not wait([defining], _PROGRESS_SECONDS).done:
            if sys.stderr.isatty():
                _tell_progress(client, name)
    return print_json(defining.result()) if as_json else _print([defining.result()])


def drop(name: Name, server: ServerFlags) -> None:
    with server.connect() as client:
        client.drop(name)


def definitions(server: ServerFlags, as_json: AsJson = False) -> None:
    with server.connect() as client:
        found = client.list_definitions()
    return print_json(found) if as_json else _print(found)


def _columns(kind: str, given: list[str]) -> list[str] | dict[str, str]:
    names = split_names(given) or []
    if kind != "skipping_index":
        return names
    if not all(":" in name for name in names):
        raise InvalidRequest("Write each column as PATH:min_max, PATH:value_set or PATH:bloom.")
    return {path: summary.lower() for path, _, summary in (name.rpartition(":") for name in names)}


def _parsing_keys(parsing: ParseFlags) -> dict[str, Any]:
    """Returns the keys for those flags that were given, since only a collection takes any."""
    text, usual = replace(parsing, types=None).options(), ParseFlags().options()
    if not all("=" in each for each in parsing.types or ()):
        raise InvalidRequest("--type needs COLUMN=TYPE.")
    return {
        "types": dict(each.rsplit("=", 1) for each in parsing.types or ()),
        **{key: getattr(text, key) for key in vars(parsing) if getattr(text, key) != getattr(usual, key)},
    }


def _tell_progress(client: Client, name: str) -> None:
    for state in client.list_definitions():
        if state.name == name:
            tell(f"Built {state.built_segments:,} of {state.segments:,} segments, {decimal(state.bytes)}.")


def _print(states: list[DefinitionState]) -> None:
    rows = [
        (
            each.name,
            each.kind,
            each.state,
            f"{each.built_segments:,}/{each.segments:,}" if each.segments else None,
            f"{each.coverage:.1%}" if each.rows else None,
            decimal(each.bytes) if each.segments else None,
            each.problem,
        )
        for each in states
    ]
    print_table(["name", "kind", "state", "segments", "coverage", "size", "problem"], rows)
