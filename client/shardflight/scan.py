"""A read that has not run yet, and the forms that its result can take."""

from __future__ import annotations

from typing import Any

import msgspec
import pyarrow as pa

from shardflight.connection import Connection
from shardflight.plan import Plan, open_plan, read_batches, read_table, with_replanning
from shardflight.request import Request


class Scan:
    """Holds nothing on the server: each call that reads plans afresh, and sees the index as it is then."""

    def __init__(self, connection: Connection, request: Request) -> None:
        self._connection = connection
        self._request = request
        self._schema: pa.Schema | None = None

    @property
    def schema(self) -> pa.Schema:
        """The result's schema, as of the first time that it was asked for."""
        if self._schema is None:
            with self.partitions() as plan:
                self._schema = plan.schema
        return self._schema

    def explain(self) -> dict[str, Any]:
        """How the read would run: partitions, paths and why, each filter's verdict, and warnings."""
        return msgspec.json.decode(self._connection.action("explain", self._request.encode()), type=dict)

    def partitions(self) -> Plan:
        """Pins a snapshot and returns its partitions. Use the result in a `with` block."""
        return open_plan(self._connection, self._request)

    def to_table(self) -> pa.Table:
        return with_replanning(
            self._request, lambda request: read_table(open_plan(self._connection, request))
        )

    def to_reader(self) -> pa.RecordBatchReader:
        """Streams the result in bounded memory. Without `sort`, batches come in no particular order."""
        plan = self.partitions()
        return pa.RecordBatchReader.from_batches(plan.schema, read_batches(plan))
