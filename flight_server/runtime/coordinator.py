"""Plans a request: analyses it, and pins its tables under one lease."""

from __future__ import annotations

import logging
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import msgspec
import pyarrow as pa

from flight_server.core.batches import saved_schema
from flight_server.core.cancellation import current_cancellation
from flight_server.core.http import Json
from flight_server.planner.analyzer import Analyzer
from flight_server.planner.explanation import explanation, explanation_rows
from flight_server.planner.listing import Listing
from flight_server.planner.lookup import Lookup
from flight_server.planner.results import Result, inline
from flight_server.planner.sources import table_reads
from flight_server.planner.syntax.budgets import planning_turn
from flight_server.planner.syntax.commands import explained_statement
from flight_server.planner.syntax.parsing import Node
from flight_server.runtime.runtime import Runtime
from flight_server.runtime.work import current_work
from flight_server.spi.caller import Caller
from flight_server.spi.lease import Lease
from flight_server.spi.table import PinnedScan, Scan, Table
from flight_server.telemetry import metrics
from flight_server.telemetry.logs import audit, fields
from shardflight.errors import InvalidRequest, Unavailable
from shardflight.protocol.request import Request

_log = logging.getLogger(__name__)

_SHOWN_LETTERS = 2000


@dataclass(frozen=True)
class Plan:
    """A request with its pinned tables and the tasks that make its result."""

    request: Request
    now: int
    lease: Lease
    reads: Sequence[tuple[Table[Any], PinnedScan]]
    result: Result


