"""The Flight verbs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa
from pyarrow import flight

from flight_server.execution.messages import PEER_ACTION
from flight_server.execution.runtime import Runtime
from flight_server.service import put, reads
from flight_server.service.actions import ACTIONS, answer_peer
from flight_server.service.calls import MIDDLEWARE, Call, Calls, serving
from flight_server.service.exchange import handle_exchange
from flight_server.service.flight_sql import messages, verbs
from shardflight.errors import InvalidRequest, suggest


class FlightService(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        super().__init__(runtime.settings.listen, middleware={MIDDLEWARE: Calls()})

    def list_flights(self, context: flight.ServerCallContext, criteria: bytes) -> list[flight.FlightInfo]:
        with self._serving(context, "ListFlights"):
            return reads.listing(self._runtime, criteria.decode(errors="replace"))

    def get_flight_info(
        self, context: flight.ServerCallContext, descriptor: flight.FlightDescriptor
    ) -> flight.FlightInfo:
        with self._serving(context, "GetFlightInfo", coordinates=True):
            if verbs.is_command(descriptor):
                return verbs.flight_info(self._runtime, descriptor)
            return reads.flight_info(self._runtime, descriptor, reads.request_of(descriptor))

    def get_schema(
        self, context: flight.ServerCallContext, descriptor: flight.FlightDescriptor
    ) -> flight.SchemaResult:
        with self._serving(context, "GetSchema", coordinates=True):
            if verbs.is_command(descriptor):
                return flight.SchemaResult(verbs.schema(self._runtime, descriptor))
            with self._runtime.coordinator.trying(reads.request_of(descriptor)) as plan:
                return flight.SchemaResult(plan.result.schema)

    def do_get(self, context: flight.ServerCallContext, ticket: flight.Ticket) -> flight.FlightDataStream:
        is_listing = messages.is_packed(ticket.ticket)
        with self._serving(context, "DoGet", coordinates=is_listing) as call:
            if is_listing:
                return verbs.stream(self._runtime, ticket.ticket)
            return reads.stream(self._runtime, context, call, ticket.ticket)

    def do_put(
        self,
        context: flight.ServerCallContext,
        descriptor: flight.FlightDescriptor,
        reader: flight.MetadataRecordBatchReader,
        writer: flight.FlightMetadataWriter,
    ) -> None:
        with self._serving(context, "DoPut", coordinates=True):
            if verbs.is_command(descriptor):
                writer.write(pa.py_buffer(verbs.do_put(self._runtime, descriptor, reader)))
            else:
                put.handle_put(self._runtime.connection, context, descriptor, reader, writer)

    def do_exchange(
        self,
        context: flight.ServerCallContext,
        descriptor: flight.FlightDescriptor,
        reader: flight.MetadataRecordBatchReader,
        writer: flight.MetadataRecordBatchWriter,
    ) -> None:
        with self._serving(context, "DoExchange", coordinates=True) as call:
            handle_exchange(self._runtime, context, call, descriptor, reader, writer)

    def list_actions(self, context: flight.ServerCallContext) -> list[tuple[str, str]]:
        return [(name, action.description) for name, action in ACTIONS.items()]

    def do_action(self, context: flight.ServerCallContext, action: flight.Action) -> list[bytes]:
        known = ACTIONS.get(action.type)
        with self._serving(context, action.type if known else "DoAction", bool(known and known.coordinates)):
            if action.type == PEER_ACTION:
                return [answer_peer(self._runtime, action.body.to_pybytes())]
            if action.type in verbs.UNSUPPORTED_ACTIONS:
                raise messages.unsupported(action.type)
            if known is None:
                raise InvalidRequest(
                    f"There is no action {action.type[:200]!r}.{suggest(action.type, ACTIONS)}"
                )
            result = known.run(self._runtime, action.body.to_pybytes())
            return [] if result is None else [result]

    @contextmanager
    def _serving(
        self, context: flight.ServerCallContext, verb: str, coordinates: bool = False
    ) -> Iterator[Call]:
        call = context.get_middleware(MIDDLEWARE)
        with serving(call, verb):
            if coordinates and not self._runtime.settings.coordinates:
                raise InvalidRequest(
                    "This server has --role data and only serves partitions; ask a coordinator."
                )
            yield call
