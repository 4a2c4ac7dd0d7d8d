"""A table written to a missing index reads back as it was."""

import datetime as dt
import json
import math
import random
import struct
import uuid
from decimal import Decimal

import duckdb
import geopandas
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import shapely

import shardflight
from tests.support.matrix import missing_types
from tests.write.stored import field_types, sources, values

GEOMETRY = {"ARROW:extension:name": "geoarrow.wkb"}
CHARACTERS = 'ab "\\/\n\r\t\x00\x1f\x7fé東😀\u2028{}[],:'


def any_float(rng, code):
    while not math.isfinite(value := struct.unpack(code, rng.randbytes(struct.calcsize(code)))[0]):
        pass
    return rng.choice([value, value, 0.0, 3.0, 1e21, 0.1])


def integers(low, high):
    return lambda rng: rng.choice([low, high, 0, rng.randint(low, high)])


def any_shape(rng):
    x, y = rng.uniform(-170, 170), rng.uniform(-80, 80)
    shapes = [
        shapely.Point(x, y),
        shapely.LineString([(x, y), (x + 1, y + 2)]),
        shapely.box(x, y, x + 1, y + 1),
    ]
    return rng.choice(shapes).wkb


LEAVES = {
    pa.bool_(): lambda rng: rng.random() < 0.5,
    **{pa.type_for_alias(f"int{n}"): integers(-(2 ** (n - 1)), 2 ** (n - 1) - 1) for n in (8, 16, 32, 64)},
    pa.uint64(): integers(0, 2**64 - 1),
    pa.float32(): lambda rng: any_float(rng, "f"),
    pa.float64(): lambda rng: any_float(rng, "d"),
    pa.string(): lambda rng: "".join(rng.choices(CHARACTERS, k=rng.choice([0, 1, 5, 30, 30, 9000]))),
    pa.binary(): lambda rng: rng.randbytes(rng.randint(0, 9)),
    pa.timestamp("ms", "UTC"): integers(-(10**13), 10**14),
    pa.timestamp("ns", "UTC"): integers(0, 2**63 - 1),
}


def random_field(rng, name, depth, missing):
    """A field, and a maker of its values."""
    shape = rng.choice(["leaf"] * 4 + ["shape", "list", "struct", "nested"][: 4 if depth < 2 else 2])
    if shape == "shape" and "geo_shape" in missing:
        shape = "leaf"
    if shape == "shape":
        return pa.field(name, pa.binary(), metadata=GEOMETRY), any_shape
    if shape in ("leaf", "list"):
        kind, make = rng.choice(
            [it for it in LEAVES.items() if it[0] != pa.uint64() or "unsigned_long" not in missing]
        )
    else:
        members = [random_field(rng, f"m{at}", depth + 1, missing) for at in range(rng.randint(1, 3))]
        kind = pa.struct([("n", pa.int64()), *(field for field, _ in members)])

        def make(rng):
            return {"n": rng.randint(0, 9)} | {field.name: maybe(rng, each) for field, each in members}

    if shape in ("leaf", "struct"):
        return pa.field(name, kind), make
    return pa.field(name, pa.list_(kind)), lambda rng: [make(rng) for _ in range(rng.randint(0, 3))]


def maybe(rng, make):
    return None if rng.random() < 0.2 else make(rng)


def random_table(seed, missing=()):
    rng = random.Random(seed)
    columns = [random_field(rng, f"{rng.choice('zé a')}_{at}", 0, missing) for at in range(16)]
    rows = [{"row": row} | {it.name: maybe(rng, make) for it, make in columns} for row in range(60)]
    table = pa.Table.from_pylist(rows, pa.schema([("row", pa.int64()), *(field for field, _ in columns)]))
    return pa.concat_tables([table.slice(0, 7), table.slice(7)])


@pytest.mark.parametrize("seed", range(6))
def test_random_tables_read_back_equal(client, missing, seed):
    table = random_table(seed, missing_types(missing.node.version))
    assert client.write(missing.name, table) == shardflight.WriteResult(60, 0)
    for read in ("local", "rest"):
        found = client.scan(missing.name, read=read).to_table().sort_by("row")
        assert found.schema == table.schema
        for name in table.column_names:
            assert found[name].equals(table[name]), (read, name, table.schema.field(name))


def test_types_that_opensearch_lacks_follow_the_stated_rules(client3, missing3):
    moment = dt.datetime(2024, 1, 31, 10, 20, 30, 123456)
    utc = moment.replace(tzinfo=dt.UTC)
    cases = {
        "whole": (pa.array([Decimal(10**17)], pa.decimal128(18, 0)), 10**17),
        "price": (pa.array([Decimal("-0.05")], pa.decimal128(9, 2)), -0.05),
        "wide": (
            pa.array([Decimal("1234567890123456789.01")], pa.decimal128(38, 2)),
            1234567890123456789.01,
        ),
        "category": (pa.array(["a"]).dictionary_encode(), "a"),
        "naive": (pa.array([moment]), utc),
        "zoned": (pa.array([utc], pa.timestamp("us", "Asia/Tokyo")), utc),
        "born": (pa.array([dt.datetime(1950, 1, 1)]), dt.datetime(1950, 1, 1, tzinfo=dt.UTC)),
        "day": (pa.array([moment.date()]), moment.date()),
        "time": (pa.array([moment.time()]), "10:20:30.123456"),
        "duration": (pa.array([1500], pa.duration("ms")), 1_500_000_000),
        "uuid": (pa.array([uuid.UUID(int=5).bytes], pa.uuid()), str(uuid.UUID(int=5))),
        "unsigned": (pa.array([2**32 - 1], pa.uint32()), 2**32 - 1),
        "view": (pa.array(["a long enough string"], pa.string_view()), "a long enough string"),
        "fixed": (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), [1, 2]),
        "lists": (pa.array([[[1], [2, 3]]]), [1, 2, 3]),
        "nothing": (pa.nulls(1), None),
    }
    as_json = {
        "map": pa.array([[(1, "x")]], pa.map_(pa.int32(), pa.string())),
        "json": pa.array(['{"1":\n"x"}'], pa.json_()),
    }
    client3.write(missing3.name, pa.table({name: case[0] for name, case in cases.items()} | as_json))
    [row] = client3.scan(missing3.name).to_table().to_pylist()
    assert [json.loads(row.pop(name)) for name in as_json] == [{"1": "x"}] * 2
    assert row == {name: case[1] for name, case in cases.items()}


