"""The operator's commands: `status`, `ps` and `kill`."""

from datetime import UTC, datetime
from typing import Annotated

from typer import Argument

from shardflight.cli.arguments import AsJson, ServerFlags
from shardflight.cli.terminal import print_json, print_table, printable, tell
from shardflight.protocol.operations import QueryList, installed_version


def status(server: ServerFlags, as_json: AsJson = False) -> None:
    with server.connect() as client:
        found = client.status()
    if as_json:
        return print_json(found)
    print(f"Shardflight: {printable(found.version)} (this client: {installed_version()})")
    print(f"Cluster: {printable(found.cluster or 'none')}")
    print(f"Security: {printable(found.security)}")
    if not found.servers:
        return tell("To see the servers, the cluster must map you to the role shardflight_leases.")
    header = ["server", "health", "version", "role", "reads", "streams", "leases", "memory (MiB)"]
    rows = [
        (
            it.uri,
            it.health,
            it.version,
            it.role,
            it.reads,
            it.streams,
            it.leases,
            it.memory_bytes and it.memory_bytes >> 20,
        )
        for it in found.servers
    ]
    print_table(header, rows)
    for each in found.servers:
        for problem in each.problems:
            tell(f"warning: {each.uri}: {problem}")


def ps(server: ServerFlags, as_json: AsJson = False) -> None:
    with server.connect() as client:
        found = client.queries()
    if as_json:
        return print_json(QueryList(found))
    rows = [
        (it.id, it.user, it.state, _time(it.started), it.scanned, it.rows, " ".join(it.request.split()))
        for it in found
    ]
    print_table(["id", "user", "state", "started", "scanned", "rows", "request"], rows, widest=200)


def kill(
    ids: Annotated[list[str], Argument(help="As `ps` lists them.", metavar="ID...")], server: ServerFlags
) -> None:
    with server.connect() as client:
        for each in ids:
            client.kill(each)
            tell(f"Killed {each}.")


def _time(seconds: float) -> str:
    return f"{datetime.fromtimestamp(seconds, UTC):%Y-%m-%dT%H:%M:%SZ}"
