"""The groups of options that several commands share."""

import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import pyarrow as pa
from typer import Option, prompt

from shardflight.cli.given import load_object, load_text
from shardflight.client import DEFAULT_TIMEOUT, DEFAULT_URI, Client, connect
from shardflight.errors import InvalidRequest, ShardflightError
from shardflight.options import ReadOptions, decode_schema
from shardflight.protocol.messages import PLAIN_KINDS
from shardflight.protocol.named import is_name
from shardflight.protocol.request import Consistency, EmptyFields, ReadPath, Values, search_bar_hint
from shardflight.scan import Scan

AsJson = Annotated[bool, Option("--json", help="Print JSON, for scripts.")]


def _option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **settings)


_server = functools.partial(_option, "Server")
_reading = functools.partial(_option, "How to read")
_selection = functools.partial(_option, "What to read")


@dataclass
class ServerFlags:
    uri: Annotated[
        str,
        _server(
            "A server's grpc:// address, a cluster's http(s):// one, or a snapshot repository's.",
            envvar="SHARDFLIGHT_URI",
        ),
    ] = DEFAULT_URI
    user: Annotated[
        str | None,
        _server("The password is SHARDFLIGHT_PASSWORD, or is asked for.", envvar="SHARDFLIGHT_USER"),
    ] = None
    ca: Annotated[Path | None, _server("A PEM file of certificates to trust.", envvar="SHARDFLIGHT_CA")] = (
        None
    )
    cert: Annotated[Path | None, _server("A certificate for mutual TLS.", envvar="SHARDFLIGHT_CERT")] = None
    key: Annotated[Path | None, _server("The key of --cert.", envvar="SHARDFLIGHT_KEY")] = None
    timeout: Annotated[
        float, _server("Seconds that a server may stay silent.", envvar="SHARDFLIGHT_TIMEOUT")
    ] = DEFAULT_TIMEOUT
    parallelism: Annotated[int | None, _server("Partitions to read at a time.")] = None

    def connect(self) -> Client:
        password = _secret("SHARDFLIGHT_PASSWORD")
        if self.user and password is None and sys.stdin.isatty():
            password = prompt(f"Password of {self.user}", hide_input=True, err=True)
        return connect(
            self.uri,
            user=self.user,
            password=password,
            token=None if self.user else _secret("SHARDFLIGHT_TOKEN"),
            api_key=None if self.user else _secret("SHARDFLIGHT_API_KEY"),
            ca=self.ca,
            cert=self.cert,
            key=self.key,
            timeout=self.timeout,
            parallelism=self.parallelism,
        )


@dataclass
class ReadFlags:
    arrays: Annotated[list[str] | None, _reading("Paths to read as lists, with commas between.")] = None
    empty_fields: Annotated[
        EmptyFields, _reading("What * does with fields that no document fills; `auto` drops over 100.")
    ] = "auto"
    keep_fields: Annotated[list[str] | None, _reading("Paths to keep even if they seem empty.")] = None
    types: Annotated[list[str] | None, _reading("PATH:TYPE, with a SQL type. Repeat it for more.")] = None
    schema: Annotated[
        Path | None,
        _reading("A file of `schema --save`, or an earlier export, whose schema the result must fit."),
    ] = None
    values: Annotated[
        Values | None,
        _reading("By default `source`, which loses nothing, for export; otherwise `exact`."),
    ] = None
    consistency: Annotated[Consistency, _reading("`committed` causes no flush, and may lag.")] = "fresh"
    read: Annotated[ReadPath, _reading("`local` fails rather than fall back to REST.")] = "auto"
    partitions: Annotated[int | None, _reading("Split large shards into at least this many in all.")] = None
    accelerate: Annotated[bool, _reading("Use covering and skipping indexes, views and proofs.")] = True
    max_time: Annotated[float | None, _reading("Seconds after which the whole read fails.")] = None

    def for_transfer(self) -> "ReadFlags":
        return dataclasses.replace(self, values=self.values or "source")

    def options(self) -> ReadOptions:
        return ReadOptions(
            arrays=split_names(self.arrays),
            empty_fields=self.empty_fields,
            keep_fields=split_names(self.keep_fields),
            types=dict(map(_typed_path, self.types or ())),
            schema=None if self.schema is None else _load_schema(self.schema),
            values=self.values,
            consistency=self.consistency,
            read=self.read,
            partitions=self.partitions,
            accelerate=self.accelerate,
            timeout=self.max_time,
        )


