"""The options --spatial and --join."""

from pathlib import Path
from typing import Any

import msgspec

from shardflight.errors import InvalidRequest


def load_spatial(field: str, relation: str, geometry: str) -> dict[str, str]:
    return {"field": field, "relation": relation.lower(), "geometry": _text(geometry, "--spatial")}


def load_join(text: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(_text(text, "--join"), type=dict)
    except msgspec.DecodeError as error:
        raise InvalidRequest(f"--join needs a JSON object, or @FILE with one: {error}.") from error


def _text(given: str, option: str) -> str:
    try:
        return Path(given[1:]).read_text(encoding="utf-8-sig") if given.startswith("@") else given
    except (OSError, UnicodeError) as error:
        raise InvalidRequest(f"{option} needs a file of UTF-8 text: {error}.") from error
