"""Dates, and microseconds of any year, read back as they were and filter as DuckDB would filter them."""

import datetime as dt
import random

import duckdb
import pyarrow as pa
import pytest

import shardflight
from tests.support.indexes import unique_name

SCHEMA = pa.schema({"n": pa.int64(), "day": pa.date32(), "t": pa.timestamp("us", "UTC")})
STARTS = [dt.datetime(year, 12, 31, 23, 59, 59, 999_000, dt.UTC) for year in (1965, 1969, 2024, 3000)]


def draw_time(rng):
    return rng.choice(STARTS) + dt.timedelta(microseconds=rng.choice([-1, 0, 1, 999, 1000, 1001]))


def draw_condition(rng):
    def constant():
        time = draw_time(rng)
        return rng.choice([f"DATE '{time.date()}'", f"TIMESTAMPTZ '{time}'", f"'{time}'"])

    time, column = draw_time(rng), rng.choice(["day", "t"])
    tests = [f"{sign} {constant()}" for sign in ("<", "<=", "=", "<>", ">", ">=")]
    tests += [f"IN ('{time}', '{draw_time(rng)}')", "IS NULL"]
    return f"{rng.choice(['', 'NOT'])} {column} {rng.choice(tests)}"


@pytest.mark.parametrize("read", ["local", "rest"])
def test_marked_fields_against_duckdb(client3, missing3, read):
    rng = random.Random(read)
    rows = [{"n": n, "day": draw_time(rng).date(), "t": draw_time(rng)} for n in range(60)]
    table = pa.Table.from_pylist([*rows, {"n": 60}], SCHEMA)
    client3.write(missing3.name, SCHEMA.empty_table())
    client3.write(missing3.name, table)

    def scan(**keys):
        return client3.scan(missing3.name, read=read, **keys).to_table()

    for keys in ({}, {"values": "source"}, {"schema": SCHEMA}):
        assert scan(sort="n", **keys).equals(table)
    with duckdb.connect() as own:
        own.execute("SET TimeZone = 'UTC'")
        own.from_arrow(table).create("own")
        for condition in [draw_condition(rng) for _ in range(25)]:
            wanted = own.sql(f"SELECT n FROM own WHERE {condition} ORDER BY n").fetchall()
            assert sorted(scan(where=condition, columns=["n"])["n"].to_pylist()) == [n for (n,) in wanted], (
                condition
            )
    for column in ("day", "t"):
        assert scan(sort=[column, "n"], limit=7).equals(
            table.sort_by([(column, "ascending"), ("n", "ascending")])[:7]
        )


def test_a_date_is_filtered_by_the_index_and_takes_no_time_of_day(client3, missing3):
    client3.write(missing3.name, pa.table({"day": [dt.date(2024, 3, 10)]}))
    explained = str(client3.scan(missing3.name, where="day > DATE '2024-03-09'").explain())
    assert "'verdict': 'exact'" in explained and "'origin': 'doc_values'" in explained
    with pytest.raises(shardflight.WriteError, match="strict_date"):
        client3.write(missing3.name, pa.table({"day": [dt.datetime(2024, 3, 10, 12)]}))


def test_marked_and_plain_fields_merge_into_the_finer_type(client3, make_index3):
    times = [dt.date(2024, 3, 10), STARTS[0], STARTS[0] + dt.timedelta(microseconds=1)]
    names = [make_index3.adopt(unique_name()).name for _ in times]
    for name, time in zip(names, times, strict=True):
        client3.write(name, pa.table({"t": [time]}))
    found = client3.scan(",".join(names), where="t > '1965-01-01'", sort="t").to_table()["t"]
    assert found.to_pylist() == [*times[1:], dt.datetime(2024, 3, 10, tzinfo=dt.UTC)]
