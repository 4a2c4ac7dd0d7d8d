"""Files as people save them give the clean file's rows, or a refusal. No value is changed in silence."""

import bz2
import gzip
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardflight.errors import DataError, InvalidRequest
from tests.external.defining import Direct

CLEAN = "sku,price,day\nA-1,1234.5,2024-01-31\nÖ-2,,2024-02-01\n"
ROWS = [
    {"sku": "A-1", "price": 1234.5, "day": date(2024, 1, 31)},
    {"sku": "Ö-2", "price": None, "day": date(2024, 2, 1)},
]


def parquet(**columns):
    sink = pa.BufferOutputStream()
    pq.write_table(pa.table(columns), sink)
    return sink.getvalue().to_pybytes()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        "sku;price;day\nA-1;1.234,5;31.01.2024\nÖ-2;;01.02.2024",
        'Sales\n\nSKU,Price,Day\nA-1,"1,234.5",1/31/2024\n,,\n\nÖ-2,N/A,2/1/2024\n',
        "day\tsku\tprice\t\n31 Jan 2024\tA-1\t1234.5\t\n1 Feb 2024\tÖ-2\t\t\n",
        "sku, price, day\nA-1, 1234.5, 2024-01-31\nÖ-2, , 2024-02-01\n",
        "sku,price,day\nA-1,1234.5,2024-01-31\n\ufeffsku,price,day\nÖ-2,,2024-02-01\n",
    ],
)
def test_spellings_of_one_table_read_alike_side_by_side(tmp_path, text):
    files = Direct(tmp_path, "csv", {"a.csv": CLEAN, "b.csv": text})
    assert files.read().to_pylist() == ROWS * 2
    assert files.read(["price"]).to_pydict() == {"price": [1234.5, None] * 2}
    assert len(files.read([])) == 4


def test_compression_and_encodings(tmp_path):
    data = CLEAN.encode("utf-16")
    contents = {"a.csv": data, "b.csv.gz": gzip.compress(data[:20]) + gzip.compress(data[20:])}
    contents |= {"c.csv.bz2": bz2.compress(data), "d.csv.zst": pa.compress(data, "zstd", asbytes=True)}
    assert Direct(tmp_path, "csv", contents, encoding="utf-16").read().to_pylist() == ROWS * 4
    with pytest.raises(InvalidRequest, match=r"a\.csv: it is not utf-8 text"):
        Direct(tmp_path, "csv", {"a.csv": CLEAN.encode("cp1252")})


def test_one_file_shows_the_order_of_days_that_another_leaves_open(tmp_path):
    contents = {"a.csv": "n,day\n1,01/02/2024\n", "b.csv": "n,day\n2,13/02/2024\n"}
    assert Direct(tmp_path, "csv", contents).read()["day"].to_pylist() == [
        date(2024, 2, 1),
        date(2024, 2, 13),
    ]
    with pytest.raises(InvalidRequest, match="does not show which number is the day"):
        Direct(tmp_path, "csv", contents, sampled=1)


@pytest.mark.parametrize(
    ("sample", "later", "cause"),
    [
        ("1", "1.5", "'1.5' in 'v' does not fit int64"),
        ("1", "007", "'007' in 'v' does not fit int64"),
        ("1", "0x10", "'0x10' in 'v' does not fit int64"),
        ("1", '"1,234"', "may have decimals or thousands"),
        ("1.5", "9007199254740993", "does not fit double"),
        ("1.5", "1e999", "does not fit double"),
        ("true", "1", "does not fit bool"),
        ("2024-01-31", "2024-01-31 10:00", "does not fit date32"),
        ("2024-01-31 10:00", "2024-01-31 10:00:00.1234567", "does not fit timestamp"),
        ("2024-01-31 10:00", "2024-01-31 10:00:00+02:00", "does not fit timestamp"),
        ("1", " 007", "' 007' in 'v' does not fit int64"),
        ("x", "x,y", "has 3 cells where the table has 2"),
        ("x", '"open\n2,x\n3,"x"', "is not closed, or text follows it"),
        ("x", '"open', "is not closed"),
    ],
)
def test_a_cell_beyond_the_sample_is_never_changed(tmp_path, sample, later, cause):
    contents = {"a.csv": f"n,v\n1,{sample}\n", "b.csv": f"n,v\n1,{sample}\n1,{sample}\n2,{later}\n"}
    with pytest.raises(DataError, match=rf"^b\.csv: .*{cause}"):
        Direct(tmp_path, "csv", contents, sampled=1).read()


