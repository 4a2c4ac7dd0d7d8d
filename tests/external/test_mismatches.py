"""Where files, folders and a definition disagree, the answer is right or the message says why not."""

import math
import struct
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardflight.errors import DataError, InvalidRequest
from tests.external.defining import Direct


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


def test_statistics_with_nan_skip_no_row_group(files):
    whole = parquet(x=[-77.5, 1.0, 2.0])
    footer = len(whole) - 8 - int.from_bytes(whole[-8:-4], "little")
    spoilt = whole[footer:].replace(struct.pack("<d", -77.5), struct.pack("<d", math.nan))
    path = files.write("a.parquet", whole[:footer] + spoilt)
    assert math.isnan(pq.read_metadata(path).row_group(0).column(0).statistics.min)
    assert files.rows(files.define(), where="x < 2") == [{"x": -77.5}, {"x": 1.0}]


def test_timezone_places_the_local_times_of_parquet(files):
    files.write("a.parquet", parquet(t=[datetime(2020, 1, 1, 12)]))
    eleven = {"t": datetime(2020, 1, 1, 11, tzinfo=UTC)}
    name = files.define(timezone="Europe/Paris")
    assert files.rows(name, where="t < TIMESTAMPTZ '2020-01-01 11:30:00+00'") == [eleven]
    files.write("b.parquet", parquet(t=[eleven["t"]]))
    files.write("c.parquet", parquet(t=[date(2020, 1, 3)]))
    assert files.rows(name, sort=["t"]) == [eleven, eleven, {"t": datetime(2020, 1, 2, 23, tzinfo=UTC)}]


def test_types_name_a_parquet_column_in_any_case(tmp_path):
    found = Direct(tmp_path, "parquet", {"a": parquet(id=[1])}, types={"ID": "VARCHAR"}).read()
    assert found.to_pydict() == {"ID": ["1"]}


@pytest.mark.parametrize("value", [2**53 + 1, Decimal(-(2**53) - 1)])
def test_a_number_that_a_double_would_round_is_refused(tmp_path, value):
    with pytest.raises(DataError, match=r"^a: .*9007199254740993.* in 'x' .*'types'"):
        Direct(tmp_path, "parquet", {"a": parquet(x=[value]), "b": parquet(x=[1.5])}).read()


def test_zeros_after_a_minus_are_not_dropped(tmp_path):
    contents = {"a": "n,m\n-1,0\n", "b": "n,m\n-007,-10\n"}
    direct = Direct(tmp_path, "csv", contents, sampled=1)
    assert direct.read(["m"]).to_pydict() == {"m": [0, -10]}
    with pytest.raises(DataError, match="'-007' in 'n'"):
        direct.read()


@pytest.mark.parametrize(
    ("content", "remedy", "keys"),
    [
        ("a,b\né,x\n".encode("cp1252"), "Give its 'encoding'", {"encoding": "cp1252"}),
        ("1,Ann\n2,Bob\n", "Give 'header_line', or 'names'", {"header_line": 1}),
        ("a,a\nx,y\n", "give 'names'", {"names": ["a", "b"], "header_line": 1}),
        ("a;b\nx;1.234\n", "give 'decimal' as point or comma", {"decimal": "comma"}),
        ("a,b\nx,01/02/2024\n", "give 'dates' as dmy, mdy or ymd", {"dates": "dmy"}),
        ("a,b\nx,13/01/2024\nx,01/13/2024\n", "give 'types' with 'b' as text", {"types": {"b": "text"}}),
    ],
)
def test_a_remedy_names_keys_of_the_definition_and_no_flag(tmp_path, content, remedy, keys):
    with pytest.raises((InvalidRequest, DataError), match=remedy) as refusal:
        Direct(tmp_path, "csv", {"a": content}).read()
    assert "--" not in str(refusal.value)
    assert Direct(tmp_path, "csv", {"a": content}, **keys).read().num_rows


def test_folders_that_spell_a_column_in_two_ways_are_refused(files):
    for folder in ("Year=2020", "year=2021"):
        files.write(f"{folder}/a.csv", "a,b\n1,x\n")
    with pytest.raises(InvalidRequest, match="'Year' and others 'year'"):
        files.rows(files.define(), where="year = 2020")


def test_a_definition_that_misses_its_files_says_so(files):
    files.write("x/a.csv", "zip,b\n1,x\n")
    assert "No sample showed 'zipp'" in str(files.client.scan(files.define(types={"zipp": "text"})).explain())
    with pytest.raises(InvalidRequest, match=r"No file fits .*'x/a\.csv'"):
        files.define(include=["a.csv"])
    files.write("README.md", "Hello")
    with pytest.raises(InvalidRequest, match=r"'README\.md' .*'exclude'"):
        files.define()
