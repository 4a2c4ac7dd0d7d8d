"""Documents from one index to another, with their ids, routing and `_source` as they are."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing

import msgspec
import pyarrow as pa

from shardflight.client import Client
from shardflight.errors import InvalidRequest
from shardflight.options import ScanOptions
from shardflight.plan import read_batches
from shardflight.write_protocol import IndexBody, IndexDefinition
from shardflight.writing.account import WriteResult
from shardflight.writing.write import WriteOptions


def describe_index(client: Client, index: str) -> IndexDefinition:
    reply = client._connection.action("describe_index", msgspec.json.encode(IndexBody(index)))
    return msgspec.json.decode(reply, type=IndexDefinition)


def copy_index(
    source: Client,
    index: str,
    destination: Client,
    target: str,
    selection: ScanOptions,
    options: WriteOptions,
    *,
    keep_versions: bool,
    warn: Callable[[str], None],
) -> WriteResult:
    """A missing target gets the source's mapping, analysis and number of shards."""
    definition = describe_index(source, index)
    stored = definition.mappings.get("_source", {})
    if not stored.get("enabled", True):
        raise InvalidRequest(f"{index!r} keeps no _source to copy; export its fields, and load those.")
    if stored.get("includes") or stored.get("excludes"):
        warn(f"The mapping of {index!r} leaves fields out of _source, so the copy will not have them.")
    selection = {**selection, "columns": ["_id", "_routing", "_source", *["_version"] * keep_versions]}
    options = {**options, "create": msgspec.to_builtins(definition)}
    options["version"] = "_version" if keep_versions else None
    with source.scan(index, **selection).partitions() as plan:
        if len({partition.index for partition in plan}) > 1 and options.get("op") != "create":
            warn(
                f"{index!r} spans several indexes, whose documents overwrite each other where they share "
                "an id; --op create reports those instead."
            )
        # After an early end, readers left inside pyarrow would abort the process at its exit.
        with closing(read_batches(plan)) as batches:
            return destination.write(
                target, pa.RecordBatchReader.from_batches(plan.schema, batches), **options
            )
