"""Where collections may lie. Only a root says how a store is reached, and with which credentials."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from flight_server.storage.stores import LocalStore, RemoteStore, Store
from shardflight.errors import InvalidRequest, PermissionDenied, Unavailable

_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "abfs": "abfs", "abfss": "abfs", "file": ""}
# Left alone, Google's client tries again for a quarter of an hour.
_GCS_PATIENCE = "retry_limit_seconds"


@dataclass(frozen=True)
class _Address:
    scheme: str  # empty for a local folder
    place: str
    names: tuple[str, ...]
    options: frozenset[tuple[str, str]] = field(repr=False)
    has_secret: bool

    @classmethod
    def parse(cls, uri: str, what: str) -> _Address:
        """Parses an address. No message repeats it, since it may hold a key."""
        refusal = InvalidRequest(
            f"{what} must be an absolute path, or start with s3://, gs://, abfs:// or file:///."
        )
        try:
            parts = urlsplit(uri if "://" in uri else f"file://{quote(uri)}")
        except ValueError:
            raise refusal from None
        scheme, path = _SCHEMES.get(parts.scheme), unquote(parts.path)
        if scheme is None or "\0" in path or bool(scheme) != bool(parts.netloc) or not (scheme or path):
            raise refusal
        if parts.fragment:
            raise InvalidRequest(f"{what} has a '#'; write it as %23.")
        user, _, host = parts.netloc.rpartition("@")
        # Azure has the container where the others have a key.
        container = user.partition(":")[0] if scheme == "abfs" else ""
        names = tuple(filter(None, path.split("/")))
        if scheme and not {".", ".."}.isdisjoint(names):
            raise InvalidRequest(f"{what} has '.' or '..' in it; write the path in full.")
        place = f"{container}@{host}" if container else host
        return cls(scheme, place, names, frozenset(parse_qsl(parts.query)), user != container)

    @property
    def path(self) -> str:
        return "/" + "/".join(self.names)

    def __str__(self) -> str:
        return f"{self.scheme}://{self.place}{quote(self.path, '/=')}" if self.scheme else self.path


class Roots:
    def __init__(self, uris: Sequence[str]) -> None:
        given = [uri if "://" in uri else os.path.abspath(os.path.expanduser(uri)) for uri in uris]
        roots = {_Address.parse(uri, "An --external-root"): uri for uri in given}
        self._folders = [os.path.join(os.path.realpath(root.path), "") for root in roots if not root.scheme]
        # The longest root decides, so that a part of a bucket can have other credentials.
        remote = sorted((root for root in roots if root.scheme), key=lambda root: -len(root.names))
        self._uris = {root: roots[root] for root in remote}
        self._systems: dict[_Address, tuple[fs.FileSystem, str]] = {}
        self._lock = threading.Lock()

    def plain(self, uri: str) -> str:
        """The address as it may be stored and put in tickets."""
        self.store(uri)
        return str(_Address.parse(uri, "'uri'"))

    def covers(self, uri: str) -> bool:
        address = _Address.parse(uri, "'uri'")
        if not address.scheme:
            return self._is_allowed(os.path.realpath(address.path))
        return self._root_of(address) is not None

    def store(self, uri: str) -> Store:
        address = _Address.parse(uri, "'uri'")
        root = self._root_of(address)
        if address.has_secret or (root is not None and not address.options <= root.options):
            raise InvalidRequest(
                "'uri' can hold no credentials or options; give them to the server, with its --external-root."
            )
        if not self.covers(uri):
            raise PermissionDenied(
                f"{str(address)[:300]} lies under no --external-root of this server; start it with one."
            )
        if root is None:
            return LocalStore(address.path, self._is_allowed)
        system, path = self._system(root)
        if not (path := "/".join(filter(None, [path.strip("/"), *address.names[len(root.names) :]]))):
            raise InvalidRequest("'uri' names no container; add one to it.")
        return RemoteStore(system, path)

    def widest(self, uri: str) -> tuple[Store, str]:
        """The disk or the bucket around an allowed address, and the path from there to it.

        It reaches beyond the roots, so nothing that it lists or reads may be shown to a caller.
        """
        store, address = self.store(uri), _Address.parse(uri, "'uri'")
        if isinstance(store, RemoteStore):
            return store.whole_bucket(), store.key_prefix
        return LocalStore("/", lambda _: True), os.path.join(os.path.realpath(address.path), "")[1:]

    def _is_allowed(self, real: str) -> bool:
        return f"{real}/".startswith(tuple(self._folders))

    def _root_of(self, address: _Address) -> _Address | None:
        for root in self._uris:
            same_place = (root.scheme, root.place) == (address.scheme, address.place)
            if same_place and address.names[: len(root.names)] == root.names:
                return root
        return None

    def _system(self, root: _Address) -> tuple[fs.FileSystem, str]:
        with self._lock:
            if root not in self._systems:
                self._systems[root] = _opened(self._uris[root], root, "--external-root")
            return self._systems[root]


def file_system(uri: str, flag: str) -> tuple[fs.FileSystem | None, str, str]:
    """Returns a store, or None for a folder; the path in it; and the address without any secret."""
    address = _Address.parse(uri if "://" in uri else os.path.abspath(os.path.expanduser(uri)), f"A {flag}")
    system, path = _opened(uri, address, flag) if address.scheme else (None, address.path)
    return system, path, str(address)


def _opened(uri: str, root: _Address, flag: str) -> tuple[fs.FileSystem, str]:
    uri = uri.replace("s3a://", "s3://", 1)
    if root.scheme == "gs" and _GCS_PATIENCE not in uri:
        uri += f"{'&' if root.options else '?'}{_GCS_PATIENCE}=5"
    try:
        system, path = fs.FileSystem.from_uri(uri)
    except (pa.ArrowException, OSError):
        raise Unavailable(
            f"The {flag} {root} cannot be opened; check its options, and for S3 give its ?region=."
        ) from None
    return system, path
