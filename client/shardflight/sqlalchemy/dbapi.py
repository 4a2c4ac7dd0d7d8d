"""A DB-API module over ADBC's Flight SQL driver, with the options of `shardflight.connect`."""

from __future__ import annotations

import base64
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from adbc_driver_flightsql import DatabaseOptions
from adbc_driver_flightsql import dbapi as adbc
from adbc_driver_manager import (
    AdbcStatusCode,
    DatabaseError,
    DataError,
    Error,
    IntegrityError,
    InterfaceError,
    InternalError,
    NotSupportedError,
    OperationalError,
    ProgrammingError,
    Warning,
)

__all__ = [
    "DataError",
    "DatabaseError",
    "Error",
    "IntegrityError",
    "InterfaceError",
    "InternalError",
    "NotSupportedError",
    "OperationalError",
    "ProgrammingError",
    "Warning",
    "connect",
]

apilevel = "2.0"
threadsafety = 1
paramstyle = "qmark"
Binary = bytes

# What DuckDB's HUGEINT is in Arrow, and so the sum of any integers.
WIDE_INTEGER = pa.decimal128(38, 0)

# gRPC's own limit. The driver's is 16 MiB, which one document can pass.
_LARGEST_MESSAGE = 2**31 - 1
# The driver's words around the server's message.
_WRAPPING = re.compile(
    r"^([A-Z_]+: )?\[FlightSQL\] "
    r"|\.? Detail: (Python exception: |Failed|Internal|Cancelled|TimedOut|Unavailable|Unauth).*",
    re.DOTALL,
)

_Row = tuple[Any, ...]
_File = str | Path | None


def connect(
    address: str,
    *,
    user: str | None = None,
    password: str | None = None,
    token: str | None = None,
    api_key: str | None = None,
    tls: bool = False,
    ca: _File = None,
    cert: _File = None,
    key: _File = None,
    timeout: float | None = None,
) -> Connection:
    """Connects to `HOST:PORT`. Any of the PEM files implies `tls`. `timeout` caps each call, in seconds."""
    if (cert is None) != (key is None):
        raise refusal("A client certificate and its key go together; give both.")
    files = {
        DatabaseOptions.TLS_ROOT_CERTS: ca,
        DatabaseOptions.MTLS_CERT_CHAIN: cert,
        DatabaseOptions.MTLS_PRIVATE_KEY: key,
    }
    options = {option: _read_pem(path) for option, path in files.items() if path is not None}
    scheme = "grpc+tls" if tls or options else "grpc"
    options[DatabaseOptions.WITH_MAX_MSG_SIZE] = str(_LARGEST_MESSAGE)
    if header := _authorization(user, password, token, api_key):
        options[DatabaseOptions.AUTHORIZATION_HEADER] = header
    if timeout is not None:
        options[DatabaseOptions.TIMEOUT_QUERY] = options[DatabaseOptions.TIMEOUT_FETCH] = str(timeout)
    named = {option.value: value for option, value in options.items()}
    with _plain_errors():
        return Connection(adbc.connect(f"{scheme}://{address}", named, autocommit=True))


def _authorization(user: str | None, password: str | None, token: str | None, api_key: str | None) -> str:
    """Returns a header for every call. The token of a handshake would expire in a pooled connection."""
    if password and not user:
        raise refusal("A password was given without a user; give both.")
    if sum(map(bool, (user, token, api_key))) > 1:
        raise refusal("Give only one of a user, a token and an API key.")
    if user:
        return "Basic " + base64.b64encode(f"{user}:{password or ''}".encode()).decode()
    return f"Bearer {token.strip()}" if token else f"ApiKey {api_key.strip()}" if api_key else ""


def _read_pem(path: str | Path) -> str:
    try:
        return Path(path).expanduser().read_text(errors="replace")
    except OSError as error:
        raise refusal(f"Cannot read the PEM file {path}: {error.strerror}.") from None


def refusal(message: str) -> Error:
    return ProgrammingError(message, status_code=AdbcStatusCode.INVALID_ARGUMENT)


