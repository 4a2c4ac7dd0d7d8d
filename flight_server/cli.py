"""The command `shardflight-server`."""

import os
import sys
import time
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import httpx
import typer

from shardflight.errors import InvalidRequest, ShardflightError

app = typer.Typer(
    help="Serve OpenSearch indexes as Arrow Flight streams.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

_DEFAULT_ADMIN = "127.0.0.1:9815"
_SCHEMES = ("grpc", "grpc+tcp", "grpc+tls", "grpc+unix")


class Role(StrEnum):
    ALL = "all"
    DATA = "data"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


def _flag(name: str, text: str, **more: Any) -> Any:
    return typer.Option(envvar=f"SHARDFLIGHT_{name.upper()}", help=text, **more)


@app.command()
def serve(
    cluster: Annotated[list[str], _flag("cluster", "The cluster's REST address; repeatable.", metavar="URL")],
    cluster_user: Annotated[
        str | None, _flag("cluster_user", "Its password is SHARDFLIGHT_CLUSTER_PASSWORD.")
    ] = None,
    cluster_ca: Annotated[Path | None, _flag("cluster_ca", "A PEM file to trust the cluster by.")] = None,
    role: Annotated[Role, _flag("role", "'data' serves partitions only.", case_sensitive=False)] = Role.ALL,
    listen: Annotated[str, _flag("listen", "Where Flight listens.", metavar="URI")] = "grpc://127.0.0.1:8815",
    advertise: Annotated[
        str | None, _flag("advertise", "The address that clients see.", metavar="URI")
    ] = None,
    admin: Annotated[
        str, _flag("admin", "Metrics and probes, or 'off'.", metavar="HOST:PORT")
    ] = _DEFAULT_ADMIN,
    engine_home: Annotated[
        Path | None, _flag("engine_home", "The node's OpenSearch; turns direct reads on.")
    ] = None,
    java_home: Annotated[Path | None, _flag("java_home", "The node's JDK, where none is bundled.")] = None,
    node: Annotated[str | None, _flag("node", "The data node beside this server.", metavar="NAME")] = None,
    data_path: Annotated[Path | None, _flag("data_path", "Where the node's data is mounted here.")] = None,
    peer: Annotated[
        list[str] | None, _flag("peer", "Another node's server; repeatable.", metavar="NAME=URI")
    ] = None,
    lease_ttl: Annotated[
        float, _flag("lease_ttl", "Seconds that a lease lives unrenewed.", min=0.5, max=7200)
    ] = 60,
    lease_max: Annotated[
        float, _flag("lease_max", "Seconds that a lease lives at most.", min=0.5, max=1e8)
    ] = 21600,
    stall_timeout: Annotated[
        float, _flag("stall_timeout", "Seconds that a stream may go unread.", min=0.5)
    ] = 600,
    drain_timeout: Annotated[
        float, _flag("drain_timeout", "Seconds that SIGTERM waits for leases.", min=0)
    ] = 300,
    drain_leases: Annotated[bool, _flag("drain_leases", "Take Lucenia's autoscale leases.")] = True,
    state_dir: Annotated[
        Path | None, _flag("state_dir", "Where the server may write.", show_default="~/.cache/shardflight")
    ] = None,
    external_root: Annotated[
        list[str] | None, _flag("external_root", "Where collections may lie; repeatable.", metavar="URI")
    ] = None,
    acceleration_budget: Annotated[
        float, _flag("acceleration_budget", "MiB of --state-dir for acceleration files.", min=0)
    ] = 10240,
    upkeep_interval: Annotated[
        float, _flag("upkeep_interval", "Seconds between looks for segments to build.", min=0.1)
    ] = 10,
    upkeep_share: Annotated[
        float, _flag("upkeep_share", "The share of one core that those builds take.", min=0.01, max=1)
    ] = 0.25,
    threads: Annotated[
        int | None, _flag("threads", "Threads that make batches.", min=1, show_default="the cores")
    ] = None,
    heap: Annotated[
        int | None,
        _flag("heap", "The kernel's heap in MiB.", min=128, show_default="48 a thread, and 384 at least"),
    ] = None,
    sql_memory: Annotated[int, _flag("sql_memory", "MiB for finishing all SQL statements.", min=16)] = 2048,
    join_rows: Annotated[int, _flag("join_rows", "Rows of one side that a join holds.", min=1)] = 100_000,
    max_streams: Annotated[int, _flag("max_streams", "Streams at once.", min=1)] = 1024,
    max_pins: Annotated[int, _flag("max_pins", "Lucene commits held open at once.", min=1)] = 2048,
    max_read_rate: Annotated[
        float | None, _flag("max_read_rate", "MB a second over all streams.", min=0.001)
    ] = None,
    log_level: Annotated[
        LogLevel, _flag("log_level", "What is logged.", case_sensitive=False)
    ] = LogLevel.INFO,
    exit_with_stdin: Annotated[bool, typer.Option("--exit-with-stdin", hidden=True)] = False,
) -> None:
    """Run a server. SHARDFLIGHT_SECRET, the same on all, lets servers work together."""
    from flight_server.cluster.connection import Connection
    from flight_server.execution.settings import Settings
    from flight_server.service import lifecycle
    from flight_server.telemetry.logs import configure_logging

    configure_logging(log_level)
    secret = os.environ.get("SHARDFLIGHT_SECRET", "").strip() or None  # a file ends in a newline
    peers = dict(map(_peer, _listed(peer or [])))
    if peers and secret is None:
        raise InvalidRequest("--peer needs SHARDFLIGHT_SECRET, the same on every server.")
    if data_path and not engine_home:
        raise InvalidRequest("--data-path needs --engine-home: without it nothing is read from disk.")
    if advertise and urlsplit(_uri(advertise, "--advertise")).hostname in ("0.0.0.0", "::"):
        raise InvalidRequest(f"No client can reach --advertise {advertise}; give this host's own address.")
    settings = Settings(
        listen=_uri(listen, "--listen"),
        advertise=advertise and _uri(advertise, "--advertise"),
        state_dir=(state_dir or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "shardflight"))
        .expanduser()
        .absolute(),
        secret=secret,
        coordinates=role is Role.ALL,
        engine_home=engine_home,
        java_home=java_home,
        node=node,
        data_path=data_path and data_path.absolute(),
        peers=peers,
        lease_ttl=lease_ttl,
        lease_max=lease_max,
        stall_timeout=stall_timeout,
        drain_leases=drain_leases,
        threads=threads or _cores(),
        # Each thread may hold a few copies of a huge document. The heap grows only as it is needed.
        heap_mib=heap or max(384, 48 * (threads or _cores())),
        sql_memory_mib=sql_memory,
        join_rows=join_rows,
        max_streams=max_streams,
        max_pins=max_pins,
        max_read_rate=max_read_rate and max_read_rate * 1e6,
        external_roots=tuple(external_root or ()),
        acceleration_bytes=int(acceleration_budget * 2**20),
        upkeep_seconds=upkeep_interval,
        upkeep_share=upkeep_share,
    )
    connection = Connection(
        _listed(cluster) or [""], cluster_user, os.environ.get("SHARDFLIGHT_CLUSTER_PASSWORD"), cluster_ca
    )
    admin_address = None if admin.lower() == "off" else admin
    lifecycle.serve(settings, connection, admin_address, drain_timeout, exit_with_stdin)


