"""The names that can be read: indexes, aliases and data streams."""

from __future__ import annotations

from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from flight_server.connectors.cluster.api.connection import Forbidden, segment
from flight_server.connectors.cluster.api.discovery import Discovery, checked_expression
from flight_server.index.topology import IndexMetadata


@dataclass
class Dataset:
    kind: str
    definitions: list[IndexMetadata] = field(default_factory=list)
    # As of the last refresh, nested children included. Unknown for an alias, which may filter.
    documents: int | None = None


def list_datasets(discovery: Discovery, pattern: str) -> dict[str, Dataset]:
    expression = checked_expression(pattern or "*")
    described_all = discovery.describe(expression)
    counts = _document_counts(discovery, expression) if discovery.shows_counts else {}
    datasets: dict[str, Dataset] = {}
    for name, described in described_all.items():
        definition = described.definition
        own = described.data_stream or name
        if pattern or not own.startswith("."):
            dataset = datasets.setdefault(own, Dataset("data_stream" if described.data_stream else "index"))
            dataset.definitions.append(definition)
            if name in counts:
                dataset.documents = (dataset.documents or 0) + counts[name]
        for alias in described.aliases:
            if _matches(expression, alias) and (pattern or not alias.startswith(".")):
                datasets.setdefault(alias, Dataset("alias")).definitions.append(definition)
    return {name: datasets[name] for name in sorted(datasets) if _matches(expression, name)}


def _matches(expression: str, name: str) -> bool:
    return any(part == "_all" or fnmatchcase(name, part) for part in expression.split(","))


def _document_counts(discovery: Discovery, expression: str) -> dict[str, int]:
    params = {"filter_path": "indices.*.primaries.docs.count"}
    try:
        stats = discovery.connection.json("GET", f"/{segment(expression)}/_stats/docs", params)
    except Forbidden:
        return {}
    return {name: index["primaries"]["docs"]["count"] for name, index in stats.get("indices", {}).items()}
