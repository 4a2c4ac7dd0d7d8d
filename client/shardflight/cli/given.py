"""Options whose value is written out, or is in the file that `@FILE` names."""

from pathlib import Path
from typing import Any

import msgspec

from shardflight.errors import InvalidRequest


def load_text(given: str, option: str) -> str:
    try:
        return Path(given[1:]).read_text(encoding="utf-8-sig") if given.startswith("@") else given
    except (OSError, UnicodeError) as error:
        raise InvalidRequest(f"{option} needs a file of UTF-8 text: {error}.") from error


def load_object(given: str, option: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(load_text(given, option), type=dict)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise InvalidRequest(f"{option} needs a JSON object, or @FILE with one: {error}.") from error
