"""Runs SQLAlchemy's suite on a source that only reads.

The suite makes its own tables. Those statements go to a DuckDB here, whose tables are then saved in the
folder that the server serves. Every query, and all reflection, goes through the dialect to the server.
"""

import os
import re
from pathlib import Path

import duckdb
import pyarrow.parquet as pq
import pytest
from sqlalchemy import Engine, event
from sqlalchemy.dialects import registry
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.schema import CreateColumn, ForeignKeyConstraint

pytest.register_assert_rewrite("sqlalchemy.testing.assertions")

from sqlalchemy.testing.plugin.pytestplugin import *  # noqa: E402, F403

FOLDER = Path(os.environ["TABLES_FOLDER"])
WRITES = re.compile(r'\s*(CREATE TABLE|DROP TABLE|INSERT INTO|DELETE FROM) "([^"]+)"')

# The suite adds the driver's name to the URL.
registry.register("shardflight.adbc", "shardflight.sqlalchemy.dialect", "ShardflightDialect")

store = duckdb.connect(config={"threads": 1})
store.execute("SET TimeZone = 'UTC'; CREATE SEQUENCE ids")


@compiles(CreateColumn)
def numbered(create, compiler, **options):
    is_serial = create.element is create.element.table.autoincrement_column
    return compiler.visit_create_column(create, **options) + " DEFAULT nextval('ids')" * is_serial


@compiles(ForeignKeyConstraint)
def unenforced(constraint, compiler, **options):
    return None


@event.listens_for(Engine, "do_executemany")
def write_many(cursor, statement, rows, context):
    if not (write := WRITES.match(statement)):
        return False
    store.executemany(statement, rows)
    path = FOLDER / f"{write[2].lower()}.parquet"
    if write[1] == "DROP TABLE":
        path.unlink()
    else:
        pq.write_table(store.sql(f'FROM "{write[2]}"').to_arrow_table(), path)
    return True


@event.listens_for(Engine, "do_execute")
def write_one(cursor, statement, row, context):
    return write_many(cursor, statement, [row], context)
