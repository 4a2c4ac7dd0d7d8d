"""The addresses that an operator gives, and whether a server may listen there."""

from __future__ import annotations

import ipaddress
from collections.abc import Sequence
from urllib.parse import urlsplit

from shardflight.errors import InvalidRequest

DEFAULT_ADMIN = "127.0.0.1:9815"

_SCHEMES = ("grpc", "grpc+tcp", "grpc+tls", "grpc+unix")


def flight_uri(text: str, flag: str, tls: bool) -> str:
    uri = text if "://" in text else f"grpc://{text}"
    try:
        parts = urlsplit(uri)
        is_whole = parts.path if parts.scheme == "grpc+unix" else parts.hostname and parts.port
    except ValueError:
        is_whole = None
    if not is_whole or parts.scheme not in _SCHEMES:
        raise InvalidRequest(f"{flag} {text!r} is not an address such as grpc://HOST:8815.")
    if tls and parts.scheme == "grpc+unix":
        raise InvalidRequest(f"{flag} {text} cannot have TLS; give a host and a port.")
    if flag == "--listen" and parts.scheme == "grpc+tls" and not tls:
        raise InvalidRequest(f"--listen {text} needs --tls-cert and --tls-key.")
    return f"grpc+tls://{parts.netloc}" if tls else uri


def peer_uri(text: str, tls: bool) -> tuple[str, str]:
    name, found, uri = text.partition("=")
    if not name or not found:
        raise InvalidRequest(f"--peer {text!r} must be NAME=URI, with the name of a data node.")
    return name, flight_uri(uri, "--peer", tls)


def check_exposure(listen: str, clusters: Sequence[str], *, tls: bool, auth: bool) -> None:
    """Refuses settings that expose rows or passwords to the network, for a server without --insecure."""
    missing = [flag for flag, given in (("--tls-cert with --tls-key", tls), ("--auth", auth)) if not given]
    if missing and not is_loopback(listen):
        raise InvalidRequest(
            f"--listen {listen} reaches beyond this host, where anyone could read the indexes or the "
            f"passwords; add {' and '.join(missing)}, or accept that with --insecure."
        )
    for url in clusters:
        if auth and url.startswith("http://") and not is_loopback(url):
            raise InvalidRequest(
                f"--auth would send callers' credentials to {url} in the clear; use https://, or accept "
                "that with --insecure."
            )


def check_private(listen: str) -> None:
    """Refuses an address that other users can open, for a server that holds an account and asks for none."""
    if urlsplit(listen).scheme != "grpc+unix":
        raise InvalidRequest(
            f"Every user of this host could read and write at --listen {listen} with the server's account; "
            "add --auth or --tls-client-ca, listen on a socket of your own with --listen grpc+unix:///PATH, "
            "or accept that with --insecure."
        )


def is_loopback(uri: str) -> bool:
    parts = urlsplit(uri)
    try:
        return ipaddress.ip_address(parts.hostname or "").is_loopback
    except ValueError:
        return parts.scheme == "grpc+unix" or parts.hostname == "localhost"
