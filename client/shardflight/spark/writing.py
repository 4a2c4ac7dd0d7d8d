"""A DataFrame into an index: a write stream for each of its partitions."""

from __future__ import annotations

import base64
import hashlib
import os
import pickle
import secrets
from collections.abc import Callable, Iterator
from itertools import chain
from typing import TYPE_CHECKING, Unpack, cast

import msgspec
import pyarrow as pa

from shardflight.client import DEFAULT_TIMEOUT, connect
from shardflight.connection import Connection
from shardflight.errors import InvalidRequest, ShardflightError, Unavailable
from shardflight.extras import require
from shardflight.writing.account import Position, WriteError, WriteResult
from shardflight.writing.write import StreamOptions, WriteOptions, build_write_request, write_data

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Rows are numbered as `monotonically_increasing_id` numbers them.
_ROW_BITS = 33


def write(
    frame: DataFrame,
    uri: str,
    index: str | None = None,
    *,
    user: str | None = None,
    password: str | None = None,
    token: str | None = None,
    api_key: str | None = None,
    ca: str | os.PathLike[str] | None = None,
    cert: str | os.PathLike[str] | None = None,
    key: str | os.PathLike[str] | None = None,
    timeout: float | None = DEFAULT_TIMEOUT,
    **options: Unpack[StreamOptions],
) -> WriteResult:
    """Writes every partition, and returns their totals. A task that Spark runs again reuses its ids."""
    require("pyspark", extra="spark")
    request = build_write_request(index, options)
    with connect(
        uri,
        user=user,
        password=password,
        token=token,
        api_key=api_key,
        ca=ca,
        cert=cert,
        key=key,
        timeout=timeout,
    ) as client:
        connection = client._connection
        if connection.is_private and not frame.sparkSession.conf.get("spark.master", "").startswith("local"):
            raise InvalidRequest(
                "Executors on other machines cannot reach a private server; "
                "run `shardflight-server serve` and give its grpc address."
            )
        one_target = request.index_column is None
        for_tasks = cast(WriteOptions, {**options})
        for_tasks["refresh"] = request.refresh and not one_target
        rows = frame.mapInArrow(_task(connection, index, for_tasks), "outcome binary").collect()
        result = _total([pickle.loads(row.outcome) for row in rows])
        if one_target and (request.refresh or not rows):
            # No rows: this refreshes once for all tasks, and creates the index of an empty frame.
            write_data(connection, index, _no_rows(frame), cast(WriteOptions, options))
    return result


def _no_rows(frame: DataFrame) -> pa.Table:
    if hasattr(type(frame), "toArrow"):  # from Spark 4
        return frame.limit(0).toArrow()
    from pyspark.sql.pandas.types import to_arrow_schema

    return to_arrow_schema(frame.schema).empty_table()


def _task(
    connection: Connection, index: str | None, options: WriteOptions
) -> Callable[[Iterator[pa.RecordBatch]], Iterator[pa.RecordBatch]]:
    job = secrets.token_hex(16)

    def run(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        from pyspark import TaskContext

        if (first := next(batches, None)) is None:
            return
        partition = TaskContext.get().partitionId()
        prefix = base64.urlsafe_b64encode(hashlib.sha256(f"{job}:{partition}".encode()).digest()[:9]).decode()
        reader = pa.RecordBatchReader.from_batches(first.schema, chain([first], batches))
        result, cause = WriteResult(0, 0), None
        try:
            result = write_data(connection, index, reader, {**options, "resume": str(Position(prefix))})
        except WriteError as error:
            result, cause = error.result, error.cause
        except ShardflightError as error:
            cause = error
        # Only these are worth Spark's retries. The others go to the driver, with the rows' account.
        if cause is not None and (isinstance(cause, Unavailable) or not isinstance(cause, ShardflightError)):
            raise cause
        yield pa.record_batch({"outcome": [pickle.dumps((partition, result, cause))]})

    return run


def _total(outcomes: list[tuple[int, WriteResult, Exception | None]]) -> WriteResult:
    results = [result for _, result, _ in outcomes]
    total = WriteResult(
        sum(result.written for result in results),
        sum(result.failed for result in results),
        [
            msgspec.structs.replace(error, row=(partition << _ROW_BITS) + error.row)
            for partition, result, _ in outcomes
            for error in result.errors
        ],
        sum(result.unknown for result in results),
    )
    if cause := next((cause for _, _, cause in outcomes if cause is not None), None):
        raise WriteError(cause, total) if total.written or total.failed or total.unknown else cause
    return total
