"""Refuses the files of Delta, Hudi and Iceberg tables. Only a table's log tells which of their rows count."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import pyarrow.parquet as pq

from flight_server.storage.roots import Roots
from flight_server.storage.stores import Entry, side_by_side
from shardflight.errors import InvalidRequest, PermissionDenied

_KINDS = {"_delta_log/": "a Delta", ".hoodie/": "a Hudi", "metadata/": "an Iceberg"}
_FOOTER_KEYS = {b"iceberg.schema": "an Iceberg", b"hoodie_min_record_key": "a Hudi"}
_LOG = re.compile(r"(.*?/|)(_delta_log/|\.hoodie/|metadata/(?=[^/]+\.metadata\.json(?:\.gz)?\Z))", re.DOTALL)


def check_no_table(
    entries: Sequence[Entry], seen: Iterable[str], path_of: Callable[[str], str] = str
) -> None:
    """Refuses entries below a table's log. `seen` has the paths listed, as `path_of` makes them of keys."""
    # A search for each mark is many times quicker than the pattern.
    marked = (path for path in seen if "_delta_log/" in path or ".hoodie/" in path or ".metadata." in path)
    logs = {found[1]: found[2] for found in map(_LOG.match, marked) if found}
    for entry in entries if logs else ():
        path = path_of(entry.key)
        for folder in _folders_above(path):
            # The log's own files may be read.
            if folder in logs and not path.startswith(folder + logs[folder]):
                raise InvalidRequest(f"{entry.key}: {_belongs_to(_KINDS[logs[folder]])}")


def check_no_table_around(
    roots: Roots, uri: str, prefix: str, entries: Sequence[Entry], linked: Mapping[str, str]
) -> None:
    """Refuses entries whose table begins above the listing, or above the place that a link leads to."""
    if not entries:
        return
    outer, above = roots.widest(uri)

    def path_of(key: str) -> str:
        own = linked.get(key, key)
        return own[1:] if key in linked and own.startswith("/") else above + own

    def files_in(folder: str) -> list[Entry]:
        try:
            return outer.listed(folder, recursive=False)[0]
        except PermissionDenied:  # credentials may be for the collection alone
            return []

    # A listing shows the log in its own first folder, unless the prefix names only a part of that.
    folders = {*_folders_above(above + prefix)} - {above + prefix}
    for holder in {path_of(key).rpartition("/")[0] for key in linked}:
        folders.update(_folders_above(f"{holder}/"))
    logs = [folder + log for folder in sorted(folders) for log in _KINDS]
    seen = [entry.key for files in side_by_side(outer, files_in, logs) for entry in files]
    check_no_table(entries, seen, path_of)


def table_in_footer(metadata: pq.FileMetaData) -> str | None:
    """Returns why a Parquet file is refused, if its writer has marked it as a table's."""
    if (metadata.created_by or "").startswith("delta-rs"):
        return _belongs_to("a Delta")
    keys = metadata.metadata or {}
    # Arrow keeps the keys of a file that it writes out anew, and adds its own.
    kinds = [kind for key, kind in _FOOTER_KEYS.items() if key in keys and b"ARROW:schema" not in keys]
    return _belongs_to(kinds[0]) if kinds else None


def _belongs_to(kind: str) -> str:
    return (
        f"it belongs to {kind} table, whose files also hold deleted and replaced rows. Write the table out "
        "as plain Parquet, or 'exclude' its folder."
    )


def _folders_above(path: str) -> Iterator[str]:
    yield ""
    yield from (path[: slash.end()] for slash in re.finditer("/", path))
