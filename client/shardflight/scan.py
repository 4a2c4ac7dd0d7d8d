"""A read that has not run yet, and the forms that its result can take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import TYPE_CHECKING, Any, Literal

import msgspec
import pyarrow as pa
from msgspec.structs import replace

from shardflight.batching import check_count, rebatched
from shardflight.connection import Connection
from shardflight.display import schema_html, schema_text
from shardflight.engines.duckdb import refuse_case_collisions, refusing_far_dates
from shardflight.engines.source import ScanSource
from shardflight.errors import InvalidRequest, suggest
from shardflight.extras import require
from shardflight.plan import Plan, open_plan, read_batches, read_table, read_whole, schema_of, with_replanning
from shardflight.protocol.arrow_types import geometry_columns
from shardflight.protocol.request import Request
from shardflight.spatial import joined, without_rows

if TYPE_CHECKING:
    import geopandas
    import pandas
    import polars
    import pyarrow.dataset
    import ray.data

    from shardflight.shuffle import Shuffle

_SHUFFLED_PARTITIONS = 64


class Scan:
    """A description of a read. Each call that reads plans afresh, and sees the index as it is then."""

    def __init__(self, connection: Connection, request: Request) -> None:
        self._connection = connection
        self._request = request
        self._schema: pa.Schema | None = None
        self._is_for_duckdb = False

    @property
    def schema(self) -> pa.Schema:
        """The result's schema, as of the first time that it was asked for."""
        if self._schema is None:
            self._schema = schema_of(self._connection, self._request)
        return self._schema

    def explain(self) -> dict[str, Any]:
        """Returns how the read would run: partitions, paths and why, each filter's verdict, and warnings."""
        body = without_rows(self._request).encode()
        return msgspec.json.decode(self._connection.action("explain", body), type=dict)

    def spatial_join(
        self,
        other: object,
        relation: str = "intersects",
        *,
        on: str | Sequence[str] | None = None,
        how: Literal["inner", "left"] = "inner",
        columns: Sequence[str] | None = None,
        query: Mapping[str, Any] | None = None,
        where: str | None = None,
    ) -> Scan:
        """Pairs each row with the rows of `other` for which `relation(row, other)` holds.

        `other` is an index's name, or a table to send: a GeoDataFrame, or Arrow data with WKB. `on` names the
        left field, or both; a side with one geometry field needs no name. The rest is about `other`.
        """
        options = {"how": how, "columns": columns, "query": query, "where": where}
        request = joined(self._connection, self._request, opened_if_scan(other), relation, on, options)
        return Scan(self._connection, request)

    def partitions(self) -> Plan:
        """Pins the table as it is now, and returns its partitions. Use the result in a `with` block."""
        return open_plan(self._connection, self._request)

    def head(self, rows: int = 10) -> pa.Table:
        """Returns the first rows, or any so many where there is no order."""
        check_count("rows", rows, least=0)
        self._require_rows_alone()
        request = self._request
        if request.sql is None and request.since is None:
            request = replace(request, limit=int(rows if request.limit is None else min(rows, request.limit)))

        def attempt(request: Request) -> pa.Table:
            with (
                open_plan(self._connection, request) as plan,
                closing(rebatched(read_batches(plan), int(rows) or 1)) as batches,
            ):
                return pa.Table.from_batches(islice(batches, min(rows, 1)), plan.schema)

        return with_replanning(request, attempt)

    def to_table(self, *, progress: bool | None = None) -> pa.Table:
        """Reads every row. In a notebook or at a prompt, a long read shows its progress by default."""
        self._require_rows_alone()
        return with_replanning(self._request, lambda request: read_whole(self._connection, request, progress))

    def to_changes(self) -> tuple[pa.Table, str]:
        """Returns the rows of a read with `since`, and the cursor for the next one."""
        if self._request.since is None:
            raise InvalidRequest("to_changes() needs 'since'; begin with since='start'.")
        self._require_rows_alone()

        def attempt(request: Request) -> tuple[pa.Table, str]:
            plan = open_plan(self._connection, request)
            return read_table(plan), plan.cursor or ""

        return with_replanning(self._request, attempt)

    def to_reader(self, *, batch_size: int | None = None) -> pa.RecordBatchReader:
        """Streams the result in bounded memory. Without `sort`, batches come in no particular order.

        With `batch_size`, every batch but the last has that many rows.
        """
        if batch_size is not None:
            check_count("batch_size", batch_size)
        self._require_rows_alone()
        plan = self.partitions()
        batches = read_batches(plan) if batch_size is None else rebatched(read_batches(plan), batch_size)
        return pa.RecordBatchReader.from_batches(plan.schema, batches)

    def shuffle(self, seed: int = 0, *, batch_size: int = 1024, buffer_rows: int = 65_536) -> Shuffle:
        """Pins the table as it is now, for epochs in a random order. `buffer_rows` are mixed at a time."""
        from shardflight.shuffle import Shuffle

        check_count("seed", seed, least=0)
        check_count("batch_size", batch_size)
        check_count("buffer_rows", buffer_rows)
        self._require_rows_alone()
        request = replace(self._request, partitions=self._request.partitions or _SHUFFLED_PARTITIONS)
        return Shuffle(open_plan(self._connection, request), seed, batch_size, buffer_rows)

    def to_ray(self) -> ray.data.Dataset:
        """Pins the table as it is now, as a lazy Ray dataset whose tasks run beside their shards."""
        require("ray.data", extra="ray")
        from shardflight.engines.ray import ray_dataset

        self._require_rows_alone()
        return ray_dataset(self.partitions())

    def to_polars(self) -> polars.LazyFrame:
        """A lazy frame that pushes projections, predicates and `head` to the server."""
        require("polars", extra="polars")
        from shardflight.engines.polars import lazy_frame

        return lazy_frame(self._pushdown_source())

    def to_dataset(self) -> pyarrow.dataset.Dataset:
        """A dataset for DuckDB and other Arrow engines that pushes projections and filters to the server."""
        from shardflight.engines.dataset import ScanDataset

        return ScanDataset(self._pushdown_source())

    def to_pandas(self, *, progress: bool | None = None) -> pandas.DataFrame:
        """Returns a pandas frame.

        Integers and booleans get nullable types; lists and structs stay Arrow's.
        """
        require("pandas", extra="pandas")
        from shardflight.engines.pandas import data_frame

        return data_frame(self.to_table(progress=progress))

    def to_geopandas(
        self, geometry: str | None = None, *, progress: bool | None = None
    ) -> geopandas.GeoDataFrame:
        """Returns a GeoDataFrame.

        Its active column is `geometry`, or the first that holds one shape a row.
        """
        require("geopandas", extra="pandas")
        from shardflight.engines.pandas import geo_data_frame

        table = self.to_table(progress=progress)
        shapes = geometry_columns(table.schema)
        if not shapes:
            raise InvalidRequest("No column holds one point or shape a row; name such a field in 'columns'.")
        if geometry is not None and geometry not in shapes:
            raise InvalidRequest(f"{geometry!r} is not a column of shapes.{suggest(geometry, shapes)}")
        return geo_data_frame(table, shapes, geometry or shapes[0])

    def __arrow_c_schema__(self) -> object:
        # DuckDB asks for this before the stream. pyarrow, Polars and pandas ask only for the stream.
        refuse_case_collisions(self.schema)
        self._is_for_duckdb = True
        return self.schema.__arrow_c_schema__()

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        self._require_rows_alone()
        # A consumer that has seen the schema reads the buffers by it, so the stream must have no other.
        plan = self.partitions() if self._schema is None else self._source().plan()
        batches = read_batches(plan)
        checked = refusing_far_dates(plan.schema, batches) if self._is_for_duckdb else batches
        return pa.RecordBatchReader.from_batches(plan.schema, checked).__arrow_c_stream__(requested_schema)

    def __repr__(self) -> str:
        return f"Scan({self._request.index or self._request.sql!r})"

    def _repr_html_(self) -> str:
        return schema_html(repr(self), self.schema)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(schema_text(repr(self), self.schema))

    def _require_rows_alone(self) -> None:
        if self._request.history == "optional":
            raise InvalidRequest("history='optional' gives more than rows; read it by partitions().")

    def _pushdown_source(self) -> ScanSource:
        if self._request.since is not None:
            raise InvalidRequest("An engine's filters cannot be added to 'since'; use to_changes().")
        return self._source()

    def _source(self) -> ScanSource:
        return ScanSource(self._connection, self._request, self.schema)


def opened_if_scan(data: object) -> object:
    """Returns a scan's reader, or other data as it is. Arrow's C interface would lose the errors' types."""
    return data.to_reader() if isinstance(data, Scan) else data
