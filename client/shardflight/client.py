"""The entry point: `connect`, and the client that it returns."""

from __future__ import annotations

import builtins
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self, Unpack
from urllib.parse import unquote, urlsplit

import msgspec
import pyarrow as pa

from shardflight.connection import Connection, ConnectionSettings
from shardflight.errors import InvalidRequest
from shardflight.mirror.options import MirrorOptions, RowOptions
from shardflight.mirror.results import Comparison, MirrorRound
from shardflight.options import ReadOptions, ScanOptions, build_request, encode_schema
from shardflight.private_server import PrivateServer
from shardflight.protocol.definitions import DefinitionList, DefinitionState, DropBody, definition_from
from shardflight.protocol.messages import (
    COMPRESSIONS,
    Diagnosis,
    LeaseList,
    LeaseState,
    RepositoryBody,
    SnapshotList,
    SnapshotState,
)
from shardflight.protocol.operations import KillBody, QueryList, QueryState, Status
from shardflight.scan import Scan, opened_if_scan
from shardflight.writing.results import WriteResult
from shardflight.writing.write import WriteOptions, write_data

DEFAULT_URI = "grpc://127.0.0.1:8815"
DEFAULT_TIMEOUT = 300.0
_DEFAULT_PORT = 8815
_REPOSITORY = re.compile(r"(s3a?|gc?s|abfss?|file)://|[/~]|\.\.?(/|$)")
_BUILD_SECONDS = 7 * 86_400.0


@dataclass(frozen=True)
class IndexInfo:
    name: str
    kind: str
    rows: int | None


class Client:
    """A connection to Shardflight, made by `connect`.

    It is safe in threads. Closing it ends its reads and releases their leases.
    """

    def __init__(self, connection: Connection, address: str) -> None:
        self._connection = connection
        self._address = address

    def scan(self, index: str, **options: Unpack[ScanOptions]) -> Scan:
        """Describes a read of an index, alias, data stream, pattern or comma list. Nothing runs yet."""
        return Scan(self._connection, build_request({"index": index, **options}))

    def sql(self, text: str, **options: Unpack[ReadOptions]) -> Scan:
        """Describes one SELECT over indexes. Nothing runs yet."""
        return Scan(self._connection, build_request({"sql": text, **options}))

    def write(self, index: str | None, data: object, **options: Unpack[WriteOptions]) -> WriteResult:
        """Writes anything with `__arrow_c_stream__`. After an early end, `WriteError` tells what is safe."""
        return write_data(self._connection, index, opened_if_scan(data), options)

    def mirror(
        self,
        index: str,
        target: str | os.PathLike[str],
        *,
        to: Client | None = None,
        **options: Unpack[MirrorOptions],
    ) -> MirrorRound:
        """Brings a Delta table, an Iceberg table or an index of `to` up to date with an index, once."""
        from shardflight.mirror.job import MirrorJob

        return MirrorJob(
            self._connection, index, to._connection if to else None, os.fspath(target), options
        ).run_round()

    def verify(
        self,
        index: str,
        target: str | os.PathLike[str],
        *,
        to: Client | None = None,
        **options: Unpack[RowOptions],
    ) -> Comparison:
        """Compares an index with its mirror, or with another index here or of `to`, by content."""
        from shardflight.mirror.verification import verify

        return verify(self._connection, index, to._connection if to else None, target, options)

    def list(self, pattern: str = "") -> builtins.list[IndexInfo]:
        """Returns the indexes, aliases and data streams, sorted by name."""
        flights = self._connection.call(
            lambda channel, options: [*channel.list_flights(pattern.encode(), options)]
        )
        found = (
            IndexInfo(
                info.descriptor.path[0].decode(),
                msgspec.json.decode(info.app_metadata)["kind"],
                info.total_records if info.total_records >= 0 else None,
            )
            for info in flights
        )
        return sorted(found, key=lambda index: index.name)

    def define(self, kind: str, name: str, **keys: Any) -> DefinitionState:
        """Adds a covering or skipping index, a view or a collection. Returns when it is built."""
        if isinstance(keys.get("schema"), pa.Schema):
            keys["schema"] = encode_schema(keys["schema"])
        body = msgspec.json.encode(definition_from({**keys, "kind": kind, "name": name}))
        reply = self._connection.action("define", body, timeout=_BUILD_SECONDS)
        return msgspec.json.decode(reply, type=DefinitionState)

    def drop(self, name: str) -> None:
        self._connection.action("drop", msgspec.json.encode(DropBody(name)))

    def list_definitions(self) -> builtins.list[DefinitionState]:
        reply = self._connection.action("list_definitions")
        return msgspec.json.decode(reply, type=DefinitionList).definitions

    def leases(self) -> builtins.list[LeaseState]:
        return msgspec.json.decode(self._connection.action("list_leases"), type=LeaseList).leases

    def status(self) -> Status:
        """Returns the versions, the security mode, and each server's health, load and memory."""
        return msgspec.json.decode(self._connection.action("status"), type=Status)

    def queries(self) -> builtins.list[QueryState]:
        """Returns the reads of all servers, the oldest first."""
        return msgspec.json.decode(self._connection.action("list_queries"), type=QueryList).queries

    def kill(self, id: str) -> None:
        """Ends a read for good, by the id that `queries` gives."""
        self._connection.action("kill", msgspec.json.encode(KillBody(id)))

    def snapshots(self, repository: str = "", *, sizes: bool = True) -> builtins.list[SnapshotState]:
        """Returns the snapshots of one repository or of all, oldest first. Without `sizes` it is quicker."""
        reply = self._connection.action(
            "list_snapshots", msgspec.json.encode(RepositoryBody(repository, sizes))
        )
        return msgspec.json.decode(reply, type=SnapshotList).snapshots

    def doctor(self) -> Diagnosis:
        """Returns for each data node whether it is read from disk and, if not, why and how to mend it."""
        return msgspec.json.decode(self._connection.action("doctor"), type=Diagnosis)

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client({self._address!r})"


