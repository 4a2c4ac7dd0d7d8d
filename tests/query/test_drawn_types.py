"""Drawn mappings of every type, nested, give their model's values through SQL and every engine."""

import duckdb
import pyarrow as pa
import pytest
from adbc_driver_flightsql import dbapi

from tests.query.drawn import Drawn
from tests.query.world import PATHS, seeds


@pytest.mark.parametrize("seed", seeds(3))
def test_every_engine_gives_the_model(client3, server3, make_index3, seed):
    drawn = Drawn(make_index3, seed)
    read = PATHS[seed % 2]
    plain = f'SELECT _id, * FROM "{drawn.name}"'
    nested = f"WITH x AS ({plain}) SELECT * FROM (SELECT * FROM x UNION ALL SELECT * FROM x WHERE false)"
    with dbapi.connect(server3.uri, autocommit=True) as connection, connection.cursor() as cursor:
        for sql in (plain, nested, f"{plain} ORDER BY upper(_id)"):
            drawn.check(client3.sql(sql, read=read).to_table(), sql)
            cursor.execute(sql)
            drawn.check(cursor.fetch_arrow_table(), f"ADBC: {sql}")

    scan = client3.scan(drawn.name, columns=["_id", "*"], read=read)
    drawn.check(scan.to_polars().collect().to_arrow(), "Polars")
    drawn.check(pa.Table.from_pandas(scan.to_pandas()), "pandas")
    with duckdb.connect() as database:
        for engine, source in (("DuckDB, dataset", scan.to_dataset()), ("DuckDB, stream", scan)):
            database.register("t", source)
            drawn.check(database.sql("SELECT * FROM t").to_arrow_table(), engine)
