"""What a save from Spark keeps, through the jar and through the pip-only reader and writer."""

import json
import random
from datetime import date
from decimal import Decimal
from types import SimpleNamespace

import pytest

import shardflight.spark
from tests.client.transfers import documents, draw_index, settled
from tests.support.indexes import unique_name
from tests.write.stored import field_types, hits, sources, values

pytestmark = [pytest.mark.full, pytest.mark.jvm]


@pytest.fixture
def target(make_index3):
    return make_index3.adopt(unique_name())


@pytest.fixture(params=["jar", "pip"])
def connector(request, spark, load, server3):
    """`read(index, **options)` gives the columns `_id` and `*`, and `save(frame, index, mode, **options)`."""

    def read(index, columns=("_id", "*"), **options):
        if request.param == "pip":
            return shardflight.spark.read(spark, server3.uri, index, columns=columns, **options)
        spelled = {key: it if isinstance(it, str) else json.dumps(it) for key, it in options.items()}
        return load(index, columns=json.dumps(columns), **spelled)

    def save(frame, index, mode="append", **options):
        if request.param == "pip":
            shardflight.spark.write(frame, server3.uri, index, mode=mode, **options)
        else:
            frame.write.format("shardflight").options(uri=server3.uri, **options).mode(mode).save(index)

    return SimpleNamespace(read=read, save=save, name=request.param)


def exists(index):
    return index.node.http.head(f"/{index.name}").status_code == 200


def test_json_shapes_and_unsigned_numbers_keep_their_kind_at_any_depth(connector, make_index3, target):
    members = {"j": {"type": "flat_object"}, "p": {"type": "geo_point"}, "u": {"type": "unsigned_long"}}
    inner = {"j": {"a": [1, "x"]}, "p": {"type": "Point", "coordinates": [1.5, 2]}, "u": 7}
    fields = {
        name: {"type": kind, "properties": members} for name, kind in (("o", "object"), ("l", "nested"))
    }
    document = {**inner, "o": inner, "l": [inner, inner]}
    index = make_index3(members | fields | {"absent": fields["l"]}, {1: document, 2: {}})
    connector.save(connector.read(index.name), target.name)
    assert sources(target) == {"1": document, "2": {}}
    mapped = target.call("GET", "/_mapping")[target.name]["mappings"]["properties"]
    for properties in (mapped, *(mapped[name]["properties"] for name in ("o", "l", "absent"))):
        assert [properties[name]["type"] for name in "jpu"] == ["object", "geo_shape", "unsigned_long"]


def test_a_write_back_doubles_no_document_and_no_field(connector, make_index3, client):
    index = make_index3({"qty": "long"}, shards=4)
    index.bulk(it for n in range(100) for it in ({"index": {"_id": n, "routing": f"t{n % 7}"}}, {"qty": n}))
    connector.save(connector.read(index.name).selectExpr("_id", "qty + 1 AS QTY").coalesce(1), index.name)
    found = [(hit["_routing"], hit["_source"]) for hit in hits(index, sort="qty")]
    assert found == [(f"t{n % 7}", {"qty": n + 1}) for n in range(100)]


def test_rows_of_two_partitions_do_not_become_one(connector, spark, target):
    frame = spark.range(2, numPartitions=2).selectExpr("'a' AS _id", "id AS n")
    with pytest.raises(Exception, match=r"same id.*duplicates"):
        connector.save(frame, target.name, "error")
    assert not exists(target)


def test_the_save_modes(connector, spark, target):
    def save(mode, *numbers, **options):
        rows = ", ".join(f"({n})" for n in numbers)
        frame = spark.sql(f"SELECT n AS _id, n FROM VALUES {rows} t(n)").coalesce(1)
        connector.save(frame, target.name, mode, **options)
        return values(target)

    assert save("error", 1, 2) == save("ignore", 3) == [1, 2]
    with pytest.raises(Exception, match="already exists"):
        save("error", 3)
    with pytest.raises(Exception, match="has a fraction"):
        connector.save(spark.sql("SELECT 0.5 AS n"), target.name, "overwrite")
    assert values(target) == [1, 2]
    own = connector.read(target.name).where("n = 2").selectExpr("_id", "n * 10 AS n")
    connector.save(own, target.name, "overwrite")
    assert sources(target) == {"2": {"n": 20}}


def test_a_pattern_and_an_update_that_skips_nulls(connector, spark, make_index3):
    prefix = unique_name()
    index = make_index3.adopt(f"{prefix}-2024-03-10")
    row = "SELECT 'a' AS _id, DATE '2024-03-10' AS day, {} AS x, {} AS y"
    connector.save(spark.sql(row.format(1, 2)), prefix + "-{day}")
    connector.save(spark.sql(row.format("int(NULL)", 3)), prefix + "-{day}", op="update", skip_nulls=True)
    assert sources(index) == {"a": {"day": "2024-03-10", "x": 1, "y": 3}}


