"""Puts a server together from its runtime and its connectors."""

from __future__ import annotations

import logging
from collections.abc import Callable
from pathlib import Path

from flight_server.connectors.cluster.access import ClusterAuthenticator
from flight_server.connectors.cluster.api.connection import Connection
from flight_server.connectors.cluster.api.shared_document import SharedDocument
from flight_server.connectors.cluster.connector import cluster_connector
from flight_server.connectors.files.connector import files_connector
from flight_server.connectors.repository.connector import repository_connector
from flight_server.lucene.engine import LuceneEngine
from flight_server.lucene.installation import UnsupportedEngine
from flight_server.runtime.document_file import DocumentFile
from flight_server.runtime.runtime import Runtime
from flight_server.runtime.settings import Settings
from flight_server.spi.connector import Connector
from flight_server.spi.tagged import check_tags
from flight_server.telemetry.logs import fields
from shardflight.errors import InvalidRequest

_log = logging.getLogger(__name__)

# Further kinds of table. Their names are looked up before those of the built-in ones.
PLUGINS: list[Callable[[Runtime], Connector]] = []


def assemble(settings: Settings, connection: Connection | None) -> Runtime:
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
    engine = _engine(runtime, settings.engine_home) if settings.engine_home else None
    if home := settings.repositories and (settings.engine_home or settings.repository_engine):
        reader = engine or _engine(runtime, home)
        if isinstance(reader, UnsupportedEngine):
            raise InvalidRequest(f"--repository cannot be read, as {reader}; name another --engine-home.")
        runtime.connectors.append(repository_connector(runtime, reader))
    if connection is not None:
        runtime.connectors.append(cluster_connector(runtime, connection, engine))
    runtime.connectors.append(files_connector(runtime))
    runtime.connectors[:0] = [make(runtime) for make in PLUGINS]
    check_tags()
    return runtime


def _engine(runtime: Runtime, home: Path) -> LuceneEngine | UnsupportedEngine:
    try:
        return LuceneEngine(runtime, home)
    except UnsupportedEngine as unsupported:
        _log.warning("No disk can be read, so reads go over REST", extra=fields(cause=str(unsupported)))
        return unsupported
