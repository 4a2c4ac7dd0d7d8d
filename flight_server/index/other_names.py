"""Finds queries on `_index` that name an alias or a data stream, which only a cluster resolves."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator
from contextlib import suppress

import msgspec

from flight_server.index.topology import Index

_FIELD = "_index"


def other_name_in(query: object, index: Index) -> str | None:
    """Returns an alias or data stream by which the query may match the index, where its own name does not."""
    for text, is_prefix in _asked_names(query) if index.other_names else ():
        pattern = re.compile(".*".join(map(re.escape, text.split("*"))) + ".*" * is_prefix, re.IGNORECASE)
        found = next(filter(pattern.fullmatch, index.other_names), None)
        if found and not pattern.fullmatch(index.name):
            return found
    return None


def _asked_names(query: object, kind: str = "") -> Iterator[tuple[str, bool]]:
    """Yields the texts that `_index` may be compared with, and whether each is a prefix."""
    for each in query if isinstance(query, list) else ():
        if isinstance(each, dict):
            yield from _asked_names(each)
    if not isinstance(query, dict):
        return
    if _FIELD in query:
        yield from ((text, kind == "prefix") for text in _texts(query[_FIELD]))
    elif isinstance(text := query.get("query"), str):
        if kind == "wrapper":
            with suppress(ValueError):  # the cluster refuses what is malformed
                yield from _asked_names(msgspec.json.decode(base64.b64decode(text)))
        elif any(re.search(rf"\b{_FIELD}\b", each) for each in _texts(query)):
            words = re.split(r'[\s:()"|^]+', text.replace("\\", ""))
            yield from ((word.lstrip("+-!"), False) for word in words)
    for key, value in query.items():
        yield from _asked_names(value, key)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)
    else:
        yield str(value)
