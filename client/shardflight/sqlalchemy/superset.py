"""What Superset must know beyond the dialect: time grains, constants of time, and how to parse the SQL."""

# mypy: allow-subclassing-any, allow-untyped-calls

from __future__ import annotations

import re
from datetime import datetime
from typing import Any, ClassVar

import pyarrow as pa
from sqlalchemy import types
from sqlglot.dialects.duckdb import DuckDB
from superset.db_engine_specs.base import BaseEngineSpec
from superset.sql.parse import SQLGLOT_DIALECTS
from superset.utils.core import GenericDataType

from shardflight.sqlalchemy.dbapi import WIDE_INTEGER
from shardflight.sqlalchemy.dialect import ShardflightDialect
from shardflight.sqlalchemy.types import Named, type_of

_UNITS = {"PT1S": "second", "PT1M": "minute", "PT1H": "hour", "P1D": "day", "P1W": "week"}
_UNITS |= {"P1M": "month", "P3M": "quarter", "P1Y": "year"}
_BUCKETS = {f"PT{n}S": f"{n} SECOND" for n in (5, 30)} | {f"PT{n}M": f"{n} MINUTE" for n in (5, 10, 15, 30)}
_BUCKETS |= {"PT6H": "6 HOUR"}


class ShardflightEngineSpec(BaseEngineSpec):
    engine = ShardflightDialect.name
    engine_name = "Shardflight"
    default_driver = ShardflightDialect.driver
    sqlalchemy_uri_placeholder = "shardflight://user:password@host:8815?tls=true"
    supports_file_upload = False

    _time_grain_expressions: ClassVar[dict[str | None, str]] = {
        None: "{col}",
        **{grain: f"date_trunc('{unit}', {{col}})" for grain, unit in _UNITS.items()},
        **{grain: f"time_bucket(INTERVAL {width}, {{col}})" for grain, width in _BUCKETS.items()},
    }
    column_type_mappings = (
        # Superset goes by the start of a type's name, and would offer a list of times as an axis.
        (re.compile(r".*\[\]$"), Named("LIST"), GenericDataType.STRING),
        (re.compile("UBIGINT"), types.BIGINT(), GenericDataType.NUMERIC),
    )

    @classmethod
    def get_datatype(cls, type_code: pa.DataType) -> str:
        kind = types.BIGINT() if type_code == WIDE_INTEGER else type_of(pa.field("", type_code))
        return kind.compile(ShardflightDialect())

    @classmethod
    def fetch_data(cls, cursor: Any, limit: int | None = None) -> list[tuple[Any, ...]]:
        """Gives a column that passes 64 signed bits as text. Superset fails on it, and rounds a Decimal."""
        rows: list[tuple[Any, ...]] = super().fetch_data(cursor, limit)
        wide = {
            position
            for position, (_, kind, *_) in enumerate(cursor.description or ())
            if kind in (pa.uint64(), WIDE_INTEGER)
            and any(not -(2**63) <= (row[position] or 0) < 2**63 for row in rows)
        }
        if not wide:
            return rows
        return [
            tuple(str(it) if at in wide and it is not None else it for at, it in enumerate(row))
            for row in rows
        ]

    @classmethod
    def convert_dttm(cls, target_type: str, dttm: datetime, db_extra: Any = None) -> str | None:
        kind = cls.get_sqla_column_type(target_type)
        if isinstance(kind, types.DateTime):
            return f"TIMESTAMPTZ '{dttm.isoformat(' ')}'"
        return f"DATE '{dttm.date()}'" if isinstance(kind, types.Date) else None

    @classmethod
    def epoch_to_dttm(cls) -> str:
        return "to_timestamp({col})"

    @classmethod
    def epoch_ms_to_dttm(cls) -> str:
        return "epoch_ms({col})"


class Shardflight(DuckDB):
    """The SQL for sqlglot. Superset parses each statement, and writes it out again."""

    class Parser(DuckDB.Parser):  # type: ignore[misc, valid-type]
        # match() is a plain function here, and not MySQL's MATCH ... AGAINST.
        FUNCTION_PARSERS: ClassVar = {
            name: parse for name, parse in DuckDB.Parser.FUNCTION_PARSERS.items() if name != "MATCH"
        }


SQLGLOT_DIALECTS[ShardflightEngineSpec.engine] = Shardflight
