"""What each Flight verb does with a command of Flight SQL."""

from __future__ import annotations

from typing import Literal

import pyarrow as pa
from pyarrow import flight

from flight_server.operators.slicing import batches_of
from flight_server.planner.syntax.catalog_names import CATALOG, SCHEMA
from flight_server.runtime.runtime import Runtime
from flight_server.service import put, reads
from flight_server.service.calls import Call
from flight_server.service.flight_sql import messages
from flight_server.service.flight_sql.catalog import LISTINGS
from flight_server.service.flight_sql.messages import Message
from flight_server.service.flight_sql.statements import PreparedStatement
from flight_server.spi.caller import Caller
from shardflight.errors import InvalidRequest

# Some drivers read only the first endpoint, so a result has several only where this header is "true".
PARTITIONS_HEADER = "shardflight-partitions"

# Drivers try these, and go on without them only if the answer is UNIMPLEMENTED.
UNSUPPORTED_ACTIONS = frozenset(
    {
        *("BeginTransaction", "EndTransaction", "BeginSavepoint", "EndSavepoint"),
        *("GetSessionOptions", "SetSessionOptions", "CloseSession"),
        *("CreatePreparedSubstraitPlan", "CancelQuery"),
    }
)

_IF_MISSING: dict[int, Literal["create", "fail"]] = {1: "create", 2: "fail"}
_IF_EXISTS: dict[int, Literal["fail", "append", "replace"]] = {1: "fail", 2: "append", 3: "replace"}


def is_command(descriptor: flight.FlightDescriptor) -> bool:
    return descriptor.descriptor_type == flight.DescriptorType.CMD and messages.is_packed(descriptor.command)


def flight_info(
    runtime: Runtime, caller: Caller, descriptor: flight.FlightDescriptor, call: Call
) -> flight.FlightInfo:
    name, command = messages.unpack(descriptor.command)
    if name in LISTINGS:
        # Any server can answer, so the command is its own ticket.
        endpoint = flight.FlightEndpoint(descriptor.command, [])
        return flight.FlightInfo(LISTINGS[name].schema(command), descriptor, [endpoint])
    statement = _statement(name, command)
    wanted = (call.header(PARTITIONS_HEADER) or "false").lower()
    if wanted not in ("true", "false"):
        raise InvalidRequest(f"The header {PARTITIONS_HEADER} must be true or false, not {wanted[:50]!r}.")
    return reads.flight_info(
        runtime, caller, descriptor, statement.request, statement.constants(), wanted == "true"
    )


def schema(runtime: Runtime, caller: Caller, descriptor: flight.FlightDescriptor) -> pa.Schema:
    name, command = messages.unpack(descriptor.command)
    return (
        LISTINGS[name].schema(command)
        if name in LISTINGS
        else _statement(name, command).schema(runtime, caller)
    )


def stream(runtime: Runtime, caller: Caller, ticket: bytes) -> flight.FlightDataStream:
    name, command = messages.unpack(ticket)
    if name not in LISTINGS:
        raise InvalidRequest(f"{name} is not a ticket; send it to GetFlightInfo first.")
    listing = LISTINGS[name]
    table = listing.table(runtime, caller, command)
    return flight.GeneratorStream(table.schema, batches_of(table))


def do_put(
    runtime: Runtime,
    caller: Caller,
    context: flight.ServerCallContext,
    descriptor: flight.FlightDescriptor,
    reader: flight.MetadataRecordBatchReader,
) -> bytes:
    """Returns the metadata to answer with."""
    name, command = messages.unpack(descriptor.command)
    if name == "CommandStatementIngest":
        return messages.encode("DoPutUpdateResult", record_count=_ingest(runtime, caller, command, reader))
    if name == "CommandPreparedStatementQuery":
        handle = PreparedStatement.of_handle(command.prepared_statement_handle).bound(reader).handle()
        return messages.encode("DoPutPreparedStatementResult", prepared_statement_handle=handle)
    if name == "CommandPreparedStatementUpdate":
        # JDBC runs a statement with no known schema as an update, so its real fault must show here.
        with runtime.queries.watching(context.is_cancelled):
            PreparedStatement.of_handle(command.prepared_statement_handle).schema(runtime, caller)
    elif name != "CommandStatementUpdate":
        raise messages.unsupported(f"{name} in DoPut")
    raise InvalidRequest("SQL here only reads: run a SELECT as a query, and write with DoPut or ingest.")


def create_prepared_statement(runtime: Runtime, caller: Caller, body: bytes) -> bytes:
    name, request = messages.unpack(body)
    if name != "ActionCreatePreparedStatementRequest":
        raise InvalidRequest("The body is not an ActionCreatePreparedStatementRequest.")
    statement = PreparedStatement(request.query)
    parameters, dataset = statement.described(runtime, caller)
    return messages.pack(
        "ActionCreatePreparedStatementResult",
        prepared_statement_handle=statement.handle(),
        dataset_schema=b"" if dataset is None else dataset.serialize().to_pybytes(),
        parameter_schema=parameters.serialize().to_pybytes(),
        is_update=False,
    )


def _statement(name: str, command: Message) -> PreparedStatement:
    if name == "CommandStatementQuery":
        return PreparedStatement(command.query)
    if name == "CommandPreparedStatementQuery":
        return PreparedStatement.of_handle(command.prepared_statement_handle)
    raise messages.unsupported(f"{name} as a query")


def _ingest(
    runtime: Runtime, caller: Caller, command: Message, reader: flight.MetadataRecordBatchReader
) -> int:
    if command.temporary:
        raise InvalidRequest("There are no temporary tables; ingest into an index.")
    if command.catalog not in ("", CATALOG) or command.schema not in ("", SCHEMA):
        raise InvalidRequest(f"Every index is in {CATALOG}.{SCHEMA}; name no other catalog or schema.")
    if command.options:
        raise InvalidRequest(
            f"Ingest takes no option such as {command.options[0].key[:200]!r}; for ids and routing use DoPut."
        )
    modes = command.table_definition_options
    return put.ingest(
        runtime,
        caller,
        command.table,
        reader,
        if_missing=_IF_MISSING.get(modes.if_not_exist, "fail"),
        if_exists=_IF_EXISTS.get(modes.if_exists, "fail"),
    )
