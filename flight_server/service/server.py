"""The Flight verbs."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import pyarrow as pa
from pyarrow import flight

from flight_server.runtime.coordinator import Coordinator
from flight_server.runtime.messages import PEER_ACTION
from flight_server.runtime.runtime import Runtime
from flight_server.runtime.tls import Certificates
from flight_server.service import listing, put, reads
from flight_server.service.actions import PLANNING_ACTIONS, actions_of, answer_peer
from flight_server.service.calls import MIDDLEWARE, Call, Calls, serving
from flight_server.service.credentials import AuthMiddleware, Handshake
from flight_server.service.exchange import handle_exchange
from flight_server.service.flight_sql import messages, verbs
from flight_server.spi.caller import Anonymous, Caller
from shardflight.errors import InvalidRequest, suggest
from shardflight.protocol.messages import ROWS_HEADER


class FlightService(flight.FlightServerBase):  # type: ignore[misc]
    def __init__(self, runtime: Runtime, certificates: Certificates | None = None) -> None:
        self._runtime = runtime
        self._actions = actions_of(runtime)
        self._auth = AuthMiddleware(runtime.authenticator, runtime.signer) if runtime.authenticator else None
        super().__init__(
            runtime.settings.listen,
            auth_handler=self._auth and Handshake(self._auth),
            tls_certificates=certificates and [(certificates.certificate, certificates.key)],
            verify_client=bool(certificates and certificates.trusted),
            root_certificates=certificates and certificates.trusted,
            middleware={MIDDLEWARE: self._auth or Calls()},
        )

    def list_flights(self, context: flight.ServerCallContext, criteria: bytes) -> list[flight.FlightInfo]:
        with self._serving(context, "ListFlights", watched=True) as (caller, _):
            return listing.flights(self._runtime, caller, criteria.decode(errors="replace"))

    def get_flight_info(
        self, context: flight.ServerCallContext, descriptor: flight.FlightDescriptor
    ) -> flight.FlightInfo:
        with self._serving(context, "GetFlightInfo", coordinates=True, watched=True) as (caller, call):
            if verbs.is_command(descriptor):
                return verbs.flight_info(self._runtime, caller, descriptor, call)
            request, takes_rows = reads.request_of(descriptor), call.header(ROWS_HEADER) is not None
            return reads.flight_info(self._runtime, caller, descriptor, request, takes_rows=takes_rows)

    def get_schema(
        self, context: flight.ServerCallContext, descriptor: flight.FlightDescriptor
    ) -> flight.SchemaResult:
        with self._serving(context, "GetSchema", coordinates=True, watched=True) as (caller, _):
            if verbs.is_command(descriptor):
                return flight.SchemaResult(verbs.schema(self._runtime, caller, descriptor))
            return flight.SchemaResult(
                Coordinator(self._runtime, caller).schema(reads.request_of(descriptor))
            )

    def do_get(self, context: flight.ServerCallContext, ticket: flight.Ticket) -> flight.FlightDataStream:
        is_listing = messages.is_packed(ticket.ticket)
        with self._serving(context, "DoGet", coordinates=is_listing, watched=is_listing) as (caller, call):
            if is_listing:
                return verbs.stream(self._runtime, caller, ticket.ticket)
            return reads.stream(self._runtime, caller, context, call, ticket.ticket)

    def do_put(
        self,
        context: flight.ServerCallContext,
        descriptor: flight.FlightDescriptor,
        reader: flight.MetadataRecordBatchReader,
        writer: flight.FlightMetadataWriter,
    ) -> None:
        with self._serving(context, "DoPut", coordinates=True) as (caller, _):
            if verbs.is_command(descriptor):
                writer.write(pa.py_buffer(verbs.do_put(self._runtime, caller, context, descriptor, reader)))
            else:
                put.handle_put(self._runtime, caller, context, descriptor, reader, writer)

    def do_exchange(
        self,
        context: flight.ServerCallContext,
        descriptor: flight.FlightDescriptor,
        reader: flight.MetadataRecordBatchReader,
        writer: flight.MetadataRecordBatchWriter,
    ) -> None:
        with self._serving(context, "DoExchange", coordinates=True, watched=True) as (caller, call):
            handle_exchange(self._runtime, caller, context, call, descriptor, reader, writer)

    def list_actions(self, context: flight.ServerCallContext) -> list[tuple[str, str]]:
        with self._serving(context, "ListActions"):
            return [(name, action.description) for name, action in self._actions.items()]

    def do_action(self, context: flight.ServerCallContext, action: flight.Action) -> list[bytes]:
        if action.type == PEER_ACTION:
            with serving(context.get_middleware(MIDDLEWARE), "DoAction"):  # its signature vouches for it
                return [answer_peer(self._runtime, action.body.to_pybytes())]
        known = self._actions.get(action.type)
        verb, coordinates = (action.type, known.coordinates) if known else ("DoAction", False)
        with self._serving(context, verb, coordinates, verb in PLANNING_ACTIONS) as (caller, _):
            if action.type in verbs.UNSUPPORTED_ACTIONS:
                raise messages.unsupported(action.type)
            if known is None:
                raise InvalidRequest(
                    f"There is no action {action.type[:200]!r}.{suggest(action.type, self._actions)}"
                )
            if known.roles:
                caller.require_role(action.type, *known.roles)
            result = known.run(caller, action.body.to_pybytes())
            return [] if result is None else [result]

    @contextmanager
    def _serving(
        self, context: flight.ServerCallContext, verb: str, coordinates: bool = False, watched: bool = False
    ) -> Iterator[tuple[Caller, Call]]:
        """Serves a call. One that is `watched` ends when its client leaves, or at --statement-timeout."""
        call = context.get_middleware(MIDDLEWARE)
        with serving(call, verb):
            caller = Anonymous() if self._auth is None else self._auth.enter(call, plans=coordinates)
            if coordinates and not self._runtime.settings.coordinates:
                raise InvalidRequest(
                    "This server has --role data and only serves partitions; ask a coordinator."
                )
            with self._runtime.queries.watching(context.is_cancelled) if watched else nullcontext():
                yield caller, call
