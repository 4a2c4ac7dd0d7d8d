"""The tables of `information_schema`, made for each statement from what its caller may read."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pyarrow as pa
from sqlglot import exp

from flight_server.operators.database import SqlError
from flight_server.operators.duck import TABLE, evaluate, internal_name
from flight_server.planner.exploring.descriptions import type_names
from flight_server.planner.listing import Listing, is_view
from flight_server.planner.results import Result, inline
from flight_server.planner.rewrites.queries import select_over
from flight_server.planner.select.general import may_filter_early
from flight_server.planner.select.tables import Read
from flight_server.planner.syntax.catalog_names import CATALOG, SCHEMA
from flight_server.planner.syntax.parsing import Node, conjuncts, is_volatile, render
from flight_server.spi.connector import TableEntry
from flight_server.spi.table import PinnedScan
from shardflight.errors import NotFound

_Row = dict[str, object]

_NUMBERS = {"ordinal_position", "position_in_unique_constraint", "character_maximum_length"}
_NUMBERS |= {"character_octet_length", "datetime_precision"}
_NUMBERS |= {"numeric_precision", "numeric_precision_radix", "numeric_scale"}
_PLACE = "table_catalog table_schema table_name"
_CONSTRAINT = "constraint_catalog constraint_schema constraint_name"
_COLUMNS = {
    "schemata": "catalog_name schema_name schema_owner",
    "tables": f"{_PLACE} table_type is_insertable_into table_comment",
    "views": f"{_PLACE} view_definition is_updatable",
    "columns": f"""{_PLACE} column_name ordinal_position column_default is_nullable data_type
        character_maximum_length character_octet_length numeric_precision numeric_precision_radix
        numeric_scale datetime_precision collation_name is_identity is_generated column_comment""",
    # No table has keys, but tools ask.
    "table_constraints": f"{_CONSTRAINT} {_PLACE} constraint_type",
    "key_column_usage": f"{_CONSTRAINT} {_PLACE} column_name ordinal_position position_in_unique_constraint",
    "referential_constraints": f"""{_CONSTRAINT} unique_constraint_catalog unique_constraint_schema
        unique_constraint_name match_option update_rule delete_rule""",
}
_SECOND_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


class InformationSchema:
    """One of its tables, as a statement names it."""

    def __init__(self, table: exp.Table, listing: Listing) -> None:
        self._name = table.name.lower()
        if self._name not in _COLUMNS:
            raise NotFound(
                f"information_schema has no table {table.name[:200]!r}; it has {', '.join(_COLUMNS)}."
            )
        self._listing = listing
        self._name_tests = [*_name_tests(table)]
        self.reads: list[Read] = []

    def result(self, pinned: Sequence[PinnedScan]) -> Result:
        names = _COLUMNS[self._name].split()
        schema = pa.schema({name: pa.int32() if name in _NUMBERS else pa.string() for name in names})
        return inline(pa.Table.from_pylist([*self._rows()], schema), "The coordinator lists the catalog.")

    def _rows(self) -> Iterator[_Row]:
        if self._name == "schemata":
            yield {"catalog_name": CATALOG, "schema_name": SCHEMA}
        elif self._name == "columns":
            for name, schema in self._listing.schemas(self._tables()).items():
                for position, (field, kind) in enumerate(zip(schema, type_names(schema), strict=True), 1):
                    yield _place(name) | _column(field, kind) | {"ordinal_position": position}
        elif self._name in ("tables", "views"):
            for name, entry in self._tables().items():
                if is_view(entry) or self._name == "tables":
                    kind = "VIEW" if is_view(entry) else "BASE TABLE"
                    yield _place(name) | {
                        "table_type": kind,
                        "is_insertable_into": "NO",
                        "is_updatable": "NO",
                    }

    def _tables(self) -> dict[str, TableEntry]:
        """Returns the tables whose names the statement may want, so that only their columns are planned."""
        tables = self._listing.tables()
        names = pa.table({"table_name": pa.array([*tables], pa.string())})
        for test in self._name_tests:
            try:
                names = evaluate(f"FROM {TABLE} WHERE {test}", names)
            except SqlError:
                continue  # the statement itself reports it
        return {name: tables[name] for name in names.column(0).to_pylist()}


def _name_tests(table: exp.Table) -> Iterator[str]:
    """Yields the conditions beside the table that are about its column `table_name` alone."""
    select = select_over(table)
    if not (select is not None and select.args.get("where") and may_filter_early(table, select)):
        return
    own = [[table.alias_or_name.lower(), "table_name"], ["table_name"]]

    def internal(node: Node) -> Node:
        return exp.column(internal_name(0)) if isinstance(node, exp.Column) else node

    for condition in conjuncts(select.args["where"].this):
        names = ([part.name.lower() for part in each.parts] for each in condition.find_all(exp.Column))
        is_plain = not condition.find(exp.Query, exp.Star, exp.Columns, exp.PositionalColumn)
        if is_plain and all(each in own for each in names) and not is_volatile(condition):
            yield render(condition.transform(internal))


def _place(name: str) -> _Row:
    return {"table_catalog": CATALOG, "table_schema": SCHEMA, "table_name": name}


def _column(field: pa.Field, type_name: str) -> _Row:
    kind = field.type
    row: _Row = {"column_name": field.name, "data_type": type_name, "is_nullable": "YES"}
    row |= {"is_identity": "NO", "is_generated": "NEVER"}
    if pa.types.is_timestamp(kind):
        return row | {"datetime_precision": _SECOND_DIGITS[kind.unit]}
    if pa.types.is_decimal(kind):
        precision, radix, scale = kind.precision, 10, kind.scale
    elif pa.types.is_integer(kind):
        precision, radix, scale = kind.bit_width, 2, 0
    elif pa.types.is_floating(kind):
        precision, radix, scale = 53 if kind.bit_width == 64 else 24, 2, 0
    else:
        return row
    return row | {"numeric_precision": precision, "numeric_precision_radix": radix, "numeric_scale": scale}