@app.command()
def demo(once: Annotated[bool, typer.Option("--once", help="Exit after the first read.")] = False) -> None:
    """Start a local OpenSearch with sample data and a server beside it, and read from it."""
    from flight_server.demo.run import run_demo

    run_demo(once)


@app.command()
def wait_drained(
    admin: Annotated[
        str, _flag("admin", "The admin address of the node's server.", metavar="HOST:PORT")
    ] = _DEFAULT_ADMIN,
    timeout: Annotated[float, typer.Option(help="Seconds to wait at most.", min=0)] = 300,
) -> None:
    """Wait until no lease is held on a node. Exits with 1 if some still are at the timeout."""
    url, deadline = _admin_url(admin), time.monotonic() + timeout
    while True:
        try:
            patience = max(2.0, deadline - time.monotonic())
            leases = int(httpx.get(f"{url}/leases", timeout=patience, trust_env=False).text)
            if not leases:
                return print("The node holds no lease.")
            state = f"The node still holds {leases} lease(s)"
        except httpx.ConnectError as error:
            if not _was_refused(error):
                raise InvalidRequest(f"Cannot reach --admin {admin} ({error}); check it.") from None
            return print(f"No server answers at {admin}, so it holds no lease.")
        except httpx.TransportError as error:  # it is busy, or has just exited
            state = f"The server at {admin} has not answered ({error})"
        except ValueError:
            raise InvalidRequest(f"{admin} did not answer as a server's admin address does.") from None
        if time.monotonic() >= deadline:
            sys.exit(f"{state} after {timeout:g} s.")
        time.sleep(0.25)


def main() -> None:
    try:
        app()
    except ShardflightError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(2)  # the JVM may have started


def _listed(values: list[str]) -> list[str]:
    return [each.strip() for value in values for each in value.split(",") if each.strip()]


def _uri(text: str, flag: str) -> str:
    uri = text if "://" in text else f"grpc://{text}"
    try:
        parts = urlsplit(uri)
        if parts.scheme in _SCHEMES and (
            parts.path if parts.scheme == "grpc+unix" else parts.hostname and parts.port
        ):
            return uri
    except ValueError:
        pass
    raise InvalidRequest(f"{flag} {text!r} is not an address such as grpc://HOST:8815.")


def _admin_url(text: str) -> str:
    """The flag may be the server's own, which listens on every address."""
    host, _, port = text.removeprefix("http://").rstrip("/").rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise InvalidRequest(f"--admin {text!r} is not an address such as {_DEFAULT_ADMIN}.")
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    return f"http://{host}:{port}"


def _was_refused(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, ConnectionRefusedError | ConnectionResetError)
        or _was_refused(error.__cause__ or error.__context__)
    )


def _peer(text: str) -> tuple[str, str]:
    name, found, uri = text.partition("=")
    if not name or not found:
        raise InvalidRequest(f"--peer {text!r} must be NAME=URI, with the name of a data node.")
    return name, _uri(uri, "--peer")


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
