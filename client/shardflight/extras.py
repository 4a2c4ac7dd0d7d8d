"""Optional engines, imported only when they are asked for."""

from __future__ import annotations

import importlib

from shardflight.errors import ShardflightError


class MissingExtra(ShardflightError, ImportError):
    """An optional engine is not installed."""


def require(module: str, *, extra: str) -> None:
    try:
        importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtra(
            f"This needs {module}, which the extra '{extra}' installs: pip install 'shardflight[{extra}]'"
        ) from error
