"""How a reader and a server find that a stream's rows may take a Unix socket in place of gRPC.

The call stays a DoGet, with its credentials, its errors and its cancellation. The socket has an abstract
name, which exists only in one network namespace of one Linux host, and serves that one call.
"""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from urllib.parse import urlsplit

# Sent with DoGet, with the reader's `locality`.
LOCALITY_HEADER = "shardflight-locality"


def locality(uri: str) -> str | None:
    """Returns a text that is the same for a server that listens at `uri` and a reader beside it.

    It has the port, so that rows do not go around a proxy or a tunnel that the reader has dialled.
    """
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        network = os.readlink("/proc/thread-self/ns/net")
        port = urlsplit(uri).port or 0
    except (OSError, ValueError):
        return None
    return hashlib.sha256(f"{boot} {network} {port}".encode()).hexdigest()


def socket_address(name: str) -> str:
    return f"\0shardflight-{name}"
