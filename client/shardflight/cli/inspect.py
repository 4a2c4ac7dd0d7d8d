"""The commands that describe: `ls`, `snapshots`, `schema`, `explain`, `leases` and `doctor`."""

import re
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from shardflight.cli.arguments import AsJson, ReadFlags, SelectionFlags, ServerFlags
from shardflight.cli.terminal import print_json, print_table, printable, tell
from shardflight.errors import InvalidRequest
from shardflight.export.columns import for_documents
from shardflight.options import encode_schema
from shardflight.protocol.arrow_types import type_name
from shardflight.scan import Scan

Index = Annotated[str, Argument(help="An index, alias, data stream, pattern or comma list.")]

_SELECT = re.compile(r"[\s(]*(select|with|from)\s", re.IGNORECASE)


def ls(
    server: ServerFlags,
    pattern: Annotated[str, Argument(help="Such as 'logs-*'.")] = "",
    as_json: AsJson = False,
) -> None:
    with server.connect() as client:
        found = client.list(pattern)
    if as_json:
        return print_json(found)
    print_table(["name", "kind", "rows"], [(index.name, index.kind, index.rows) for index in found])


def schema(
    index: Index,
    selection: SelectionFlags,
    reading: ReadFlags,
    server: ServerFlags,
    save: Annotated[
        Path | None, Option(help="Write the schema of an export to a file, for `export --schema`.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    with server.connect() as client:
        scan = selection.scan(client, index, reading if save is None else reading.for_transfer())
        if save is not None and selection.reads_documents(client, index):
            indexes = {partition["index"] for partition in scan.explain()["partitions"]}
            scan = Scan(scan._connection, for_documents(scan._connection, scan._request, indexes))
        found = scan.schema
    if save is not None:
        save.write_text(encode_schema(found) + "\n")
    if as_json:
        return print_json([{"name": field.name, "type": type_name(field)} for field in found])
    print_table(["column", "type"], [(field.name, type_name(field)) for field in found])


def explain(
    target: Annotated[str, Argument(help="An index, or a SELECT.")],
    selection: SelectionFlags,
    reading: ReadFlags,
    server: ServerFlags,
    as_json: AsJson = False,
) -> None:
    is_sql = _SELECT.match(target)
    if is_sql and selection != SelectionFlags():
        raise InvalidRequest("A SELECT takes no options for what to read; say it in the SELECT instead.")
    with server.connect() as client:
        scan = client.sql(target, **reading.options()) if is_sql else selection.scan(client, target, reading)
        explanation = scan.explain()
    if as_json:
        return print_json(explanation)
    for section in ("partitions", "columns", "filters", "structures"):
        if entries := explanation.get(section):
            keys = list(dict.fromkeys(key for entry in entries for key in entry))
            print(f"{section.capitalize()}:")
            print_table(keys, [[entry.get(key) for key in keys] for entry in entries])
            print()
    for section in ("steps", "notes", "warnings"):
        for line in explanation[section]:
            print(f"{section.removesuffix('s')}: {printable(line)}")


def leases(server: ServerFlags, as_json: AsJson = False) -> None:
    with server.connect() as client:
        found = client.leases()
    if as_json:
        return print_json(found)
    rows = [
        (each.lease, ",".join(each.nodes), f"{datetime.fromtimestamp(each.expires, UTC):%Y-%m-%dT%H:%M:%SZ}")
        for each in found
    ]
    print_table(["lease", "nodes", "expires"], rows)


def snapshots(
    server: ServerFlags,
    repository: Annotated[str, Argument(help="Its name on the server; by default, all.")] = "",
    sizes: Annotated[
        bool, Option(help="Add up each snapshot's files, which takes a request a shard.")
    ] = True,
    as_json: AsJson = False,
) -> None:
    with server.connect() as client:
        found = client.snapshots(repository, sizes=sizes)
    if as_json:
        return print_json(found)
    rows = [
        (
            f"{it.repository}/{it.name}".lstrip("/"),
            it.state,
            it.started and f"{it.started:%Y-%m-%dT%H:%M:%SZ}",
            len(it.indexes),
            it.bytes,
        )
        for it in found
    ]
    print_table(["snapshot", "state", "started", "indexes", "bytes"], rows)


def doctor(server: ServerFlags, as_json: AsJson = False) -> None:
    with server.connect() as client:
        diagnosis = client.doctor()
    if as_json:
        return print_json(diagnosis)
    print(f"Cluster: {printable(diagnosis.cluster or 'none')}")
    rows = [
        (node.node, node.server, "disk" if node.local else "REST", f"{node.reason} {node.remedy}".strip())
        for node in diagnosis.nodes
    ]
    if diagnosis.cluster:
        print_table(["node", "server", "reads", "why"], rows)
    for note in diagnosis.notes:
        print(printable(note))
    for warning in diagnosis.warnings:
        tell(f"warning: {warning}")
