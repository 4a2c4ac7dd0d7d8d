"""The result of the action `explain`, and of EXPLAIN."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import msgspec
import pyarrow as pa

from flight_server.core.http import Json
from flight_server.planner.results import Result
from flight_server.planner.syntax.parsing import MATCH, Node, render
from flight_server.spi.splits import Partition
from flight_server.spi.table import PinnedScan, Table
from shardflight.protocol.request import Request

_SHOWN_LETTERS = 300


def explanation(
    request: Request, now: int, reads: Sequence[tuple[Table[Any], PinnedScan]], result: Result
) -> Json:
    told = [table.explain(read.scan, read.partitions) for table, read in reads]
    sections: dict[str, list[Json]] = {"structures": []}
    for name, section in (pair for each in told for pair in each.sections.items()):
        sections.setdefault(name, []).append(section)
    return {
        "request": msgspec.to_builtins(request),
        "now": now,
        "partitions": [_described(each) for _, read in reads for each in read.partitions],
        "columns": [column for each in told for column in each.columns],
        "filters": [
            {"condition": _shown(condition), "verdict": verdict}
            for (_, read), each in zip(reads, told, strict=True)
            for condition, verdict in zip(read.scan.conditions, each.verdicts, strict=True)
        ],
        "steps": result.steps,
        "notes": [note for each in told for note in each.notes],
        "warnings": [warning for each in told for warning in each.warnings],
        **sections,
    }


def explanation_rows(told: Json) -> pa.Table:
    """Returns an explanation as the rows of EXPLAIN, which has DuckDB's two columns."""
    ways = Counter((each["index"], each["path"], each["reason"]) for each in told["partitions"])
    lines = {
        "step": told["steps"],
        "read": [
            f"{index}: {count:,} {'partition' if count == 1 else 'partitions'}, {path}"
            + (f" ({reason})" if reason else "")
            for (index, path, reason), count in ways.items()
        ],
        "filter": [f"{each['condition'] or 'a view'}: {each['verdict']}" for each in told["filters"]],
        "column": [f"{each['name']}: {each['origin']}" for each in told["columns"]],
        "structure": [" ".join(filter(None, (each["kind"], each["name"]))) for each in told["structures"]],
        "note": told["notes"],
        "warning": told["warnings"],
    }
    rows = [{"explain_key": key, "explain_value": text} for key, texts in lines.items() for text in texts]
    return pa.Table.from_pylist(rows, pa.schema({"explain_key": pa.string(), "explain_value": pa.string()}))


def _described(partition: Partition) -> Json:
    return {
        "index": partition.split.table.name,
        **{key: getattr(partition, key) for key in ("shard", "path", "node", "rows", "reason")},
        **({"part": partition.number} if partition.number else {}),
        **({"files": partition.files, "bytes": partition.size} if partition.files else {}),
        **({"server": partition.locations[0]} if partition.files else {}),
    }


def _shown(condition: Node) -> str:
    text = render(condition).replace(f"{MATCH.upper()}(", "MATCH(")
    return text if len(text) <= _SHOWN_LETTERS else f"{text[:_SHOWN_LETTERS]}..."