@dataclass(frozen=True)
class Coordinator:
    """The planner of one caller's requests on this server."""

    runtime: Runtime
    caller: Caller

    def analyzer(self, request: Request, now: int) -> Analyzer:
        return Analyzer(self._lookup(), request, now, self.listing())

    def listing(self) -> Listing:
        return Listing(self._lookup(), self._unpinned_schema, lambda name: self.schema(Request(index=name)))

    def _lookup(self) -> Lookup:
        return Lookup(self.runtime.catalogs, self.runtime.definitions, self.caller)

    def _unpinned_schema(self, name: str) -> pa.Schema:
        analysis = self.analyzer(Request(index=name), 0).run()
        return analysis.result([PinnedScan(scan, []) for _, scan in analysis.scans]).schema

    def plan(self, request: Request, parameters: Sequence[Node] = ()) -> Plan:
        with self._leased(request) as lease:
            return self._plan(request, parameters, lease)

    @contextmanager
    def trying(
        self, request: Request, parameters: Sequence[Node] = (), *, will_be_read: bool = True
    ) -> Iterator[Plan]:
        """Gives a plan whose lease ends with the block."""
        with self._leased(request) as lease:
            lease.will_be_read = will_be_read
            yield self._plan(request, parameters, lease)
        self.runtime.lease_manager.release(lease.info)

    @contextmanager
    def _leased(self, request: Request) -> Iterator[Lease]:
        """Runs the block as a read that can be listed and stopped. A failure releases its lease."""
        leases, manager, queries = self.runtime.leases, self.runtime.lease_manager, self.runtime.queries
        if leases.draining:
            raise Unavailable("This server is shutting down; plan the read at another.")
        lease = manager.acquire(self.caller, timeout=request.timeout)
        try:
            with (
                queries.watching() as work,
                leases.using(lease.info.id, work.cancellation),
                # The release is what stops the pinning at other servers.
                work.cancellation.on_cancel(partial(manager.release_soon, lease.info)),
            ):
                queries.enter(work, lease.info, _described(request))
                yield lease
                work.cancellation.check()
        except BaseException:
            manager.release(lease.info)
            raise

    def _plan(self, request: Request, parameters: Sequence[Node], lease: Lease) -> Plan:
        began = time.monotonic()
        now = time.time_ns() // 1_000_000 if request.now is None else request.now
        if (statement := explained_statement(request.sql or "")) is not None:
            told = self.explain(msgspec.structs.replace(request, sql=statement, schema=None), parameters)
            return Plan(request, now, lease, [], inline(explanation_rows(told), "No row is read."))
        with planning_turn(request):
            reads, result = self._pinned(request, parameters, now, lease)
        seconds = time.monotonic() - began
        if seconds > lease.info.ttl / 10:
            self.runtime.lease_manager.renew(lease.info)
        metrics.PLANNING.observe(seconds)
        paths = Counter(partition.path for _, read in reads for partition in read.partitions)
        indexes = [read.scan.name for _, read in reads]
        told = {"lease": lease.info.id, "indexes": indexes, "paths": paths, "seconds": round(seconds, 4)}
        if self.caller.name:
            audit("Planned", **told)
        else:
            _log.info("Planned", extra=fields(**told))
        return Plan(request, now, lease, reads, result)

    def _pinned(
        self, request: Request, parameters: Sequence[Node], now: int, lease: Lease
    ) -> tuple[list[tuple[Table[Any], PinnedScan]], Result]:
        """Pins the request's tables, and makes its result unless an earlier plan has it."""
        plans, lookup = self.runtime.plans, self._lookup()
        key = plans.key(request, parameters) if lease.will_be_read else None
        analyse = partial(Analyzer(lookup, request, now, self.listing()).run, parameters)
        if key is not None and (cached := plans.find(key, lookup)) is not None:
            scans = cached.scans_in(lookup)
            pinned = _pin(scans, lease)
            if cached.serves(pinned):
                metrics.REUSED_PLANS.inc()
                return [*zip((table for table, _ in scans), pinned, strict=True)], cached.result
            analysis = replace(analyse(), scans=scans)
        else:
            analysis = analyse()
            pinned = _pin(analysis.scans, lease)
        result = analysis.result(pinned)
        if not analysis.fits_saved_schema:
            _check_saved_schema(request, result)
        if key is not None:
            plans.keep(key, lookup, analysis, pinned, result)
        return [*zip((table for table, _ in analysis.scans), pinned, strict=True)], result

    def schema(self, request: Request, parameters: Sequence[Node] = ()) -> pa.Schema:
        with self.trying(request, parameters, will_be_read=False) as plan:
            return plan.result.schema

    def explain(self, request: Request, parameters: Sequence[Node] = ()) -> Json:
        with self.trying(request, parameters, will_be_read=False) as plan:
            told = explanation(request, plan.now, plan.reads, plan.result)
            reads = [
                read
                for task, partition in plan.result.endpoints
                for read in table_reads(task.source, partition.split if partition else None)
            ]
            for catalog in self.runtime.catalogs:
                told = catalog.explained(told, reads if request.accelerate else [], plan.lease, self.caller)
        return told


def _pin(scans: Sequence[tuple[Table[Any], Scan]], lease: Lease) -> list[PinnedScan]:
    pinned = []
    for table, scan in scans:
        current_cancellation().check()
        pinned.append(table.pin(scan, lease))
        current_work().progress()
    return pinned


def _described(request: Request) -> str:
    """Returns the request as `ps` shows it: its SQL, or its JSON without a schema or a table's rows."""
    join = request.join and msgspec.structs.replace(request.join, table=None)
    text = request.sql or msgspec.structs.replace(request, schema=None, join=join).encode().decode()
    return text if len(text) <= _SHOWN_LETTERS else f"{text[: _SHOWN_LETTERS - 3]}..."


def _check_saved_schema(request: Request, result: Result) -> None:
    if request.schema is None:
        return
    saved = saved_schema(request.schema)
    if request.columns and "*" not in request.columns and request.is_plain:
        saved = pa.schema([field for field in saved if field.name in request.columns])
    if not result.schema.equals(saved):
        found = ", ".join(f"{field.name}: {field.type}" for field in result.schema)
        raise InvalidRequest(f"The request now gives ({found}), not the saved schema; save the schema again.")
