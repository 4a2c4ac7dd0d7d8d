"""Puts a server together from its runtime and its connectors."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path

import pyarrow as pa

from flight_server.connectors.cluster.access import ClusterAuthenticator
from flight_server.connectors.cluster.api.connection import Connection
from flight_server.connectors.cluster.api.shared_document import SharedDocument
from flight_server.connectors.cluster.connector import cluster_connector
from flight_server.connectors.files.connector import files_connector
from flight_server.connectors.repository.connector import repository_connector
from flight_server.lucene.engine import LuceneEngine
from flight_server.lucene.errors import KernelError
from flight_server.lucene.installation import UnsupportedEngine
from flight_server.lucene.warm_up import warm_up
from flight_server.operators.duck import TABLE, evaluate, internal_name
from flight_server.planner.syntax.parsing import parse
from flight_server.runtime.document_file import DocumentFile
from flight_server.runtime.runtime import Runtime
from flight_server.runtime.settings import Settings
from flight_server.spi.connector import Connector
from flight_server.spi.tagged import check_tags
from flight_server.telemetry.logs import fields
from shardflight.errors import InvalidRequest, ShardflightError

_log = logging.getLogger(__name__)

# Further kinds of table. Their names are looked up before those of the built-in ones.
PLUGINS: list[Callable[[Runtime], Connector]] = []


def assemble(settings: Settings, connection: Connection | None, warms_up: bool = False) -> Runtime:
    """Returns a server's runtime. `connection` is None if it has no cluster."""
    if connection is None:
        file = DocumentFile(settings.state_dir / "definitions.json")
        runtime = Runtime(settings, file, None)
        runtime.health.keepers.append(file.keep)
    else:
        authenticator = (
            None if settings.auth_ttl is None else ClusterAuthenticator(connection, settings.auth_ttl)
        )
        runtime = Runtime(settings, SharedDocument(connection), authenticator)
    if warms_up:
        _warm_up_sql()
    engine = _engine(runtime, settings.engine_home, warms_up) if settings.engine_home else None
    if home := settings.repositories and (settings.engine_home or settings.repository_engine):
        reader = engine or _engine(runtime, home, warms_up)
        if isinstance(reader, UnsupportedEngine):
            raise InvalidRequest(f"--repository cannot be read, as {reader}; name another --engine-home.")
        runtime.connectors.append(repository_connector(runtime, reader))
    if connection is not None:
        runtime.connectors.append(cluster_connector(runtime, connection, engine))
    runtime.connectors.append(files_connector(runtime))
    runtime.connectors[:0] = [make(runtime) for make in PLUGINS]
    check_tags()
    return runtime


def _warm_up_sql() -> None:
    """Opens DuckDB and has the parsers load what they need, which the first `where` would wait for."""
    condition = f"{internal_name(0)} >= 1"
    parse(condition, "'where'", 0)
    evaluate(f"SELECT count(*) FROM {TABLE} WHERE {condition}", pa.table({"number": [1]}))


def _engine(runtime: Runtime, home: Path, warms_up: bool) -> LuceneEngine | UnsupportedEngine:
    try:
        engine = LuceneEngine(runtime, home)
    except UnsupportedEngine as unsupported:
        _log.warning("No disk can be read, so reads go over REST", extra=fields(cause=str(unsupported)))
        return unsupported
    if warms_up:
        try:
            warm_up(engine.readers.kernel, runtime.settings.state_dir)
            _log.info("Warmed up")
        except (ShardflightError, KernelError, OSError) as error:
            _log.warning("The warm-up failed, so first reads will be slower", extra=fields(cause=str(error)))
    return engine
