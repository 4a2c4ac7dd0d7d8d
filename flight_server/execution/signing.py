"""Values that only a server with the secret can make. They are signed, not hidden."""

from __future__ import annotations

import hmac
import secrets
from typing import TypeVar

import msgspec

from shardflight.errors import InvalidRequest

_T = TypeVar("_T")

_FORMAT = b"\x01"
_SIGNATURE_BYTES = 16


class Signer:
    """A value signed as one type is not accepted as another."""

    def __init__(self, secret: str | None) -> None:
        self._key = secret.encode() if secret else secrets.token_bytes(32)

    def seal(self, value: msgspec.Struct) -> bytes:
        body = _FORMAT + msgspec.msgpack.encode(value)
        return body + self._signature(type(value), body)

    def unseal(self, sealed: bytes, kind: type[_T], what: str) -> _T:
        body, signature = sealed[:-_SIGNATURE_BYTES], sealed[-_SIGNATURE_BYTES:]
        if not hmac.compare_digest(signature, self._signature(kind, body)):
            raise InvalidRequest(
                f"The {what} has been altered, or was made by a server with another SHARDFLIGHT_SECRET."
            )
        try:
            if body.startswith(_FORMAT):
                return msgspec.msgpack.decode(body[1:], type=kind)
        except msgspec.DecodeError:
            pass
        raise InvalidRequest(f"The {what} was made by another version of Shardflight; run the same on all.")

    def _signature(self, kind: type, body: bytes) -> bytes:
        return hmac.digest(self._key, b"%b\0%b" % (kind.__name__.encode(), body), "sha256")[:_SIGNATURE_BYTES]
