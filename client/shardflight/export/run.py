"""Chooses the kind of export and its format from the destination."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from shardflight.connection import Connection
from shardflight.documents import definition_of, has_routing
from shardflight.errors import InvalidRequest, NotFound, PermissionDenied
from shardflight.export.folder import export_folder
from shardflight.export.formats import FormatName, format_of, make_format
from shardflight.export.job import Job, Tally, TimeUnit
from shardflight.export.rows import after_id, is_whole
from shardflight.export.single import export_file, export_stream
from shardflight.export.store import Place
from shardflight.request import Request
from shardflight.scan import Scan
from shardflight.write_protocol import IndexDefinition

STANDARD_OUTPUT = "-"
# These may lead to a file that the shell has opened, which must not be renamed over or cut.
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


def run_export(
    scan: Scan,
    destination: str,
    *,
    format_name: FormatName | None = None,
    overwrite: bool = False,
    keep_finished: bool = False,
    guard_formulas: bool = True,
    documents: bool = False,
    describe: bool | None = None,
    timestamps: TimeUnit | None = None,
    partition_by: Sequence[str] = (),
    warn: Callable[[str], None],
    tally: Tally,
) -> None:
    """With `documents`, the rows are those of an index, and the export adds what loading them back needs."""

    def prepare(name: FormatName, *, streaming: bool = False, is_folder: bool = False) -> Job:
        if not is_folder and (partition_by or keep_finished):
            flag = "--partition-by" if partition_by else "--keep-finished"
            raise InvalidRequest(f"{flag} needs a folder; end the destination in /.")
        explanation = scan.explain()
        for warning in explanation["warnings"]:
            warn(warning)
        request = replace(scan._request, now=explanation["now"])
        if documents:
            indexes = {partition["index"] for partition in explanation.get("partitions", ())}
            request = addressed(scan._connection, request, several_indexes=len(indexes) > 1)
        return Job(
            connection=scan._connection,
            asked=scan._request,
            request=request,
            format=make_format(name, streaming=streaming, guard_formulas=guard_formulas),
            warn=warn,
            tally=tally,
            documents=documents,
            definition=_definition(scan) if documents and describe is not False else None,
            describe=describe,
            timestamps=timestamps,
            partition_by=partition_by,
            keep_finished=keep_finished,
        )

    if not destination.strip():
        raise InvalidRequest("The destination is empty; name a file, a folder ending in /, or -.")
    if destination == STANDARD_OUTPUT:
        if format_name in ("parquet", "arrow") and sys.stdout.isatty():
            raise InvalidRequest(
                f"A terminal cannot show {format_name}; redirect the output, or name a file."
            )
        return export_stream(prepare(format_name or "ndjson", streaming=True), sys.stdout.buffer)
    if _is_stream(destination):
        with open(destination, "ab") as pipe:
            return export_stream(prepare(format_name or format_of(destination), streaming=True), pipe)
    place = Place.parse(destination)
    if destination.partition("?")[0].endswith("/") or place.is_folder():
        return export_folder(prepare(format_name or "parquet", is_folder=True), place, overwrite=overwrite)
    return export_file(
        prepare(format_name or format_of(place.path), streaming=place.path.endswith(".arrows")), place
    )


def addressed(connection: Connection, request: Request, *, several_indexes: bool) -> Request:
    """The request with the columns that tell its documents apart, where their ids alone do not."""
    if "_id" not in (request.columns or []) or request.schema is not None:
        return request
    if several_indexes and is_whole(request):
        request = after_id(request, "_index")
    return after_id(request, "_routing") if has_routing(connection, request) else request


def _definition(scan: Scan) -> IndexDefinition | None:
    if is_whole(scan._request):
        with suppress(PermissionDenied, NotFound):
            return definition_of(scan._connection, scan._request.index or "")
    return None


def _is_stream(path: str) -> bool:
    """A pipe, a device or an open descriptor."""
    is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return is_special or _DESCRIPTOR.fullmatch(path) is not None