def test_fields_that_differ_only_in_case(connector, spark, make_index3):
    twins = {"Status": {"type": "keyword"}, "status": {"type": "long"}}
    pair = {"Status": "a", "status": 1}
    index = make_index3(twins | {"l": {"type": "nested", "properties": twins}}, {1: pair | {"l": [pair]}})
    for column, names in (("*", "'Status' and 'status'"), ("l", "'l.Status' and 'l.status'")):
        frame = connector.read(index.name, [column]).select("*")
        if connector.name == "jar":
            with pytest.raises(Exception, match=names):
                frame.collect()
            spark.conf.set("spark.sql.caseSensitive", True)
        try:
            row = frame.select("*").first().asDict(recursive=True)
        finally:
            spark.conf.unset("spark.sql.caseSensitive")
        assert row == {"l": [pair]} | (pair if column == "*" else {})


def test_a_table_of_sums_is_numbers_and_one_that_fails_is_not_left(spark, target, make_index3):
    table = f"search.`{target.name}`"
    rows = "SELECT id, IF(id < 20000, 1, raise_error('halfway')) AS n FROM range(0, 30000, 1, 3)"
    with pytest.raises(Exception, match="halfway"):
        spark.sql(f"CREATE TABLE {table} AS {rows}")
    assert not exists(target)
    sums = "SELECT sum(CAST(n AS decimal(10,2))) AS total FROM VALUES (9.5), (100) t(n) GROUP BY n"
    spark.sql(f"CREATE TABLE IF NOT EXISTS {table} AS {sums}")
    assert (field_types(target), spark.sql(f"SELECT max(total) FROM {table}").first()[0]) == (
        {"total": "double"},
        100,
    )
    spark.sql(f"INSERT OVERWRITE {table} VALUES (0.25)")
    assert values(target, "total") == [Decimal("0.25")]


def test_an_insert_neither_swaps_nor_cuts_values(spark, server3, make_index3):
    index = make_index3({"name": "keyword", "city": "keyword"})
    table = f"search.`{index.name}`"
    for rows in ("VALUES ('ann', 'Köln')", "SELECT * FROM VALUES ('ann', 'Köln') t(name, city)"):
        with pytest.raises(Exception, match="no order of their own"):
            spark.sql(f"INSERT INTO {table} {rows}")
    counts = f"search.`{make_index3({'n': 'long'}).name}`"
    with pytest.raises(Exception, match="cut off the fractions"):
        spark.sql(f"INSERT INTO {counts} VALUES (19.99)")
    spark.sql(f"INSERT INTO {table} (name, city) VALUES ('ann', 'Köln')")
    spark.sql(f"INSERT INTO {table} SELECT * FROM {table}")
    options = f"uri '{server3.uri}', index '{index.name}'"
    spark.sql(
        f"CREATE TEMPORARY VIEW people (name string, city string) USING shardflight OPTIONS ({options})"
    )
    spark.sql("INSERT INTO people VALUES ('ann', 'Köln')")
    assert list(sources(index).values()) == [{"name": "ann", "city": "Köln"}] * 3


def test_dates_and_early_times_read_back_in_any_zone(spark, target):
    table = f"search.`{target.name}`"
    row = "date'2024-03-10', timestamp'1965-01-02 03:04:05.123456'"
    spark.conf.set("spark.sql.session.timeZone", "America/Los_Angeles")
    try:
        spark.sql(f"CREATE TABLE {table} (day date, at timestamp)")
        spark.sql(f"INSERT INTO {table} VALUES ({row})")
        found = spark.sql(f"SELECT day, string(at) FROM {table} WHERE day = date'2024-03-10'").collect()
    finally:
        spark.conf.set("spark.sql.session.timeZone", "UTC")
    assert list(map(tuple, found)) == [(date(2024, 3, 10), "1965-01-02 03:04:05.123456")]


def test_drawn_documents_are_equal_after_a_read_and_a_write(connector, make_index3):
    """Equal as after an export and a load, which `settled` defines."""
    for seed in range(3) if connector.name == "jar" else range(3, 5):
        mappings, lines = draw_index(random.Random(seed), 30)
        index, copy = make_index3(shards=2, mappings=mappings), make_index3(shards=3, mappings=mappings)
        index.bulk(lines)
        frame = connector.read(index.name, ["_id", "_routing", "*"], values="source")
        connector.save(frame, copy.name, coerce=True)
        original, found = documents(index), documents(copy)
        assert found.keys() == original.keys() and len(found) == 30
        for address, document in original.items():
            assert settled(found[address]) == settled(document), seed


def test_a_wide_mapping_gives_its_filled_fields_and_misses_no_later_one(spark, load, make_index3):
    members = {f"m{n}": {"type": "long"} for n in range(120)}
    index = make_index3({"late": "long", "o": {"properties": members}}, {1: {"o": {"m7": 7}}})
    frame = load(index.name, types='{"o.m7": "VARCHAR"}', keep_fields="o.m8")
    assert [row.asDict(recursive=True) for row in frame.collect()] == [{"o": {"m7": "7", "m8": None}}]
    assert load(index.name, columns="o.m11*", empty_fields="keep").columns == [
        "o.m11",
        *(f"o.m11{n}" for n in range(10)),
    ]
    spark.sql(f"INSERT INTO search.`{index.name}` (late) VALUES (1)")
    with pytest.raises(Exception, match="'late'"):
        frame.select("*").collect()
