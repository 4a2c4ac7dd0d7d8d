"""The command `shardflight-server`."""

import gc
import logging
import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import urlsplit

import typer

from flight_server.service.addresses import (
    DEFAULT_ADMIN,
    check_exposure,
    check_private,
    flight_uri,
    is_loopback,
    peer_uri,
)
from shardflight.errors import InvalidRequest, ShardflightError
from shardflight.no_pandas import load_pyarrow_alone
from shardflight.protocol.operations import installed_version

app = typer.Typer(
    help="Serve OpenSearch indexes as Arrow Flight streams.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,  # Rich's table cuts off the names of flags in 80 columns
    pretty_exceptions_enable=False,
)


class Role(StrEnum):
    ALL = "all"
    DATA = "data"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"


def _flag(name: str, text: str, **more: Any) -> Any:
    return typer.Option(envvar=f"SHARDFLIGHT_{name.upper()}", help=text, **more)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"shardflight-server {installed_version()}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def serve(
    cluster: Annotated[
        list[str] | None, _flag("cluster", "The cluster's REST address; repeatable.", metavar="URL")
    ] = None,
    cluster_user: Annotated[
        str | None, _flag("cluster_user", "Its password is SHARDFLIGHT_CLUSTER_PASSWORD.")
    ] = None,
    cluster_ca: Annotated[Path | None, _flag("cluster_ca", "A PEM file to trust the cluster by.")] = None,
    cluster_cert: Annotated[Path | None, _flag("cluster_cert", "A certificate to show the cluster.")] = None,
    cluster_key: Annotated[Path | None, _flag("cluster_key", "The key of --cluster-cert.")] = None,
    cluster_aws_region: Annotated[
        str | None, _flag("cluster_aws_region", "Sign requests to the cluster with AWS SigV4.")
    ] = None,
    cluster_aws_service: Annotated[str, _flag("cluster_aws_service", "SigV4's service name.")] = "es",
    auth: Annotated[bool, _flag("auth", "Have the cluster authorise each call as its caller.")] = False,
    auth_ttl: Annotated[
        float, _flag("auth_ttl", "Seconds that the cluster's answer is believed.", min=0.1, max=55)
    ] = 30,
    insecure: Annotated[
        bool, _flag("insecure", "Let anyone who reaches it read, without TLS or --auth.")
    ] = False,
    tls_cert: Annotated[Path | None, _flag("tls_cert", "Flight's certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, _flag("tls_key", "The key of --tls-cert.")] = None,
    tls_client_ca: Annotated[
        Path | None, _flag("tls_client_ca", "Demand a certificate from this CA of every client.")
    ] = None,
    peer_ca: Annotated[Path | None, _flag("peer_ca", "A PEM file to trust other servers by.")] = None,
    peer_cert: Annotated[Path | None, _flag("peer_cert", "A certificate to show other servers.")] = None,
    peer_key: Annotated[Path | None, _flag("peer_key", "The key of --peer-cert.")] = None,
    role: Annotated[Role, _flag("role", "'data' serves partitions only.", case_sensitive=False)] = Role.ALL,
    listen: Annotated[str, _flag("listen", "Where Flight listens.", metavar="URI")] = "grpc://127.0.0.1:8815",
    advertise: Annotated[
        str | None, _flag("advertise", "The address that clients see.", metavar="URI")
    ] = None,
    local_socket: Annotated[
        bool, _flag("local_socket", "Send rows through a Unix socket to readers on this host.")
    ] = True,
    admin: Annotated[
        str, _flag("admin", "Metrics and probes, or 'off'.", metavar="HOST:PORT")
    ] = DEFAULT_ADMIN,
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
    statement_timeout: Annotated[
        float,
        _flag("statement_timeout", "Seconds that a read may neither read nor give a row; 0 for any.", min=0),
    ] = 240,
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
    external_partitions: Annotated[
        int | None,
        _flag(
            "external_partitions",
            "Partitions of a collection that it offers.",
            min=0,
            show_default="--threads",
        ),
    ] = None,
    repository: Annotated[
        list[str] | None,
        _flag("repository", "A snapshot repository to serve; repeatable.", metavar="NAME=URI"),
    ] = None,
    repository_cache: Annotated[
        float, _flag("repository_cache", "MiB of --state-dir for what is fetched from repositories.", min=0)
    ] = 10240,
    repository_checksums: Annotated[
        bool, _flag("repository_checksums", "Fetch a file whole to verify it, before using any of it.")
    ] = True,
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
    jvm_option: Annotated[
        list[str] | None, _flag("jvm_option", "An option for the kernel's JVM; repeatable.", metavar="OPTION")
    ] = None,
    warm_up: Annotated[
        bool, _flag("warm_up", "Spend some seconds before it is ready, so that first reads are fast.")
    ] = True,
    heap: Annotated[
        int | None,
        _flag("heap", "The kernel's heap in MiB.", min=128, show_default="48 a thread, and 384 at least"),
    ] = None,
    sql_memory: Annotated[
        int | None,
        _flag(
            "sql_memory", "MiB for the processes that run SQL.", min=16, show_default="2048; 512 for 'data'"
        ),
    ] = None,
    sql_spill: Annotated[
        int, _flag("sql_spill", "MiB of --state-dir for SQL that outgrows its memory.", min=0)
    ] = 10240,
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
    load_pyarrow_alone()
    from flight_server import assembly, lifecycle
    from flight_server.connectors.cluster.api.account import Account, header_value
    from flight_server.connectors.cluster.api.connection import Connection, Transport
    from flight_server.core.rereading import secret_named
    from flight_server.runtime.settings import Settings
    from flight_server.runtime.signing import keys_in
    from flight_server.runtime.tls import tls_from
    from flight_server.telemetry.logs import configure_logging

    configure_logging(log_level)
    if not (cluster or repository or external_root or assembly.PLUGINS):
        raise InvalidRequest("There is nothing to serve; give --cluster, --repository or --external-root.")
    if auth and not cluster:
        raise InvalidRequest(
            "--auth has the cluster judge each caller, so it needs --cluster; without one, admit clients by "
            "their certificates with --tls-client-ca."
        )
    secret = secret_named("SHARDFLIGHT_SECRET", partial(keys_in, strong=auth))
    tls = tls_from(tls_cert, tls_key, tls_client_ca, peer_cert, peer_key, peer_ca)
    listen = flight_uri(listen, "--listen", bool(tls))
    advertise = advertise and flight_uri(advertise, "--advertise", bool(tls))
    peers = dict(peer_uri(each, bool(tls)) for each in _listed(peer or []))
    if peers and secret is None:
        raise InvalidRequest("--peer needs SHARDFLIGHT_SECRET, the same on every server.")
    if data_path and not engine_home:
        raise InvalidRequest("--data-path needs --engine-home: without it nothing is read from disk.")
    if advertise and urlsplit(advertise).hostname in ("0.0.0.0", "::"):
        raise InvalidRequest(f"No client can reach --advertise {advertise}; give this host's own address.")
    repositories = _repositories(repository or [], is_alone=not (cluster or external_root))
    fetched = _fetched_engine() if repositories and not engine_home else None
    settings = Settings(
        listen=listen,
        advertise=advertise,
        local_socket=local_socket,
        state_dir=(state_dir or Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"), "shardflight"))
        .expanduser()
        .absolute(),
        secret=secret,
        tls=tls,
        auth_ttl=auth_ttl if auth else None,
        coordinates=role is Role.ALL,
        engine_home=engine_home,
        java_home=java_home or (fetched[1] if fetched else None),
        node=node,
        data_path=data_path and data_path.absolute(),
        peers=peers,
        lease_ttl=lease_ttl,
        lease_max=lease_max,
        stall_timeout=stall_timeout,
        statement_timeout=statement_timeout,
        drain_leases=drain_leases,
        threads=threads or _cores(),
        # Each thread may hold a few copies of a huge document. The heap grows only as it is needed.
        heap_mib=heap or max(384, 48 * (threads or _cores())),
        jvm_options=tuple(jvm_option or ()),
        sql_memory_mib=sql_memory or (2048 if role is Role.ALL else 512),
        sql_spill_mib=sql_spill,
        join_rows=join_rows,
        max_streams=max_streams,
        max_pins=max_pins,
        max_read_rate=max_read_rate and max_read_rate * 1e6,
        external_roots=tuple(external_root or ()),
        external_partitions=external_partitions,
        repositories=repositories,
        repository_engine=fetched[0] if fetched else None,
        repository_cache_bytes=int(repository_cache * 2**20),
        repository_checksums=repository_checksums,
        acceleration_bytes=int(acceleration_budget * 2**20),
        upkeep_seconds=upkeep_interval,
        upkeep_share=upkeep_share,
    )
    account = Account(
        cluster_user,
        secret_named("SHARDFLIGHT_CLUSTER_PASSWORD", str),
        secret_named("SHARDFLIGHT_CLUSTER_TOKEN", header_value),
        secret_named("SHARDFLIGHT_CLUSTER_API_KEY", header_value),
        cluster_aws_region,
        cluster_aws_service,
        cluster_ca,
        cluster_cert,
        cluster_key,
    )
    connection = Connection(Transport(_listed(cluster) or [""], account)) if cluster else None
    is_guarded = bool(tls) and (auth if cluster else tls_client_ca is not None)
    if not insecure and connection is not None:
        check_exposure(listen, connection.urls, tls=bool(tls), auth=auth)
    elif not (insecure or is_loopback(listen) or is_guarded):
        raise InvalidRequest(
            f"--listen {listen} reaches beyond this host, and with no cluster nobody can judge callers; add "
            "--tls-cert, --tls-key and --tls-client-ca, or accept that with --insecure."
        )
    elif not (is_loopback(listen) or is_guarded):
        logging.getLogger(__name__).warning("With --insecure, the network is all that guards the indexes")
    if (
        connection is not None
        and connection.transport.has_account
        and not (insecure or auth or tls_client_ca)
    ):
        check_private(listen)
        settings = replace(settings, owner_only=True)
    admin_address = None if admin.lower() == "off" else admin
    lifecycle.serve(settings, connection, admin_address, drain_timeout, exit_with_stdin, warm_up)


@app.command()
def demo(
    once: Annotated[bool, typer.Option("--once", help="Exit after the first read.")] = False,
    rows: Annotated[int, typer.Option(help="How many log documents to load.", min=1)] = 250_000,
    port: Annotated[
        int | None,
        typer.Option(help="The server's port; 0 for any. By default 8815, if it is free.", min=0, max=65535),
    ] = None,
) -> None:
    """Try it on a local OpenSearch.

    This starts a node with sample data and a server beside it, and reads from them.
    """
    from flight_server.demo.run import run_demo

    run_demo(once, rows, port)


@app.command()
def wait_drained(
    admin: Annotated[
        str, _flag("admin", "The admin address of the node's server.", metavar="HOST:PORT")
    ] = DEFAULT_ADMIN,
    timeout: Annotated[float, typer.Option(help="Seconds to wait at most.", min=0)] = 300,
) -> None:
    """Wait until no lease is held on a node. Exits with 1 if some still are at the timeout."""
    from flight_server.service.drained import wait_until_drained

    wait_until_drained(admin, timeout)


def main() -> None:
    if sys.argv[1:2] == ["serve"]:
        gc.disable()  # until it serves: a start leaves little garbage, and looking for it is slow
    with exiting_at_errors():
        app()


@contextmanager
def exiting_at_errors() -> Iterator[None]:
    try:
        yield
    except ShardflightError as error:
        print(error, file=sys.stderr, flush=True)
        os._exit(2)  # the JVM may have started


def _repositories(given: list[str], *, is_alone: bool) -> dict[str, str]:
    """Returns each repository's address by its name. The only thing that a server serves needs no name."""
    found: dict[str, str] = {}
    for each in given:
        name, uri = named.groups() if (named := re.fullmatch(r"([^/:=]*)=(.+)", each)) else ("", each)
        if not (
            re.fullmatch(r"[a-z0-9][a-z0-9_.-]*", name.lower()) or (not name and is_alone and len(given) == 1)
        ):
            raise InvalidRequest(
                "--repository takes NAME=URI, with a name of letters, digits, '_', '.' and '-'."
            )
        if name.lower() in found:
            raise InvalidRequest(f"Two repositories have the name {name!r}; give each its own.")
        found[name.lower()] = uri
    return found


def _fetched_engine() -> tuple[Path, Path]:
    """Returns the home and the JDK of the engine that reads repositories where none is given."""
    from flight_server.demo.engine import install_engine
    from flight_server.demo.process import LaunchError

    try:
        engine = install_engine(
            tell=lambda text: logging.getLogger(__name__).warning(text, extra={"fields": {"progress": True}})
        )
    except LaunchError as error:
        raise InvalidRequest(
            " ".join(f"{error} Or name an installation with --engine-home.".split())
        ) from None
    return engine.home, engine.java_home


def _listed(values: list[str]) -> list[str]:
    return [each.strip() for value in values for each in value.split(",") if each.strip()]


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
