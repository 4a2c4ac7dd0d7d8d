"""The dialect: its addresses, its abilities, and the reflection of tables."""

# mypy: allow-untyped-calls, allow-untyped-defs, disable-error-code="assignment, override"
# SQLAlchemy's hooks are untyped, and differ between 1.4 and 2.

from __future__ import annotations

from math import inf

from adbc_driver_manager import AdbcStatusCode
from sqlalchemy import exc, util
from sqlalchemy.engine import default, reflection

from shardflight.protocol.arrow_types import leaf_fields
from shardflight.sqlalchemy import dbapi as driver
from shardflight.sqlalchemy.compiler import Compiler, Preparer
from shardflight.sqlalchemy.types import TypeCompiler, type_of

SCHEMA = "main"
_CATALOG = "shardflight"
_DEFAULT_PORT = 8815


def _seconds(text: str) -> float:
    if not 0 < float(text) < inf:
        raise ValueError(text)
    return float(text)


_URL_OPTIONS = {"tls": util.asbool, "ca": str, "cert": str, "key": str, "timeout": _seconds}


class ShardflightDialect(default.DefaultDialect):
    """`shardflight://USER:PASSWORD@HOST:PORT?tls=true`. It only reads."""

    name = "shardflight"
    driver = "adbc"
    default_paramstyle = "qmark"
    preparer = Preparer
    statement_compiler = Compiler
    type_compiler = type_compiler_cls = TypeCompiler

    supports_statement_cache = True
    supports_native_boolean = True
    supports_native_decimal = True
    supports_multivalues_insert = True
    supports_sane_rowcount = supports_sane_multi_rowcount = False
    supports_views = True
    div_is_floordiv = False
    postfetch_lastrowid = False

    def __init__(self, json_serializer=None, json_deserializer=None, **options):
        super().__init__(**options)
        self._json_serializer, self._json_deserializer = json_serializer, json_deserializer

    @classmethod
    def import_dbapi(cls):
        return driver

    dbapi = import_dbapi  # its name in 1.4

    def create_connect_args(self, url):
        if not url.host:
            raise exc.ArgumentError("The URL needs a server, as in shardflight://HOST:8815.")
        if url.database not in (None, "", _CATALOG, SCHEMA):
            raise exc.ArgumentError(f"There is no database {url.database!r}; end the URL after its port.")
        options = {"user": url.username, "password": url.password}
        for name, text in url.query.items():
            if name not in _URL_OPTIONS:
                raise exc.ArgumentError(
                    f"The URL takes {', '.join(_URL_OPTIONS)}, but no {name!r}. "
                    "A token or api_key goes in connect_args, since URLs are logged."
                )
            try:
                options[name] = _URL_OPTIONS[name](text if isinstance(text, str) else text[-1])  # type: ignore[operator]
            except ValueError:
                raise exc.ArgumentError(
                    f"The URL's {name} cannot be {text!r}; write it as in tls=true&timeout=60."
                ) from None
        host = f"[{url.host}]" if ":" in url.host else url.host
        return [f"{host}:{url.port or _DEFAULT_PORT}"], options

    def _get_default_schema_name(self, connection):
        return SCHEMA

    def get_isolation_level(self, dbapi_connection):
        return "AUTOCOMMIT"

    def get_isolation_level_values(self, dbapi_connection):
        return ["AUTOCOMMIT"]

    def set_isolation_level(self, dbapi_connection, level):
        pass

    def get_schema_names(self, connection, **options):
        return [SCHEMA]

    def get_table_names(self, connection, schema=None, **options):
        return [name for name, kind in self._tables(connection, schema, **options).items() if kind != "VIEW"]

    def get_view_names(self, connection, schema=None, **options):
        return [name for name, kind in self._tables(connection, schema, **options).items() if kind == "VIEW"]

    def has_table(self, connection, table_name, schema=None, **options):
        # pandas.read_sql asks this of whole statements. No table's name has a blank.
        return len(table_name.split()) == 1 and self._schema(connection, table_name, schema) is not None

    @reflection.cache
    def get_columns(self, connection, table_name, schema=None, **options):
        if (found := self._schema(connection, table_name, schema)) is None:
            raise exc.NoSuchTableError(table_name)
        return [
            {"name": name, "type": type_of(field), "nullable": True, "default": None, "autoincrement": False}
            for name, field in leaf_fields(found)
        ]

    def get_pk_constraint(self, connection, table_name, schema=None, **options):
        return {"name": None, "constrained_columns": []}

    def get_foreign_keys(self, connection, table_name, schema=None, **options):
        return []

    get_indexes = get_unique_constraints = get_check_constraints = get_foreign_keys

    @reflection.cache
    def _tables(self, connection, schema, **options):
        if schema not in (None, SCHEMA):
            return {}
        try:
            return connection.connection.tables()
        except driver.Error as error:
            raise exc.DBAPIError.instance(None, None, error, driver.Error) from error

    def _schema(self, connection, table_name, schema):
        """Returns the schema of a read, which unlike the catalog serves patterns too, or else None."""
        if schema not in (None, SCHEMA):
            return None
        statement = f"SELECT * FROM {self.identifier_preparer.quote_identifier(table_name)}"
        try:
            return connection.connection.schema_of(statement)
        except driver.Error as error:
            if error.status_code == AdbcStatusCode.NOT_FOUND:
                return None
            raise exc.DBAPIError.instance(statement, None, error, driver.Error) from error
