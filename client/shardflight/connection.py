"""Channels to the servers, and the one place where the errors of single calls are translated."""

from __future__ import annotations

import base64
import re
import threading
import time
import weakref
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass, field
from functools import lru_cache, partial
from typing import Any, Protocol, TypeVar

from pyarrow import flight

from shardflight.errors import (
    FLIGHT_ERRORS,
    Cancelled,
    ShardflightError,
    TimedOut,
    Unavailable,
    from_flight,
    is_transport_failure,
    is_turned_away,
)
from shardflight.forks import enter_grpc
from shardflight.private_server import PrivateServer
from shardflight.protocol.messages import ALIGNED_READS

_AVOID_SECONDS = 30.0
_RELOAD_PAUSES = (0.05, 0.5)
# gRPC takes this option as its time limit for connecting. Advertised addresses may lead nowhere.
_CONNECT_LIMIT = "grpc.min_reconnect_backoff_ms"
_CONNECT_MS = {"given": 10_000, "advertised": 2_000}
# What gRPC says of a peer that speaks HTTP: after a reply, or of a connection that it could not set up.
_HTTP_REPLY = re.compile(r"Received http2 header with status: 4")
_HTTP_PEER = re.compile(r"failed to connect.*(Socket closed|http1|HTTP/2|wrong version number|ALPN)")
_OTHER_NAME = re.compile(r"is not in peer certificate|Hostname Verification Check failed")

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class ConnectionSettings:
    """The settings with which another process can reach the same servers as the same user."""

    uri: str
    timeout: float | None
    parallelism: int
    user: str | None = None
    password: str | None = field(default=None, repr=False)
    ca: bytes | None = field(default=None, repr=False)
    authorization: str | None = field(default=None, repr=False)  # a whole header, in place of a user
    certificate: bytes | None = field(default=None, repr=False)
    key: bytes | None = field(default=None, repr=False)
    compression: str | None = None


class Closable(Protocol):
    def close(self) -> None: ...


