"""An HTTP proxy on loopback, in front of a node, that records requests and injects faults."""

import base64
import gzip
import json
import re
import ssl
import tempfile
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import httpx
import trustme

from flight_server.demo.process import LOOPBACK

_NOT_FORWARDED = {"host", "connection", "content-length", "transfer-encoding", "accept-encoding"}


@dataclass
class Request:
    method: str
    target: str
    """The path and query string, as sent."""
    headers: dict[str, str]
    """Names are in lower case."""
    body: bytes

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)

    @property
    def params(self):
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    def json(self):
        gzipped = self.headers.get("content-encoding") == "gzip"
        return json.loads(gzip.decompress(self.body) if gzipped else self.body)

    def matches(self, pattern):
        """Patterns are regular expressions, searched for in "METHOD /path", without the query string."""
        return re.search(pattern, f"{self.method} {self.path}") is not None


@dataclass
class Reply:
    status: int
    body: bytes
    headers: dict[str, str] = field(default_factory=lambda: {"content-type": "application/json"})

    @classmethod
    def of(cls, body, status=200):
        return cls(status, json.dumps(body).encode())

    @classmethod
    def error(cls, status, kind, reason):
        """An error in OpenSearch's shape."""
        cause = {"type": kind, "reason": reason}
        return cls.of({"error": {"root_cause": [cause], **cause}, "status": status}, status)

    def json(self):
        return json.loads(self.body)


@dataclass
class Rule:
    pattern: str
    action: object
    after: int = 0
    times: int | None = None
    seen: int = 0
    hits: int = 0
    """How often the rule was applied: assert on it, or a fault may never have been injected."""

    def claims(self, request):
        if not request.matches(self.pattern):
            return False
        self.seen += 1
        if self.seen <= self.after or self.hits == self.times:
            return False
        self.hits += 1
        return True


class HttpProxy:
    """Forwards to `upstream`, except where a rule claims the request; the oldest rule comes first.

    With `tls`, it serves a certificate signed by the authority in `ca_path`. With `users`, a dict of
    passwords, it demands basic credentials. Every rule takes `after` (matches to let through first)
    and `times`.
    """

    def __init__(self, upstream, *, tls=False, users=None):
        self.requests = []
        self._rules = []
        self._lock = threading.Lock()
        self._users = users
        self._upstream = httpx.Client(
            base_url=upstream, timeout=300, trust_env=False, limits=httpx.Limits(max_connections=None)
        )
        self._files = tempfile.TemporaryDirectory()
        self._server = _Server((LOOPBACK, 0), _Handler)
        self._server.proxy = self
        self.ca_path = self._serve_tls() if tls else None
        self.url = f"{'https' if tls else 'http'}://{LOOPBACK}:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def rule(self, pattern, action, **when):
        """`action(request)` returns a Reply, or None to close the connection. It may call `forward`."""
        rule = Rule(pattern, action, **when)
        with self._lock:
            self._rules.append(rule)
        return rule

    def answer(self, pattern, body, status=200, **when):
        return self.rule(pattern, lambda request: Reply.of(body, status), **when)

    def forbid(self, pattern, **when):
        """Answer 403, as the security plugin does."""
        refusal = Reply.error(403, "security_exception", "no permissions for this action")
        return self.rule(pattern, lambda request: refusal, **when)

    def rewrite(self, pattern, edit, **when):
        """`edit(body)` changes the node's JSON reply in place."""

        def action(request):
            reply = self.forward(request)
            body = reply.json()
            edit(body)
            return Reply.of(body, reply.status)

        return self.rule(pattern, action, **when)

    def drop(self, pattern, **when):
        """Let the node act on the request, then close the connection without its reply."""

        def action(request):
            self.forward(request)

        return self.rule(pattern, action, **when)

    def seen(self, pattern=""):
        return [request for request in list(self.requests) if request.matches(pattern)]

    def count(self, pattern=""):
        return len(self.seen(pattern))

    def reset(self):
        """Forget the rules and the requests."""
        with self._lock:
            self._rules.clear()
            self.requests.clear()

    def forward(self, request):
        headers = {name: value for name, value in request.headers.items() if name not in _NOT_FORWARDED}
        headers["accept-encoding"] = "identity"
        reply = self._upstream.request(request.method, request.target, headers=headers, content=request.body)
        kept = {name: value for name, value in reply.headers.items() if name not in _NOT_FORWARDED}
        return Reply(reply.status_code, reply.content, kept)

    def close(self):
        self._server.shutdown()
        self._server.server_close()
        self._upstream.close()
        self._files.cleanup()
        self._server.proxy = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def handle(self, request):
        with self._lock:
            self.requests.append(request)
            if not self._authenticated(request):
                return Reply(401, b"Unauthorized", {"www-authenticate": 'Basic realm="OpenSearch Security"'})
            rule = next((rule for rule in self._rules if rule.claims(request)), None)
        try:
            return rule.action(request) if rule else self.forward(request)
        except httpx.TransportError:
            return None

    def _authenticated(self, request):
        return self._users is None or any(
            request.headers.get("authorization") == f"Basic {base64.b64encode(pair.encode()).decode()}"
            for pair in map(":".join, self._users.items())
        )

    def _serve_tls(self):
        authority = trustme.CA()
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert(LOOPBACK).configure_cert(context)
        self._server.socket = context.wrap_socket(
            self._server.socket, server_side=True, do_handshake_on_connect=False
        )
        path = Path(self._files.name) / "ca.pem"
        authority.cert_pem.write_to_path(path)
        return path


class _Server(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        # Clients hang up and refuse certificates on purpose here.
        with suppress(ConnectionError, ssl.SSLError):
            super().handle()

    def relay(self):
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, self.path, headers, self._read_body())
        proxy = self.server.proxy
        reply = proxy.handle(request) if proxy else None
        if reply is None:
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        for name, value in {**reply.headers, "content-length": len(reply.body)}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = relay

    def _read_body(self):
        if self.headers.get("transfer-encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("content-length", 0)))
        chunks = []
        while size := int(self.rfile.readline(), 16):
            chunks.append(self.rfile.read(size))
            self.rfile.readline()
        self.rfile.readline()
        return b"".join(chunks)
