"""Chooses the kind of export and its format from the destination."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Callable

from msgspec.structs import replace

from shardflight.errors import InvalidRequest
from shardflight.export.folder import export_folder
from shardflight.export.formats import FormatName, format_of, make_format
from shardflight.export.job import Job, Tally
from shardflight.export.single import export_file, export_stream
from shardflight.export.store import Place
from shardflight.scan import Scan

STANDARD_OUTPUT = "-"
# These may lead to a file that the shell has opened, which must not be renamed over or cut.
_DESCRIPTOR = re.compile(r"/dev/std(out|err)|/(dev|proc/\w+)/fd/\d+")


def run_export(
    scan: Scan,
    destination: str,
    *,
    format_name: FormatName | None = None,
    overwrite: bool = False,
    guard_formulas: bool = True,
    warn: Callable[[str], None],
    tally: Tally,
) -> None:
    def prepare(name: FormatName, *, streaming: bool = False) -> Job:
        explanation = scan.explain()
        for warning in explanation["warnings"]:
            warn(warning)
        chosen = make_format(name, streaming=streaming, guard_formulas=guard_formulas)
        return Job(scan._connection, replace(scan._request, now=explanation["now"]), chosen, warn, tally)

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
        return export_folder(prepare(format_name or "parquet"), place, overwrite=overwrite)
    return export_file(
        prepare(format_name or format_of(place.path), streaming=place.path.endswith(".arrows")), place
    )


def _is_stream(path: str) -> bool:
    """A pipe, a device or an open descriptor."""
    is_special = os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)
    return is_special or _DESCRIPTOR.fullmatch(path) is not None