@pytest.mark.parametrize(
    ("sample", "later", "cause"),
    [
        ("1", '{"v": 1.9}', "'1.9' in 'v' does not fit int64"),
        ("1", '{"v": "1"}', "does not fit int64"),
        ("1", '{"v": 9223372036854775808}', "does not fit int64"),
        ("[0.5]", '{"v": [9007199254740993]}', "does not fit double"),
        ('"2024-01-31"', '{"v": "N/A"}', "does not fit date32"),
        ("1", '{"v": 1, "v": 2}', "the key 'v' twice"),
        ("1", '{"v": 1, "w": 2}', "'w', which no sample showed"),
        ('{"a": 1}', '{"v": {"b": 1}}', "'v.b', which no sample showed"),
        ("1", '{"v": 1', "not valid JSON"),
        ("1", "7", "not valid JSON"),
    ],
)
def test_a_document_beyond_the_sample_is_never_changed(tmp_path, sample, later, cause):
    first = f'{{"v": {sample}}}\n'
    with pytest.raises(DataError, match=rf"^b\.json: .*{cause}"):
        Direct(tmp_path, "ndjson", {"a.json": first, "b.json": first + later}, sampled=1).read()


def test_json_keeps_mixed_values_as_they_were_written(tmp_path):
    text = (
        '{"a.b": 1, "mixed": 1.50, "shape": {"k": 1.0}, "x": NaN, '
        '"at": "2024-01-31T10:00:00+02:00", "none": null}\n'
        '{"mixed": "x", "shape": [true], "x": 2}\n'
    )
    first, second = Direct(tmp_path, "json", {"a.json": text}).read().to_pylist()
    assert math.isnan(first.pop("x")) and second["x"] == 2
    at = datetime(2024, 1, 31, 8, tzinfo=UTC)
    assert first == {"a.b": 1, "mixed": "1.50", "shape": '{"k":1.0}', "at": at, "none": None}
    assert (second["mixed"], second["shape"]) == ("x", "[true]")


def test_given_types_win(tmp_path):
    types = {"zip": "integer", "code": "text", "price": "DECIMAL(6, 2)", "at": "TIMESTAMPTZ"}
    text = "zip;code;price;at\n00501;12;1,50;2024-07-01 12:00\n"
    assert Direct(
        tmp_path, "csv", {"a.csv": text}, types=types, timezone="Europe/Paris"
    ).read().to_pylist() == [
        {"zip": 501, "code": "12", "price": Decimal("1.50"), "at": datetime(2024, 7, 1, 10, tzinfo=UTC)}
    ]
    only = Direct(
        tmp_path, "json", {"a.json": '{"a": {"x": 1, "y": 2}, "b": 3}'}, schema={"a": "STRUCT(x INT)"}
    )
    assert only.read().to_pylist() == [{"a": {"x": 1}}]
    with pytest.raises(DataError, match="has no column of the collection"):
        Direct(tmp_path, "csv", {"a.csv": "x,y\nz,w\n"}, schema={"a": "text"}).read()


def test_parquet_schemas_merge_by_name(tmp_path):
    contents = {
        "a.parquet": parquet(
            n=pa.array([1], pa.int32()), s=[{"a": 1}], k=pa.array(["x"]).dictionary_encode()
        ),
        "b.parquet": parquet(s=[{"b": "y", "a": 2}], N=[2.5], k=[7], more=[[1]]),
    }
    assert Direct(tmp_path, "parquet", contents).read().to_pylist() == [
        {"n": 1.0, "s": {"a": 1, "b": None}, "k": "x", "more": None},
        {"n": 2.5, "s": {"a": 2, "b": "y"}, "k": "7", "more": [1]},
    ]
    unsampled = Direct(tmp_path, "parquet", contents, sampled=1)
    for columns, cause in (
        (None, "'more', which no sample showed"),
        (["n"], "is double"),
        (["s"], "is struct"),
    ):
        with pytest.raises(DataError, match=rf"^b\.parquet: .*{cause}"):
            unsampled.read(columns)


@pytest.mark.parametrize(
    ("file_format", "name", "content"),
    [
        ("parquet", "b.parquet", parquet(n=[1])[:-3]),
        ("parquet", "b.parquet", b"PAR1" + bytes(30) + parquet(n=[1])[34:]),
        ("parquet", "b.parquet", b""),
        ("csv", "b.csv.gz", gzip.compress(b"n\n" + b"1\n" * 100_000)[:-9]),
        ("json", "b.json", b'[{"n": 1}, {"n": 2}'),
        ("json", "b.json", b'{"n": 1}\n{"n": "\xff"}'),
    ],
    ids=range(6),
)
def test_a_damaged_file_fails_with_its_name(tmp_path, file_format, name, content):
    sound = {"parquet": parquet(n=[1]), "csv": "n\n1\n", "json": '{"n": 1}'}[file_format]
    with pytest.raises(DataError, match=f"^{name}: "):
        Direct(tmp_path, file_format, {"a": sound, name: content}).read()
