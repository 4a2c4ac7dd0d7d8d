"""The definition of an external collection."""

from __future__ import annotations

from shardflight.named import Named


class ExternalCollection(Named, frozen=True, kw_only=True, tag="external_collection"):
    uri: str
    format: str | None = None
    prefix: str = ""
    include: list[str] = []  # noqa: RUF012
    exclude: list[str] = []  # noqa: RUF012