ENGINES = {
    "polars": lambda table: pl.from_arrow(table),
    "pandas": lambda table: pd.DataFrame(table.to_pydict()).iloc[[2, 0, 1]].reset_index(drop=True),
    "duckdb": lambda table: duckdb.connect().from_arrow(table),
    "reader": lambda table: table.to_reader(max_chunksize=1),
    "batch": lambda table: table.to_batches()[0],
}


@pytest.mark.parametrize("engine", ENGINES)
def test_every_engine_writes_the_same_documents(client3, missing3, engine):
    rows = [{"n": n, "tags": ["a", "long enough not to be inline"], "o": {"s": f"é{n}"}} for n in range(3)]
    client3.write(missing3.name, ENGINES[engine](pa.Table.from_pylist(rows)), id="n")
    assert sources(missing3) == {str(row["n"]): row for row in rows}


def test_geopandas(client3, missing3):
    client3.write(missing3.name, geopandas.GeoDataFrame({"n": [1]}, geometry=[shapely.Point(1.5, 2)]), id="n")
    assert field_types(missing3) == {"n": "long", "geometry": "geo_shape"}
    assert sources(missing3)["1"]["geometry"] == {"type": "Point", "coordinates": [1.5, 2]}


def test_an_existing_mapping_decides_the_spelling(client, make_index):
    formats = {
        "a": "epoch_second",
        "b": "dd/MM/yyyy HH:mm",
        "c": "yyyy-MM-dd||epoch_millis",
        "d": "basic_date_time",
    }
    index = make_index(
        {name: {"type": "date", "format": it} for name, it in formats.items()} | {"p": "geo_point"}
    )
    times = pa.array([dt.datetime(2024, 1, 31, 10, 20), dt.datetime(1999, 2, 3)], pa.timestamp("ms", "UTC"))
    table = pa.table(dict.fromkeys(formats, times))
    points = [shapely.Point(13.4, 52.5).wkb, None]
    table = table.append_column(pa.field("p", pa.binary(), metadata=GEOMETRY), [points])
    client.write(index.name, table)
    assert client.scan(index.name).to_table().sort_by([("a", "descending")]).to_pydict() == table.to_pydict()


def test_large_integers_survive_a_read_a_write_and_a_read(client, make_index, missing):
    documents = {
        1: {"serial": 9007199254740993, "code": 4611686018427387905},
        2: {"serial": -9223372036854775807, "code": "000123456789012345678901"},
        3: {},
    }
    index = make_index({"serial": "long", "code": "keyword"}, documents)
    client.write(missing.name, client.scan(index.name, columns=["_id", "*"]))
    assert client.scan(missing.name, columns=["_id", "*"]).to_table().sort_by("_id").to_pylist() == [
        {"_id": "1", "serial": 9007199254740993, "code": "4611686018427387905"},
        {"_id": "2", "serial": -9223372036854775807, "code": "000123456789012345678901"},
        {"_id": "3", "serial": None, "code": None},
    ]


def test_a_sum_of_integers_is_a_long_and_a_later_overflow_fails_its_row(client3, missing3):
    sums = duckdb.sql("SELECT sum(n) AS total FROM (VALUES (9), (10), (100)) t(n) GROUP BY n")
    client3.write(missing3.name, sums)
    assert field_types(missing3) == {"total": "long"}
    later = pa.array([2**63 - 1, 2**63, None, -(2**63), -(2**63) - 1], pa.decimal128(38, 0))
    result = client3.write(missing3.name, pa.table({"total": later}), on_error="collect")
    assert [(error.row, "does not fit a long" in error.reason) for error in result.errors] == [
        (1, True),
        (4, True),
    ]
    found = client3.scan(missing3.name, sort="total").to_table()["total"].to_pylist()
    assert found == [-(2**63), 9, 10, 100, 2**63 - 1, None]


def test_whole_decimals_past_a_long_keep_every_digit(client3, missing3):
    kind = pa.decimal256(50, 0)
    for n, value in enumerate((10**40 + 1, 7)):
        columns = {"n": [n], "wide": pa.array([value], kind), "few": pa.array([[n]], pa.list_(kind))}
        client3.write(missing3.name, pa.table(columns))
    found = client3.scan(missing3.name, sort="n").to_table().to_pydict()
    assert found == {"n": [0, 1], "wide": [1e40, 7], "few": [[0], [1]]}
    assert values(missing3, "wide") == [7, 10**40 + 1]
