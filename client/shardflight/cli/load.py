"""The command `load`."""

import os
import shutil
import sys
import tempfile
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, get_args
from zoneinfo import available_timezones

from typer import Argument, Option

from shardflight.cli.arguments import ServerFlags
from shardflight.cli.given import load_object
from shardflight.cli.write_options import WriteFlags, warn
from shardflight.errors import InvalidRequest, suggest
from shardflight.formats.dialect import checked_delimiter
from shardflight.formats.source import ColumnType, File, FileFormat, OptionStyle, TextOptions
from shardflight.loading.folders import files_below, without_repeats
from shardflight.protocol.collection import Dashes, DateNumbers, DateOrder, DecimalMark, Edges, Totals
from shardflight.writing.results import WriteResult
from shardflight.writing.write import WriteOptions

_EXAMPLE = '{"mappings": {"properties": {"location": {"type": "geo_point"}}}}'


def _text(text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel="How to read the files", **settings)


def _key(text: str, *names: str) -> Any:
    return Option(*names, help=text, metavar="COLUMN", rich_help_panel="How to write")


@dataclass
class ParseFlags:
    encoding: Annotated[str, _text("Of CSV and JSON, such as cp1252 or utf-16.")] = "utf-8"
    delimiter: Annotated[str | None, _text("One character, or `tab`. By default it is found.")] = None
    header_line: Annotated[int | None, _text("The header's line, from 1.", min=1)] = None
    names: Annotated[str | None, _text("For a file without a header, with commas between.")] = None
    dates: Annotated[DateOrder | None, _text("The order of day, month and year.")] = None
    decimal: Annotated[DecimalMark | None, _text("What stands before the decimals.")] = None
    timezone: Annotated[str, _text("Of CSV times that name none, such as Europe/Paris.")] = "UTC"
    date_numbers: Annotated[DateNumbers | None, _text("What a number means in a column of dates.")] = None
    totals: Annotated[Totals | None, _text("What to do with a row of totals.")] = None
    dashes: Annotated[Dashes | None, _text("What a lone - means in text; Kibana writes it for null.")] = None
    edges: Annotated[Edges | None, _text("Takes a shape's spherical edges for straight ones.")] = None
    types: Annotated[
        list[str] | None, _text(f"COLUMN=TYPE, one of {', '.join(get_args(ColumnType))}.", "--type")
    ] = None

    def options(self) -> TextOptions:
        if self.timezone != "UTC" and self.timezone not in (zones := available_timezones()):
            raise InvalidRequest(f"There is no time zone {self.timezone!r}.{suggest(self.timezone, zones)}")
        types: dict[str, Any] = {}
        for given in self.types or ():
            name, _, kind = given.rpartition("=")
            if not name or kind not in get_args(ColumnType):
                raise InvalidRequest(
                    f"--type needs COLUMN=TYPE, where TYPE is one of {', '.join(get_args(ColumnType))}. "
                    f"For a field type of OpenSearch, give a mapping: --create '{_EXAMPLE}'."
                )
            types[name] = kind
        delimiter = self.delimiter and checked_delimiter(self.delimiter)
        names = None if self.names is None else [name.strip() for name in self.names.split(",")]
        keys: dict[str, Any] = {**vars(self), "delimiter": delimiter, "names": names, "types": types}
        return TextOptions(**keys, note=warn)


def load(
    index: Annotated[str, Argument(help="An index, alias or data stream. A missing index is created.")],
    paths: Annotated[
        list[str], Argument(metavar="FILE...", help="Files, folders of files, or - for standard input.")
    ],
    writing: WriteFlags,
    parsing: ParseFlags,
    server: ServerFlags,
    file_format: Annotated[FileFormat | None, _text("By default from the suffix.", "--format", "-f")] = None,
    id_column: Annotated[str | None, _key("Holds the ids. By default _id, or they are made.", "--id")] = None,
    routing: Annotated[str | None, _key("Holds the routing. By default _routing.", "--routing")] = None,
    version: Annotated[str | None, _key("Holds external versions.", "--version")] = None,
    index_column: Annotated[str | None, _key("Holds each row's index; INDEX takes rows without.")] = None,
    create: Annotated[
        str | None,
        Option(
            metavar="JSON|@FILE",
            help="The `mappings` and `settings` of a missing index. Other fields are mapped from the files.",
            rich_help_panel="How to write",
        ),
    ] = None,
    resume: Annotated[
        str | None, Option(metavar="TOKEN", help="Go on where a load of the same files ended.")
    ] = None,
) -> None:
    from shardflight.loading.job import LoadJob

    definition = None if create is None else _definition(create)
    with ExitStack() as stack:
        job = LoadJob(_files(paths, stack), file_format, parsing.options())
        client = stack.enter_context(server.connect())

        def write(options: WriteOptions) -> WriteResult:
            keys = WriteOptions(id=id_column, routing=routing, version=version, index_column=index_column)
            return job.run(client, index, {**options, **keys, "create": definition, "resume": resume})

        writing.run(write, place=lambda error: job.place(error.row), resumable=True)


def _definition(given: str) -> dict[str, Any]:
    definition = load_object(given, "--create")
    if "properties" in definition:
        raise InvalidRequest(f"--create needs 'properties' inside 'mappings', as in {_EXAMPLE}.")
    return definition


def _files(arguments: list[str], stack: ExitStack) -> list[File]:
    paths: list[Path] = []
    names: dict[Path, str] = {}
    for given in arguments:
        path = Path(given)
        if given != "-" and not path.exists():
            raise InvalidRequest(f"There is no file {given!r}.")
        if given != "-" and path.is_dir():
            if not (members := [*files_below(path)]):
                raise InvalidRequest(f"The folder {given!r} has no files.")
            paths += members
        elif given != "-" and path.is_file():
            paths.append(path)
        else:
            # A file is read more than once, and a pipe cannot be.
            spool = stack.enter_context(tempfile.NamedTemporaryFile(suffix="".join(path.suffixes)))  # noqa: SIM115
            source = sys.stdin.buffer if given == "-" else stack.enter_context(path.open("rb"))
            shutil.copyfileobj(source, spool)
            spool.flush()
            paths.append(Path(spool.name))
            names[paths[-1]] = "standard input" if given == "-" else given
    return [_file(path, names.get(path, str(path))) for path in without_repeats(paths)]


def _file(path: Path, name: str) -> File:
    return File(os.path.abspath(path), name, style=OptionStyle.FLAGS)