class Connection:
    """The Flight channels of one client.

    It is safe in threads, yet takes no lock, as the garbage collector may end a read on any thread.
    """

    def __init__(self, settings: ConnectionSettings, server: PrivateServer | None = None) -> None:
        self.settings = settings
        self.is_private = server is not None
        self.closed = False
        # Streams and leases enter themselves here while they run, to be ended with the connection.
        self.running: set[Closable] = set()
        self._channels: dict[str, flight.FlightClient] = {}
        self._avoid_until: dict[str, float] = {}
        self._headers = []
        if settings.user is not None:
            pair = f"{settings.user}:{settings.password or ''}".encode()
            self._headers.append((b"authorization", b"Basic " + base64.b64encode(pair)))
        elif settings.authorization is not None:
            self._headers.append((b"authorization", settings.authorization.encode()))
        self._shut_down = weakref.finalize(self, _shut_down, self.running, server)

    def __reduce__(self) -> tuple[Any, ...]:
        return _shared_connection, (self.settings,)

    def close(self) -> None:
        self._shut_down()
        self.closed = True
        self._channels.clear()

    def channel(self, uri: str | None = None) -> flight.FlightClient:
        """Returns the channel to a server; by default, to the one that the user gave."""
        if self.closed:
            raise Cancelled("The client is closed; connect again.")
        enter_grpc()
        uri = uri or self.settings.uri
        if (channel := self._channels.get(uri)) is None:
            limit = _CONNECT_MS["given" if uri == self.settings.uri else "advertised"]
            channel = flight.FlightClient(
                uri,
                tls_root_certs=self.settings.ca,
                cert_chain=self.settings.certificate,
                private_key=self.settings.key,
                generic_options=[(_CONNECT_LIMIT, limit)],
            )
            self._channels[uri] = channel
        return channel

    def options(
        self, timeout: float | None = None, headers: Iterable[tuple[bytes, bytes]] = ()
    ) -> flight.FlightCallOptions:
        return flight.FlightCallOptions(
            timeout, headers=[*self._headers, *headers], read_options=ALIGNED_READS
        )

    def route(self, locations: Iterable[str]) -> list[str]:
        """Returns the addresses to try: those advertised that did not fail lately, then the user's."""
        given, now = self.settings.uri, time.monotonic()
        # Who asked for TLS must not have a password or rows sent without it.
        scheme = "grpc+tls://" if given.startswith("grpc+tls://") else "grpc"
        known = (uri.replace("grpc+tcp://", "grpc://", 1) for uri in locations if uri.startswith(scheme))
        usable = [uri for uri in known if self._avoid_until.get(uri, 0.0) <= now]
        return list(dict.fromkeys([*usable, given]))

    def avoid(self, uri: str) -> None:
        if uri != self.settings.uri:
            self._avoid_until[uri] = time.monotonic() + _AVOID_SECONDS

    def translate(self, error: Exception, uri: str | None = None) -> ShardflightError:
        """Returns the error to raise for a failed call. One that the network caused names the address."""
        uri = uri or self.settings.uri
        translated = from_flight(error)
        if is_transport_failure(error) and _HTTP_REPLY.match(str(translated)):
            return type(translated)(f"{uri} answers in HTTP, not Flight ({translated}).{_as_cluster(uri)}")
        if not isinstance(translated, Unavailable) or not is_transport_failure(error):
            return translated
        self._channels.pop(uri, None)  # a failed channel refuses calls until its back-off ends
        if isinstance(translated, TimedOut):
            return TimedOut(f"{uri} did not answer in time; if it is only slow, raise the timeout.")
        if _OTHER_NAME.search(str(translated)):
            return Unavailable(
                f"The certificate at {uri} is for another name ({translated}); use a host name that it has."
            )
        hint = _as_cluster(uri) if uri == self.settings.uri and _HTTP_PEER.search(str(translated)) else ""
        return Unavailable(f"No Shardflight server answers at {uri} ({translated}).{hint}")

    def call(
        self,
        verb: Callable[[flight.FlightClient, flight.FlightCallOptions], _Result],
        *,
        uri: str | None = None,
        timeout: float | None = None,
        headers: Iterable[tuple[bytes, bytes]] = (),
    ) -> _Result:
        """Makes one call that is not a stream of rows."""
        options = self.options(timeout or self.settings.timeout, headers)
        pauses = [*_RELOAD_PAUSES] if self.settings.uri.startswith("grpc+tls://") else []
        while True:
            try:
                attempt = partial(verb, self.channel(uri), options)
                if threading.current_thread() is not threading.main_thread():
                    return attempt()
                return _in_background(attempt).result()  # gRPC does not hear Ctrl-C
            except FLIGHT_ERRORS as error:
                failure = self.translate(error, uri)
                if not (pauses and is_turned_away(error)):
                    raise failure from error
            time.sleep(pauses.pop(0))

    def action(
        self, name: str, body: bytes = b"", *, uri: str | None = None, timeout: float | None = None
    ) -> bytes:
        """Runs an action that has at most one result."""

        def run(channel: flight.FlightClient, options: flight.FlightCallOptions) -> bytes:
            results = channel.do_action(flight.Action(name, body), options)
            return b"".join(result.body.to_pybytes() for result in results)

        return self.call(run, uri=uri, timeout=timeout)


def _as_cluster(uri: str) -> str:
    address = uri.partition("://")[2]
    return f" If that is OpenSearch's own port, write http://{address} or https://{address}."


def _in_background(work: Callable[[], _Result]) -> Future[_Result]:
    future: Future[_Result] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="shardflight-call", daemon=True).start()
    return future


def _shut_down(running: set[Closable], server: PrivateServer | None) -> None:
    for item in list(running):
        item.close()
    if server is not None:
        server.close()


@lru_cache(maxsize=8)
def _shared_connection(settings: ConnectionSettings) -> Connection:
    """Returns one connection for all partitions that a worker unpickles, so that they share channels."""
    return Connection(settings)