@dataclass
class SelectionFlags:
    columns: Annotated[
        list[str] | None, _selection("Field paths, with commas between.", "--columns", "-c")
    ] = None
    with_id: Annotated[bool, _selection("Include _id as the first column.", "--id/--no-id")] = True
    where: Annotated[str | None, _selection("A SQL condition.", "--where", "-w")] = None
    query: Annotated[str | None, _selection("Query DSL as JSON, or @FILE.", "--query", "-q")] = None
    sort: Annotated[list[str] | None, _selection("FIELD or FIELD:desc, with commas between.")] = None
    limit: Annotated[int | None, _selection("The most rows to read.", "--limit", "-n")] = None
    sample: Annotated[
        float | None, _selection("Keep about this share of the rows, such as 0.01.", metavar="FRACTION")
    ] = None
    seed: Annotated[int | None, _selection("Which sample: the same seed gives the same rows.")] = None
    spatial: Annotated[
        tuple[str, str, str] | None,
        _selection("Keep rows so related to WKT, GeoJSON or @FILE.", metavar="FIELD RELATION GEOMETRY"),
    ] = None
    join: Annotated[str | None, _selection("A spatial join as JSON, or @FILE.")] = None

    def reads_documents(self, client: Client, index: str) -> bool:
        return self.join is None and _has_ids(client, index)

    def scan(self, client: Client, index: str, reading: ReadFlags) -> Scan:
        options = reading.options()
        columns = split_names(self.columns)
        if columns is None and self.join is None and isinstance(saved := options["schema"], pa.Schema):
            columns = saved.names
        elif self.with_id and "_id" not in (columns or []) and _has_ids(client, index):
            columns = ["_id", *(columns or ["*"])]
        query = None if self.query is None else _load_query(self.query)
        return client.scan(
            index,
            columns=columns,
            where=self.where,
            query=query,
            sort=split_names(self.sort),
            limit=self.limit,
            sample=self._sampling(),
            spatial=None if self.spatial is None else _load_spatial(*self.spatial),
            join=None if self.join is None else load_object(self.join, "--join"),
            **options,
        )

    def _sampling(self) -> float | dict[str, float] | None:
        if self.seed is None:
            return self.sample
        if self.sample is None:
            raise InvalidRequest("--seed chooses a sample; give its size too, as in --sample 0.01.")
        return {"fraction": self.sample, "seed": self.seed}


def _has_ids(client: Client, name: str) -> bool:
    """Returns whether a name has documents. Whatever is wrong with the name, the read itself will say."""
    with suppress(ShardflightError):
        return not is_name(name) or all(each.kind not in PLAIN_KINDS for each in client.list(name))
    return True


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Shows Typer each dataclass parameter as the options that are its fields."""
    own = inspect.signature(command, eval_str=True).parameters.values()
    groups: dict[str, Any] = {
        each.name: each.annotation for each in own if dataclasses.is_dataclass(each.annotation)
    }
    parameters = [each for each in own if each.name not in groups]
    for group in groups.values():
        parameters += inspect.signature(group).parameters.values()

    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(
                **{field.name: values.pop(field.name) for field in dataclasses.fields(group)}
            )
        try:
            command(**values)
        except BrokenPipeError:
            # As other tools end under `| head`: quietly, with nothing left to flush.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            sys.exit(141)

    run.__name__ = command.__name__
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    signature = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in parameters])
    run.__signature__ = signature  # type: ignore[attr-defined]
    return run


def _secret(variable: str) -> str | None:
    if os.environ.get(variable) or not (path := os.environ.get(f"{variable}_FILE")):
        return os.environ.get(variable) or None
    try:
        return Path(path).read_text(encoding="utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise InvalidRequest(f"Cannot read {path}, which {variable}_FILE names: {cause}.") from None


def _typed_path(text: str) -> tuple[str, str]:
    path, _, kind = text.rpartition(":")
    if not path:
        raise InvalidRequest(f"--types takes PATH:TYPE, such as price:DOUBLE, not {text[:200]!r}.")
    return path, kind


def split_names(given: list[str] | None) -> list[str] | None:
    return [name.strip() for text in given or () for name in text.split(",") if name.strip()] or None


def _load_spatial(field: str, relation: str, geometry: str) -> dict[str, str]:
    return {"field": field, "relation": relation.lower(), "geometry": load_text(geometry, "--spatial")}


def _load_query(text: str) -> dict[str, Any]:
    if not text.lstrip().startswith(("{", "@")):
        raise InvalidRequest(f"--query needs a JSON object, or @FILE with one. {search_bar_hint(text)}")
    query = load_object(text, "--query")
    # A whole search body, as it is copied from a console.
    if "query" in query and (others := sorted(query.keys() - {"query"})):
        raise InvalidRequest(
            f"--query takes no {others[0]!r}; remove it, and use --limit, --sort or --columns."
        )
    body: dict[str, Any] = query.get("query", query)
    return body


def _load_schema(path: Path) -> pa.Schema:
    try:
        with path.open("rb") as file:
            magic = file.read(4)
        if magic == b"ARRO":
            return pa.ipc.open_file(path).schema.remove_metadata()
        if magic == b"PAR1":
            import pyarrow.parquet as pq

            # Parquet's own types are coarser than the Arrow schema that is stored beside them.
            return decode_schema(pq.read_metadata(path).metadata[b"ARROW:schema"]).remove_metadata()
        return decode_schema(path.read_bytes())
    except (OSError, ValueError, KeyError, TypeError, pa.ArrowException) as error:
        raise InvalidRequest(
            f"Cannot read a schema from {path} ({error}); "
            "write one with `shardflight schema INDEX --save FILE`."
        ) from error