@contextmanager
def _plain_errors() -> Iterator[None]:
    """Leaves an error the server's sentence alone, since tools show it to their users."""
    try:
        yield
    except Error as error:
        error.args = (_WRAPPING.sub("", str(error)),)
        raise
    except (pa.ArrowException, OSError) as error:  # after the first rows, they come through Arrow's reader
        message = _WRAPPING.sub("", str(error))
        if "(InvalidArgument; " in str(error):
            raise refusal(message) from error
        raise OperationalError(message, status_code=AdbcStatusCode.IO) from error


class Connection:
    """A connection that only reads, and so has no transactions."""

    def __init__(self, driver: adbc.Connection) -> None:
        self.adbc = driver

    def cursor(self) -> Cursor:
        return Cursor(self.adbc.cursor())

    def tables(self) -> dict[str, str]:
        """Returns each table's name with its type, which is TABLE or VIEW."""
        with _plain_errors():
            catalogs = self.adbc.adbc_get_objects(depth="tables").read_all().to_pylist()
        schemas = chain.from_iterable(each["catalog_db_schemas"] or () for each in catalogs)
        tables = chain.from_iterable(each["db_schema_tables"] or () for each in schemas)
        return {each["table_name"]: each["table_type"] for each in tables}

    def schema_of(self, statement: str) -> pa.Schema:
        """Returns the schema that a statement's result would have."""
        with _plain_errors(), self.adbc.cursor() as cursor:
            return cursor.adbc_execute_schema(statement)

    def commit(self) -> None:
        pass

    def rollback(self) -> None:
        pass

    def close(self) -> None:
        self.adbc.close()


class Cursor:
    """A cursor that converts a column of a batch at a time, where ADBC's own converts each cell."""

    rowcount = -1

    def __init__(self, driver: adbc.Cursor) -> None:
        self.arraysize = 1
        self.description: list[_Row] | None = None
        self._adbc = driver
        self._rows: Iterator[_Row] = iter(())

    def execute(self, operation: str, parameters: Sequence[Any] = ()) -> Self:
        self.description, self._rows = None, iter(())
        with _plain_errors():
            self._adbc.execute(operation, _bound(parameters) if parameters else None)
            reader = self._adbc.fetch_record_batch()
        self.description = [(each.name, each.type, None, None, None, None, None) for each in reader.schema]
        self._rows = chain.from_iterable(map(_rows_of, reader))
        return self

    def executemany(self, operation: str, parameters: Sequence[Sequence[Any]]) -> None:
        for row in parameters:
            self.execute(operation, row)

    def fetchone(self) -> _Row | None:
        return next(iter(self.fetchmany(1)), None)

    def fetchmany(self, size: int | None = None) -> list[_Row]:
        with _plain_errors():
            return list(islice(self._rows, self.arraysize if size is None else size))

    def fetchall(self) -> list[_Row]:
        with _plain_errors():
            return list(self._rows)

    def close(self) -> None:
        self._rows = iter(())
        self._adbc.close()


def _bound(parameters: Sequence[Any]) -> pa.RecordBatch:
    columns = []
    for number, value in enumerate(parameters, 1):
        is_wide = isinstance(value, int) and not -(2**63) <= value < 2**63
        try:
            columns.append(pa.array([value], WIDE_INTEGER if is_wide else None))
        except (pa.ArrowException, OverflowError, TypeError, ValueError) as error:
            raise refusal(f"Parameter {number} has no type in SQL: {error}.") from None
    return pa.record_batch(columns, names=[""] * len(columns))


def _rows_of(batch: pa.RecordBatch) -> Iterator[_Row]:
    return zip(*map(_values_of, batch.schema.names, batch.columns), strict=True)


def _values_of(name: str, column: pa.Array) -> list[Any]:
    try:
        values: list[Any] = column.to_pylist()
    except (OverflowError, ValueError) as error:
        raise DataError(
            f"{name!r} holds a value that Python has no type for ({error}); cast it to VARCHAR.",
            status_code=AdbcStatusCode.INVALID_DATA,
        ) from None
    if column.type == WIDE_INTEGER:  # pandas would round a Decimal to a float
        return [None if each is None else int(each) for each in values]
    return values
