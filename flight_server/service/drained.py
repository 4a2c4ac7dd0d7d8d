"""`wait-drained`: asks a server's admin address until its node holds no lease."""

from __future__ import annotations

import sys
import time

import httpx

from flight_server.service.addresses import DEFAULT_ADMIN
from shardflight.errors import InvalidRequest


def wait_until_drained(admin: str, timeout: float) -> None:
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


def _admin_url(text: str) -> str:
    """Returns the URL for --admin, which may be the server's own flag and so name every address."""
    host, _, port = text.removeprefix("http://").rstrip("/").rpartition(":")
    if not port.isdecimal() or int(port) > 65535:
        raise InvalidRequest(f"--admin {text!r} is not an address such as {DEFAULT_ADMIN}.")
    host = {"": "127.0.0.1", "0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
    return f"http://{host}:{port}"


def _was_refused(error: BaseException | None) -> bool:
    return error is not None and (
        isinstance(error, ConnectionRefusedError | ConnectionResetError)
        or _was_refused(error.__cause__ or error.__context__)
    )
