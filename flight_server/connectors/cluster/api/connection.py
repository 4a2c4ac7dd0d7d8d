"""HTTP to the cluster: addresses, credentials, and the one place where its failures become our errors."""

from __future__ import annotations

import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from http.client import BadStatusLine, RemoteDisconnected
from typing import Any
from urllib.parse import quote, unquote, urlencode, urlsplit

import msgspec
import urllib3

from flight_server.connectors.cluster.api.account import Account
from flight_server.connectors.cluster.api.awaiting import await_reply
from flight_server.core.cancellation import current_cancellation
from flight_server.core.http import Json
from flight_server.core.rereading import Reread, tls_context
from shardflight.errors import (
    InvalidRequest,
    NotFound,
    PermissionDenied,
    ShardflightError,
    TimedOut,
    Unauthenticated,
    Unavailable,
)

Params = Mapping[str, str | int]

_IDLE_CONNECTIONS = 256
_DEFAULT_PORTS = {"http": 80, "https": 443}
_CONNECT_SECONDS = 3.0
_REPLY_SECONDS = 120.0
# Compressing pages costs the data nodes more than it saves.
_HEADERS = {"accept-encoding": "identity", "accept": "application/json"}
# The security plugin refuses all but searches, with a 500, to a role whose `dls` has a terms lookup.
_UNDER_LOOKUP_DLS = "Unsupported request type for filter level DLS"
# OpenSSL's X509_V_ERR_ codes: for a host name and an address; for not yet valid and expired.
_OTHER_NAME = (62, 64)
_OUT_OF_DATE = (9, 10)


class Refusal(ShardflightError):
    """The cluster answered with an error status. Each subclass is also the public error for that status."""

    def __init__(self, message: str, status: int, error_type: str) -> None:
        super().__init__(message)
        self.status = status
        self.error_type = error_type


class BadRequest(Refusal, InvalidRequest):
    pass


class Missing(Refusal, NotFound):
    pass


class Forbidden(Refusal, PermissionDenied):
    pass


class Unidentified(Refusal, Unauthenticated):
    pass


class Busy(Refusal, Unavailable):
    pass


class Unreachable(Unavailable):
    """No connection could be made, so the cluster has not seen the request."""


def segment(name: str) -> str:
    """Returns a user's name or pattern as one segment of a URL's path."""
    if not name.strip("."):
        raise InvalidRequest(f"{name!r} is not a valid index name.")
    return quote(name, safe="*,", errors="replace")


class _SlowSendConnection(urllib3.connection.HTTPConnection):
    def request(self, method: str, url: str, *args: Any, **kwargs: Any) -> None:
        """Extends the timeout, since urllib3 would send a whole body within the time for connecting."""
        if method != "DELETE" and "/_search" in url:
            current_cancellation().check()
        if self.sock is None:
            self.connect()
        self.timeout = _REPLY_SECONDS
        self._asked = method, url
        super().request(method, url, *args, **kwargs)

    def getresponse(self) -> Any:
        await_reply(self.sock, *self._asked, _REPLY_SECONDS)
        return super().getresponse()


class _SlowSendTlsConnection(_SlowSendConnection, urllib3.connection.HTTPSConnection):
    pass


class _Pool(urllib3.HTTPConnectionPool):
    ConnectionCls = _SlowSendConnection


class _TlsPool(urllib3.HTTPSConnectionPool):
    ConnectionCls = _SlowSendTlsConnection


class Transport:
    """The cluster's addresses, and the pooled sockets that all connections to it share."""

    def __init__(self, urls: Sequence[str], account: Account | None = None) -> None:
        account, parsed = account or Account(), [_parse_url(url) for url in urls]
        _, user, password = parsed[0]
        self.urls = [url for url, _, _ in parsed]
        self.current = 0  # the position of the address that was tried last
        self.sign = account.signer(user, password)
        secrets = (account.user, user, account.token, account.api_key, account.certificate)
        self.has_account = any((*secrets, account.aws_region))
        files = (account.ca, account.certificate, account.key)
        first = [tls_context(*files)]  # its errors say more than that a file is missing
        self.account_pools = Reread(files, lambda *_: _pools(first.pop() if first else tls_context(*files)))
        # The cluster would take a caller who came with the server's certificate for the server.
        self.caller_pools = (
            Reread([account.ca], lambda _: _pools(tls_context(account.ca)))
            if account.certificate
            else self.account_pools
        )


