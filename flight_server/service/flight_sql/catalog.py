"""The commands that list what there is: catalogs, schemas, tables, keys, types and abilities."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from flight_server.planner.listing import is_view
from flight_server.planner.syntax.catalog_names import CATALOG, SCHEMA
from flight_server.runtime.coordinator import Coordinator
from flight_server.runtime.runtime import Runtime
from flight_server.service.flight_sql import abilities
from flight_server.service.flight_sql.messages import Message
from flight_server.spi.caller import Caller

_Rows = Sequence[Sequence[object]]


@dataclass(frozen=True)
class MetadataCommand:
    schema: Callable[[Message], pa.Schema]
    table: Callable[[Runtime, Caller, Message], pa.Table]


def _listing(schema: pa.Schema, rows: Callable[[Message], _Rows] = lambda _: ()) -> MetadataCommand:
    return MetadataCommand(lambda _: schema, lambda _, __, command: _table(schema, rows(command)))


def _table(schema: pa.Schema, rows: _Rows) -> pa.Table:
    return pa.Table.from_pylist([dict(zip(schema.names, row, strict=False)) for row in rows], schema)


def _required(name: str, kind: pa.DataType | None = None) -> pa.Field:
    return pa.field(name, kind or pa.string(), nullable=False)


def _place(prefix: str = "") -> list[pa.Field]:
    names = [pa.field(f"{prefix}{name}_name", pa.string()) for name in ("catalog", "db_schema")]
    return [*names, _required(f"{prefix}table_name")]


def _like(names: Sequence[str], command: Message, pattern: str) -> Sequence[str]:
    if not command.HasField(pattern):
        return names
    column = pa.array(names, pa.string())
    kept: list[str] = column.filter(pc.match_like(column, getattr(command, pattern))).to_pylist()
    return kept


def _schemas(command: Message) -> _Rows:
    in_catalog = not command.HasField("catalog") or command.catalog == CATALOG
    return [(CATALOG, name) for name in _like([SCHEMA] * in_catalog, command, "db_schema_filter_pattern")]


def _tables_schema(command: Message) -> pa.Schema:
    described = [_required("table_schema", pa.binary())] if command.include_schema else []
    return pa.schema([*_place(), _required("table_type"), *described])


def _tables(runtime: Runtime, caller: Caller, command: Message) -> pa.Table:
    listing = Coordinator(runtime, caller).listing()
    tables = listing.tables() if _schemas(command) else {}
    kinds = {name: "VIEW" if is_view(entry) else "TABLE" for name, entry in tables.items()}
    names = _like([*tables], command, "table_name_filter_pattern")
    names = [name for name in names if not command.table_types or kinds[name] in command.table_types]
    schemas = listing.schemas({name: tables[name] for name in names}) if command.include_schema else {}
    rows = []
    for name in names:
        schema = pa.schema([_with_type_name(field) for field in schemas.get(name, ())])
        rows.append((CATALOG, SCHEMA, name, kinds[name], schema.serialize().to_pybytes()))
    return _table(_tables_schema(command), rows)


def _with_type_name(field: pa.Field) -> pa.Field:
    name = abilities.type_name(field.type)
    return field.with_metadata({**(field.metadata or {}), b"ARROW:FLIGHT:SQL:TYPE_NAME": name.encode()})


_KEY_SEQUENCE = _required("key_sequence", pa.int32())
_FOREIGN_KEYS = _listing(
    pa.schema(
        [
            *(field for side in ("pk_", "fk_") for field in [*_place(side), _required(f"{side}column_name")]),
            _KEY_SEQUENCE,
            *(pa.field(f"{side}_key_name", pa.string()) for side in ("fk", "pk")),
            *(_required(f"{change}_rule", pa.uint8()) for change in ("update", "delete")),
        ]
    )
)

LISTINGS = {
    "CommandGetCatalogs": _listing(pa.schema([_required("catalog_name")]), lambda _: [(CATALOG,)]),
    "CommandGetDbSchemas": _listing(pa.schema([_place()[0], _required("db_schema_name")]), _schemas),
    "CommandGetTables": MetadataCommand(_tables_schema, _tables),
    "CommandGetTableTypes": _listing(pa.schema([_required("table_type")]), lambda _: [("TABLE",), ("VIEW",)]),
    "CommandGetPrimaryKeys": _listing(
        pa.schema([*_place(), _required("column_name"), pa.field("key_name", pa.string()), _KEY_SEQUENCE])
    ),
    "CommandGetExportedKeys": _FOREIGN_KEYS,
    "CommandGetImportedKeys": _FOREIGN_KEYS,
    "CommandGetCrossReference": _FOREIGN_KEYS,
    "CommandGetSqlInfo": MetadataCommand(
        lambda _: abilities.INFO_SCHEMA, lambda _, __, command: abilities.sql_info(command.info)
    ),
    "CommandGetXdbcTypeInfo": MetadataCommand(
        lambda _: abilities.TYPE_SCHEMA,
        lambda _, __, command: abilities.type_info(
            command.data_type if command.HasField("data_type") else None
        ),
    ),
}
