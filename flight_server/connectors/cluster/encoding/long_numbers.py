"""Finds the fractions that an update would round, since the cluster parses each one to a double."""

from __future__ import annotations

from decimal import Decimal

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.index.documents.repair import repair_json
from shardflight.formats.text_columns import where

# A shorter number may be the print of a double, and is read as one. Whole numbers keep any length.
_DIGITS = 17
_FORMS = [
    rf"0\.0*[1-9]\d{{{_DIGITS - 1},}}[1-9]",
    *(rf"[1-9]\d{{{whole - 1}}}\.\d{{{_DIGITS - whole},}}[1-9]" for whole in range(1, _DIGITS + 1)),
    rf"[1-9]\d{{{_DIGITS - 1},}}(?:[1-9]\d*[.eE]|\.\d*[1-9])",
]
# A slash may end a comment.
_LONG_NUMBER = rf"[:,\[/\s]-?(?:{'|'.join(_FORMS)})"
_decoder = msgspec.json.Decoder(float_hook=Decimal)


def may_hold_long_numbers(texts: pa.Array) -> pa.Array:
    """Returns whether each JSON text has such a fraction, or a string that looks like one."""
    return pc.match_substring_regex(texts, _LONG_NUMBER)


def own_losses(lines: pa.Array) -> dict[int, str]:
    """Returns the reason for each of these bulk updates whose own values would be rounded."""
    suspects = where(may_hold_long_numbers(lines))
    pairs = zip(suspects.tolist(), lines.take(suspects).to_pylist(), strict=True)
    return {
        at: f"{path[:200]!r} has over {_DIGITS} digits, which the cluster would round in an update. Write "
        "the whole document with the op index, or set 'coerce' (--coerce) to let it round."
        for at, text in pairs
        if (path := _rounded(_changes(text), None)) is not None
    }


def stored_loss(source: bytes, lines: str) -> str | None:
    """Returns why this bulk update must not be applied to a document, if it would round what it leaves."""
    if (path := _rounded(_decoded(source), _changes(lines))) is None:
        return None
    return (
        f"The document's {path[:200]!r} has over {_DIGITS} digits, which the cluster would round in any "
        "update. Write its whole _source with the op index, or set 'coerce' (--coerce) to let it round."
    )


def _changes(lines: str) -> object:
    update = _decoded(lines.split("\n")[1].encode())
    return update.get("doc") if isinstance(update, dict) else None


def _decoded(text: bytes) -> object:
    try:
        return _decoder.decode(text)
    except (msgspec.DecodeError, UnicodeDecodeError):
        try:
            return _decoder.decode(repair_json(text))
        except msgspec.DecodeError:
            return None  # the cluster refuses it too


def _rounded(value: object, changes: object, path: str = "") -> str | None:
    """Returns the path of a long fraction that `changes` does not replace. Only objects are merged."""
    if isinstance(value, Decimal):
        is_long = len(bytes(value.as_tuple().digits).rstrip(b"\0")) > _DIGITS
        return path if is_long else None
    if isinstance(value, list):
        return next((found for each in value if (found := _rounded(each, None, path)) is not None), None)
    given = changes if isinstance(changes, dict) else {}
    for key, member in value.items() if isinstance(value, dict) else ():
        stays = key not in given or (isinstance(member, dict) and isinstance(given[key], dict))
        if (
            stays
            and (found := _rounded(member, given.get(key), f"{path}.{key}" if path else key)) is not None
        ):
            return found
    return None
