"""The indexes that one stream writes to, found or created as rows name them."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable
from dataclasses import replace
from functools import reduce
from typing import Any, TypeVar

import pyarrow as pa

from flight_server.connectors.cluster.api import write_targets
from flight_server.connectors.cluster.api.connection import Refusal
from flight_server.connectors.cluster.api.routing import ShardLayout
from flight_server.connectors.cluster.api.write_targets import WriteTarget
from flight_server.connectors.cluster.encoding.bulk_lines import BulkEncoder
from flight_server.connectors.cluster.encoding.mapping import (
    define_index,
    define_new_fields,
    expected_mappings,
)
from flight_server.connectors.cluster.encoding.new_fields import merged
from flight_server.connectors.cluster.writing.delivery import Channel, RetryBudget
from flight_server.index.metadata import BACKING_INDEX
from flight_server.runtime.definitions import Definitions
from shardflight.errors import InvalidRequest, NotFound, PermissionDenied, ShardflightError, Unavailable
from shardflight.protocol.collection import ExternalCollection
from shardflight.protocol.definitions import MaterializedView
from shardflight.protocol.writes import MARK_VERSION, IndexDefinition

logger = logging.getLogger(__name__)

MAX_TARGETS = 10_000
# A wrong address should not take the whole of `retry_seconds` to show.
_FIRST_CONTACT_SECONDS = 5.0

_Result = TypeVar("_Result")


class Targets:
    def __init__(self, channel: Channel, definitions: Definitions, encoder: BulkEncoder) -> None:
        self._encoder = encoder
        self._definitions = definitions
        self._channel = channel
        self._found: dict[str, WriteTarget] = {}
        self._refused: dict[str, ShardflightError] = {}

    @property
    def found(self) -> list[WriteTarget]:
        return list(self._found.values())

    def get(self, name: str, sample: pa.RecordBatch) -> WriteTarget | ShardflightError:
        """Returns the target, or why no row can go there. A missing index is created to fit `sample`."""
        if name not in self._found and name not in self._refused:
            if len(self._found) + len(self._refused) >= MAX_TARGETS:
                raise InvalidRequest(f"The rows name over {MAX_TARGETS:,} indexes; check 'index_column'.")
            try:
                self._found[name] = self.with_retries(lambda: self._find_or_create(name, sample))
            except (InvalidRequest, NotFound, PermissionDenied) as error:
                self._refused[name] = error
        return self._found.get(name) or self._refused[name]

    def with_retries(self, call: Callable[[], _Result]) -> _Result:
        seconds = self._channel.request.retry_seconds
        retry_budget = RetryBudget(seconds if self._found else min(seconds, _FIRST_CONTACT_SECONDS))
        attempt = 0
        while True:
            try:
                return call()
            except Unavailable as error:
                blocked = isinstance(error, Refusal) and "block" in error.error_type and error.status != 503
                if blocked or (pause := retry_budget.pause(attempt)) is None:
                    raise
            time.sleep(pause)
            attempt += 1

    def _find_or_create(self, name: str, sample: pa.RecordBatch) -> WriteTarget:
        connection, request = self._channel.connection, self._channel.request
        name = write_targets.resolve_date_math(connection, name)
        target = write_targets.find_target(connection, name) or self._create(name, sample)
        if request.add_fields and not request.dry_run:
            target = write_targets.add_fields(connection, target, request.add_fields)
        # Twice, since another writer may map one of the fields in between, which fails them all.
        for _ in range(2):
            fields = self._encoder.fields(sample, target.mappings)
            if fields is None or (new := define_new_fields(fields, target.mappings)) is None:
                break
            if request.dry_run:
                target = replace(target, mappings=merged(target.mappings, new))
            else:
                target = write_targets.add_fields(connection, target, new)
        # Without members, the account may not see the mapping, and nothing is known.
        if fields is not None and target.members:
            target = replace(target, mappings=expected_mappings(fields, target.mappings))
        by_default = target.settings.get("index.mode") == "logsdb"
        if str(target.settings.get("index.mapping.ignore_malformed", by_default)).lower() == "true":
            target = replace(target, mappings=_ignoring_malformed(target.mappings))
        return target

    def _create(self, name: str, sample: pa.RecordBatch) -> WriteTarget:
        connection, request = self._channel.connection, self._channel.request
        if request.op in ("update", "delete") or request.if_unchanged:
            raise NotFound(f"There is no index, alias or data stream named {name!r} to {request.op} rows in.")
        if isinstance(self._definitions.last_known(name), MaterializedView | ExternalCollection):
            raise InvalidRequest(
                f"{name!r} is a view or a collection, which an index would hide; write to another name."
            )
        if backing := BACKING_INDEX.fullmatch(name):
            raise InvalidRequest(
                f"{name!r} is a backing index of the data stream {backing[1]!r}, but would be made a plain "
                "index. Write to the stream by its own name, without 'index_column' (--index-column)."
            )
        template: dict[str, Any] = reduce(merged, write_targets.template_mappings(connection, name), {})
        fields = self._encoder.fields(sample, template)
        definition = request.create or (
            IndexDefinition() if fields is None else define_index(fields, template)
        )
        if request.dry_run:
            return _dry_run_target(name, merged(template, definition.mappings), definition.settings)
        if request.job is not None:
            definition = _with_job_mark(definition, request.job)
        if write_targets.create_index(connection, name, definition):
            logger.info("Created the index %r.", name)
        if (target := write_targets.find_target(connection, name)) is None:
            raise Unavailable(f"The index {name!r} was created, but cannot be found.")
        return target


def _with_job_mark(definition: IndexDefinition, job: str) -> IndexDefinition:
    """Adds the job's name to `_meta`, so that a job which fails deletes no index but its own."""
    meta = definition.mappings.get("_meta", {})
    if not isinstance(meta, dict) or not isinstance(mark := meta.get("shardflight", {}), dict):
        return definition
    marked = meta | {"shardflight": {"version": MARK_VERSION} | mark | {"job": job}}
    return IndexDefinition(definition.mappings | {"_meta": marked}, definition.settings)


def _dry_run_target(name: str, mappings: dict[str, Any], settings: dict[str, Any]) -> WriteTarget:
    """Returns the index that a dry run would have created."""
    given = (settings.get("index", {}) | settings).get(
        "number_of_shards", settings.get("index.number_of_shards")
    )
    layout = ShardLayout.of_new_index(int(given) if str(given).isdecimal() and int(given) else 1)
    return WriteTarget(name, name, members=frozenset({name}), mappings=mappings, layout=layout)


def _ignoring_malformed(mapping: dict[str, Any]) -> dict[str, Any]:
    """Returns the mapping with `ignore_malformed` on in each field that does not set it."""
    members = {name: _ignoring_malformed(it) for name, it in mapping.get("properties", {}).items()}
    return {"ignore_malformed": True} | mapping | ({"properties": members} if members else {})