@dataclass(eq=False)
class Connection:
    """Thread-safe calls to the cluster in one party's name, at the next address when one is down."""

    transport: Transport
    # A caller's header, or empty for none at all. With None, the server's own account speaks.
    authorization: str | None = field(default=None, repr=False)

    @property
    def urls(self) -> list[str]:
        return self.transport.urls

    def close(self) -> None:
        self.transport.account_pools().clear()

    def json(self, method: str, path: str, params: Params | None = None, body: object = None) -> Json:
        reply = self.send(method, path, params, None if body is None else msgspec.json.encode(body))
        try:
            return msgspec.json.decode(reply, type=dict)
        except msgspec.DecodeError:
            raise Unavailable(
                f"{self.urls[self.transport.current]} did not answer as OpenSearch does; "
                "check the cluster's address."
            ) from None

    def send(
        self,
        method: str,
        path: str,
        params: Params | None = None,
        content: bytes | memoryview | None = None,
        *,
        content_type: str = "application/json",
        url: str | None = None,
    ) -> bytes:
        """Returns the body of a successful reply. `url` names one node, in place of the known addresses."""
        if url is not None:
            return self._send(url, method, path, params, content, content_type)
        first = self.transport.current
        for step in range(len(self.urls)):
            self.transport.current = position = (first + step) % len(self.urls)
            try:
                return self._send(self.urls[position], method, path, params, content, content_type)
            except Unreachable as error:
                failure = error
        raise failure

    def _send(
        self,
        url: str,
        method: str,
        path: str,
        params: Params | None,
        content: bytes | memoryview | None,
        content_type: str,
    ) -> bytes:
        target = url + path + (f"?{urlencode(params, quote_via=quote)}" if params else "")
        headers = {**_HEADERS} if content is None else {**_HEADERS, "content-type": content_type}
        pools = self.transport.account_pools if self.authorization is None else self.transport.caller_pools
        if self.authorization is None:
            headers |= self.transport.sign(method, target, content)
        elif self.authorization:
            headers["authorization"] = self.authorization
        try:
            # The manager would parse the whole target, letter by letter, and so would the pool again.
            pool, below = pools().connection_from_url(url), "/" + "".join(target.split("/", 3)[3:])
            body: Any = content  # a memoryview will do
            reply = pool.urlopen(method, below, body, headers, redirect=False, assert_same_host=False)
        except urllib3.exceptions.HTTPError as error:
            raise _failure(url, error) from None
        if not 200 <= reply.status < 300:
            raise _refusal(reply)
        return reply.data


def _pools(context: ssl.SSLContext) -> urllib3.PoolManager:
    # Not httpx: its pool can close a socket that another thread holds, and each call costs a millisecond.
    pools = urllib3.PoolManager(
        num_pools=1024,
        maxsize=_IDLE_CONNECTIONS,
        ssl_context=context,
        timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=_REPLY_SECONDS),
        retries=False,
    )
    pools.pool_classes_by_scheme = {"http": _Pool, "https": _TlsPool}
    return pools


def _failure(url: str, error: urllib3.exceptions.HTTPError) -> Unavailable:
    cause = error.__cause__ or error.__context__ or error
    if isinstance(cause, ssl.SSLCertVerificationError):
        return Unreachable(f"The cluster at {url} cannot be reached ({cause}); {_certificate_remedy(cause)}.")
    if isinstance(error, urllib3.exceptions.ConnectTimeoutError):  # as is every failure to connect
        return Unreachable(f"The cluster at {url} cannot be reached ({cause}); check its address.")
    if isinstance(error, urllib3.exceptions.TimeoutError):
        return TimedOut(f"The cluster at {url} did not answer in time.")
    if isinstance(cause, BadStatusLine) and not isinstance(cause, RemoteDisconnected):
        return Unavailable(f"{url} does not speak HTTP; a Shardflight server's address begins with grpc://.")
    return Unavailable(f"The connection to the cluster at {url} broke ({cause}).")


def _certificate_remedy(error: ssl.SSLCertVerificationError) -> str:
    if error.verify_code in _OTHER_NAME:
        return "use a host name that its certificate has, or give it a certificate for this one"
    if error.verify_code in _OUT_OF_DATE:
        return "renew its certificate, or correct this machine's clock"
    return "give its CA file"


def _parse_url(url: str) -> tuple[str, str, str]:
    """Returns the normalised address, and the user and the password that were written into it."""
    try:
        parts = urlsplit(url)
        parsed = urllib3.util.parse_url(parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl())
    except ValueError:
        parsed = urllib3.util.Url()
    if parsed.scheme not in _DEFAULT_PORTS or not parsed.host:
        raise InvalidRequest("A cluster's address must look like http://HOST:9200 or https://HOST:9200.")
    if parsed.port == _DEFAULT_PORTS[parsed.scheme]:
        parsed = parsed._replace(port=None)
    return parsed.url.rstrip("/"), unquote(parts.username or ""), unquote(parts.password or "")


def describe_failure(error: object) -> tuple[str, str]:
    """Returns the type and the reason of the most telling cause in one of the cluster's error objects."""
    if not isinstance(error, dict):
        return "", str(error)[:300]
    failed = error.get("failed_shards")
    cause = failed[0]["reason"] if failed else error
    reasons = [str(cause.get("reason") or cause.get("type"))]
    kind = str(cause.get("type", ""))
    while isinstance(cause := cause.get("caused_by"), dict):
        if (reason := cause.get("reason")) and reason not in reasons[-1]:
            reasons.append(reason)
    return kind, ": ".join(reasons)[:1000]


def _refusal(reply: urllib3.BaseHTTPResponse) -> Refusal:
    status = reply.status
    try:
        error = msgspec.json.decode(reply.data, type=dict).get("error", reply.reason)
    except msgspec.DecodeError:
        error = reply.reason
    kind, reason = describe_failure(error)
    index = error.get("index", "") if isinstance(error, dict) else ""
    if kind == "index_not_found_exception":
        return Missing(f"There is no index, alias or data stream named {index!r}.", status, kind)
    if kind == "index_closed_exception":
        return BadRequest(f"The index {index!r} is closed; open it first.", status, kind)
    if status == 401:
        return Unidentified("The cluster refused the credentials; check the user and password.", status, kind)
    if status == 403 or _UNDER_LOOKUP_DLS in reason:
        return Forbidden(f"The cluster denied permission: {reason}.", status, kind)
    if status == 404:
        return Missing(f"The cluster answered 404: {reason}.", status, kind)
    if status == 429 or status >= 500:
        return Busy(f"The cluster answered {status}: {reason}.", status, kind)
    return BadRequest(f"The cluster refused the request: {reason}.", status, kind)
