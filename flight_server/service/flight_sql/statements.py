"""A statement with its bound values. It is its own handle, so that any server can run it."""

from __future__ import annotations

import msgspec
import pyarrow as pa
from pyarrow import flight

from flight_server.planner.parameters import Parameters, constant
from flight_server.planner.syntax.parsing import Node
from flight_server.runtime.coordinator import Coordinator
from flight_server.runtime.runtime import Runtime
from flight_server.spi.caller import Caller
from shardflight.errors import InvalidRequest
from shardflight.protocol.request import MAX_REQUEST_BYTES, Request

_FORMAT = b"\x01"


class PreparedStatement(msgspec.Struct, frozen=True, array_like=True):
    """SQL with its bound values. Its handle grants nothing that its text would not, so it is not signed."""

    sql: str
    values: bytes = b""  # one row, as an Arrow stream

    @classmethod
    def of_handle(cls, handle: bytes) -> PreparedStatement:
        try:
            if handle.startswith(_FORMAT):
                return msgspec.msgpack.decode(handle[1:], type=cls)
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass
        raise _bad_handle()

    def handle(self) -> bytes:
        return _FORMAT + msgspec.msgpack.encode(self)

    @property
    def request(self) -> Request:
        return Request(sql=self.sql)

    def bound(self, reader: flight.MetadataRecordBatchReader) -> PreparedStatement:
        wanted = Parameters(self.sql).count
        if len(reader.schema) != wanted:
            raise InvalidRequest(f"The SQL has {wanted} parameters, but {len(reader.schema)} were bound.")
        if not wanted:
            return self
        sink, rows = pa.BufferOutputStream(), 0
        with pa.ipc.new_stream(sink, reader.schema) as writer:
            for batch in (chunk.data for chunk in reader if chunk.data is not None and chunk.data.num_rows):
                rows += batch.num_rows
                if rows > 1:
                    break
                writer.write_batch(batch)
        if rows != 1:
            raise InvalidRequest("A query takes one row of parameters; run it once for each row.")
        values = sink.getvalue()
        if values.size + len(self.sql) > MAX_REQUEST_BYTES:
            raise InvalidRequest(f"The SQL and its values are over the limit of {MAX_REQUEST_BYTES:,} bytes.")
        return PreparedStatement(self.sql, values.to_pybytes())

    def constants(self) -> list[Node]:
        if not self.values:
            return []
        try:
            row = pa.ipc.open_stream(self.values).read_next_batch()
            row.validate(full=True)
        except (pa.ArrowException, OSError, StopIteration):
            raise _bad_handle() from None
        if row.num_rows != 1:
            raise _bad_handle()
        return [constant(column) for column in row.columns]

    def schema(self, runtime: Runtime, caller: Caller) -> pa.Schema:
        return self._planned(runtime, caller, self.constants() or self._expected(runtime, caller)[1])

    def described(self, runtime: Runtime, caller: Caller) -> tuple[pa.Schema, pa.Schema | None]:
        """Returns the schemas of the parameters and, unless it takes their values to tell, of the result."""
        parameters, stand_ins = self._expected(runtime, caller)
        try:
            return parameters, self._planned(runtime, caller, stand_ins)
        except InvalidRequest:
            if not stand_ins:
                raise
            return parameters, None

    def _expected(self, runtime: Runtime, caller: Caller) -> tuple[pa.Schema, list[Node]]:
        parameters, analyzer = (
            Parameters(self.sql),
            Coordinator(runtime, caller).analyzer(Request(sql=self.sql), 0),
        )
        namespaces = analyzer.namespaces(parameters.tables if parameters.count else ())
        return parameters.expected(namespaces)

    def _planned(self, runtime: Runtime, caller: Caller, constants: list[Node]) -> pa.Schema:
        return Coordinator(runtime, caller).schema(self.request, constants)


def _bad_handle() -> InvalidRequest:
    return InvalidRequest("The handle is not one that this version made; prepare the statement again.")
