"""GetFlightInfo and DoGet, between Flight's objects and the server's own."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial

import msgspec
import pyarrow as pa
from pyarrow import flight

from flight_server.core.batches import Batches
from flight_server.planner.results import in_one_stream
from flight_server.planner.syntax.parsing import Node
from flight_server.runtime.coordinator import Coordinator
from flight_server.runtime.endpoints import endpoints_of
from flight_server.runtime.forwarding import Opening, Resume, Rows
from flight_server.runtime.messages import FORWARDED_HEADER, GATHERER_HEADER
from flight_server.runtime.runtime import Runtime
from flight_server.runtime.ticket_executor import TicketExecutor
from flight_server.runtime.tickets import token_of
from flight_server.service.calls import Call, serving
from flight_server.service.inline_results import is_quick, with_rows
from flight_server.service.local_socket import Chunks, through_flight, through_socket
from flight_server.spi.caller import Caller
from shardflight.errors import InvalidRequest
from shardflight.protocol.local_socket import LOCALITY_HEADER, locality
from shardflight.protocol.messages import (
    COMPRESSION_HEADER,
    COMPRESSIONS,
    RESUME_HEADER,
    BatchMetadata,
    PlanMetadata,
)
from shardflight.protocol.request import MAX_REQUEST_BYTES, Request, convert_body, decode_body


def request_of(descriptor: flight.FlightDescriptor) -> Request:
    if descriptor.descriptor_type == flight.DescriptorType.PATH:
        return convert_body({"index": b",".join(descriptor.path).decode(errors="replace")}, Request)
    command: bytes = descriptor.command
    if len(command) > MAX_REQUEST_BYTES or command.lstrip()[:1] in (b"{", b"[", b'"', b""):
        return decode_body(command, Request)
    try:
        return Request(sql=command.decode())
    except UnicodeDecodeError:
        raise InvalidRequest("The command is not JSON, SQL text or Flight SQL.") from None


def flight_info(
    runtime: Runtime,
    caller: Caller,
    descriptor: flight.FlightDescriptor,
    request: Request,
    parameters: Sequence[Node] = (),
    partitioned: bool = True,
    takes_rows: bool = False,
) -> flight.FlightInfo:
    plan = Coordinator(runtime, caller).plan(request, parameters)
    if takes_rows and is_quick(runtime, plan) and (info := with_rows(runtime, caller, descriptor, plan)):
        return info
    if not partitioned and len(plan.result.endpoints) != 1:
        plan = replace(plan, result=in_one_stream(plan.result))
    lease, result = plan.lease.info, plan.result
    expires = expiration(plan.lease.expires)
    # Drivers dial any location that is named, though a proxy or a forwarded port may be their only way in.
    locations: dict[str, flight.Location] = {}
    endpoints = [
        flight.FlightEndpoint(
            each.ticket,
            [locations.get(uri) or locations.setdefault(uri, flight.Location(uri)) for uri in each.locations]
            if partitioned
            else [],
            expires,
            each.metadata,
        )
        for each in endpoints_of(runtime, plan)
    ]
    changes = msgspec.structs.asdict(result.changes)
    metadata = msgspec.json.encode(PlanMetadata(token_of(runtime.signer, lease), lease.ttl, **changes))
    rows = -1 if result.rows is None else result.rows
    return flight.FlightInfo(result.schema, descriptor, endpoints, rows, -1, len(endpoints) == 1, metadata)


def expiration(seconds: float) -> pa.Scalar:
    return pa.scalar(int(seconds * 1e9), pa.timestamp("ns", "UTC"))


def stream(
    runtime: Runtime, caller: Caller, context: flight.ServerCallContext, call: Call, ticket: bytes
) -> flight.GeneratorStream:
    resume = call.header(RESUME_HEADER)
    forwarded = call.header(FORWARDED_HEADER)
    if (compression := call.header(COMPRESSION_HEADER)) not in (None, *COMPRESSIONS):
        raise InvalidRequest(f"The header {COMPRESSION_HEADER!r} must be {' or '.join(COMPRESSIONS)}.")
    redeem = partial(
        TicketExecutor(runtime, caller).redeem,
        ticket,
        None if resume is None else Resume.parse(resume),
        forwarded is not None,
    )
    rows = runtime.streams.serve(redeem, context.is_cancelled, call.header(GATHERER_HEADER), forwarded)
    opening = next(rows)
    assert isinstance(opening, Opening)
    # Clients try another location only for an error that comes before the schema.
    first = [next(rows, None)]
    settings, theirs = runtime.settings, call.header(LOCALITY_HEADER)
    is_beside = settings.local_socket and theirs is not None and theirs == locality(settings.listen)
    send = through_socket if is_beside else through_flight
    chunks = send(_translated(first, rows, call), BatchMetadata(opening.version))
    options = pa.ipc.IpcWriteOptions(compression=None if is_beside else compression, use_threads=False)
    return flight.GeneratorStream(opening.schema, encoded(chunks), options)


def _translated(first: list[pa.RecordBatch | None], rest: Rows, call: Call) -> Batches:
    with closing(rest):
        batch = first.pop()
        while batch is not None:
            yield batch
            with serving(call, "DoGet"):
                batch = next(rest, None)


def encoded(chunks: Chunks) -> Iterator[tuple[pa.RecordBatch, pa.Buffer]]:
    with closing(chunks):
        for batch, metadata in chunks:
            yield batch, _aligning(msgspec.json.encode(metadata), batch)
            del batch


def _aligning(metadata: bytes, batch: pa.RecordBatch) -> pa.Buffer:
    """Returns the metadata padded so that the batch starts on a multiple of eight, and no client copies it.

    Before the body come the IPC header, itself such a multiple, this, three tags and three lengths. Where a
    guess of a length's size is wrong, the client merely aligns the batch itself.
    """
    tags, header_length, metadata_length = 4, 2, 1 if len(metadata) < 121 else 2
    body_length = -(-batch.nbytes.bit_length() // 7)
    before = tags + header_length + metadata_length + len(metadata) + body_length
    return pa.py_buffer(metadata + b" " * (-before % 8))