def connect(
    uri: str = DEFAULT_URI,
    *,
    user: str | None = None,
    password: str | None = None,
    token: str | None = None,
    api_key: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    cert: str | os.PathLike[str] | None = None,
    key: str | os.PathLike[str] | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    parallelism: int | None = None,
    compression: Literal["lz4", "zstd"] | None = None,
) -> Client:
    """Connects to a server's `grpc` or `grpc+tls` address, a cluster's `http(s)` one, or a repository.

    For a cluster or a repository (`s3://`, `gs://`, `abfs://`, `file://`), a private server runs as a child.
    The caller is known by `user` and `password`, a bearer `token` or an `api_key`.
    `ca` is a PEM file, as are `cert` and `key` for mutual TLS.
    `timeout` is the seconds that a server may stay silent, not a cap on a read.
    `parallelism` is how many partitions one read takes at a time.
    `compression` is of the rows that come from a server on another host, for a slow network.
    """
    repository = uri.strip() if _REPOSITORY.match(uri.strip()) else None
    # A store's address may hold keys, so only its scheme is shown.
    shown = f"{uri.strip().partition('://')[0]}://..." if "://" in uri else uri
    uri, written_user, written_password = (shown, None, None) if repository else _parse_address(uri)
    user, password = user or written_user, password or written_password
    if password is not None and user is None:
        raise InvalidRequest("A password was given without a user; give both.")
    if timeout is not None and not 0 < timeout < 1e9:
        raise InvalidRequest("The timeout must be a positive number of seconds.")
    if parallelism is None:
        parallelism = min(32, max(8, 2 * (os.cpu_count() or 1)))
    elif parallelism < 1:
        raise InvalidRequest("The parallelism must be 1 or more.")
    if compression not in (None, *COMPRESSIONS):
        raise InvalidRequest(f"The compression must be {' or '.join(map(repr, COMPRESSIONS))}, or None.")
    if sum(each is not None for each in (user, token, api_key)) > 1:
        raise InvalidRequest("Give only one of a user, a token and an API key.")
    if (cert is None) != (key is None):
        raise InvalidRequest("A client certificate and its key go together; give both.")
    token, api_key = _one_line(token, "token"), _one_line(api_key, "API key")
    paths = [None if each is None else Path(each).expanduser().absolute() for each in (ca, cert, key)]
    authorities, certificate, private_key = map(_read_pem, paths, ("CA", "certificate", "key"))
    if repository is not None:
        server = PrivateServer.of_repository(repository)
        return Client(Connection(ConnectionSettings(server.uri, timeout, parallelism), server), uri)
    if uri.startswith("http"):
        account = {"USER": user, "PASSWORD": password, "TOKEN": token, "API_KEY": api_key}
        server = PrivateServer.of_cluster(
            uri, {**account, **dict(zip(("CA", "CERT", "KEY"), paths, strict=True))}
        )
        return Client(Connection(ConnectionSettings(server.uri, timeout, parallelism), server), uri)
    if any(paths) and not uri.startswith("grpc+tls"):
        given = "CA" if ca else "certificate"
        raise InvalidRequest(f"A {given} was given, but {uri} does not use TLS; write grpc+tls:// instead.")
    header = f"Bearer {token}" if token else f"ApiKey {api_key}" if api_key else None
    settings = ConnectionSettings(
        uri, timeout, parallelism, user, password, authorities, header, certificate, private_key, compression
    )
    return Client(Connection(settings), uri)


def _one_line(secret: str | None, what: str) -> str | None:
    """Returns the secret without blanks around it. gRPC would abort the process at any but plain ASCII."""
    if secret is not None and not ((secret := secret.strip()) and secret.isascii() and secret.isprintable()):
        raise InvalidRequest(f"The {what} is not one line of ASCII; give it as it was issued.")
    return secret


def _read_pem(path: Path | None, what: str) -> bytes | None:
    try:
        return None if path is None else path.read_bytes()
    except OSError as error:
        raise InvalidRequest(f"Cannot read the {what} file {path}: {error.strerror}.") from error


def _parse_address(text: str) -> tuple[str, str | None, str | None]:
    """Returns the normalised address, and the user and password that were written into it."""
    text = text.strip()
    if text.startswith("grpc+unix://"):
        return text, None, None
    # The text is not repeated: it may hold a password.
    refusal = InvalidRequest(
        "The address is not valid. Give a server's, as grpc://HOST:PORT or grpc+tls://HOST:PORT, "
        "a cluster's, as http(s)://HOST:PORT, or a snapshot repository's, as s3://BUCKET/PATH or file:///PATH."
    )
    try:
        parts = urlsplit(text if "://" in text else f"grpc://{text}")
        port = parts.port
    except ValueError:
        raise refusal from None
    scheme = parts.scheme.removesuffix("+tcp")
    if scheme not in ("grpc", "grpc+tls", "http", "https") or not parts.hostname:
        raise refusal
    address = f"{scheme}://{parts.netloc.rpartition('@')[2]}"
    if scheme.startswith("http"):
        address += parts.path.rstrip("/")
    elif port is None:
        address = f"{address.removesuffix(':')}:{_DEFAULT_PORT}"
    return address, parts.username and unquote(parts.username), parts.password and unquote(parts.password)
