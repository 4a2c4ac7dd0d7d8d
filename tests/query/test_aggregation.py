"""What the kernel aggregates from doc values is what DuckDB makes of the documents that were written."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from random import Random

import duckdb
import pyarrow as pa
import pytest

from shardflight.errors import InvalidRequest
from tests.query.test_duels import difference
from tests.query.world import INTEGERS, LONGS, TEXTS, rows, seeds
from tests.support.indexes import Indexes
from tests.support.waiting import eventually

GROUPED = "shardflight_grouped_rows_total"
TIME = pa.timestamp("ms", "UTC")
EPOCH = datetime.fromtimestamp(0, UTC)
MOMENTS = [-(10**13), -86_400_001, -60_000, -1, 0, 999, 1_709_164_800_000, 1_735_689_599_999, 10**13]
# Each field's mapping, its type, and what draws a value.
FIELDS = {
    "word": ("keyword", pa.string(), lambda random: random.choice(TEXTS)),
    "name": ("keyword", pa.string(), lambda random: f"name-{random.randrange(9000)}"),
    "ip": ("ip", pa.string(), lambda random: random.choice(["10.0.0.1", "9.0.0.1", "2001:db8::1"])),
    "flag": ("boolean", pa.bool_(), lambda random: random.random() < 0.3),
    "i8": ("byte", pa.int8(), lambda random: random.choice(INTEGERS)),
    "i32": ("integer", pa.int32(), lambda random: random.randint(-(2**31), 2**31 - 1)),
    "i64": ("long", pa.int64(), lambda random: random.choice(LONGS)),
    "far": ("long", pa.int64(), lambda random: 10**9 + random.randrange(1000)),
    "f32": ("float", pa.float32(), lambda random: random.randint(-400, 4000) / 8),
    "f64": ("double", pa.float64(), lambda random: random.randint(-(2**20), 2**30) / 1024),
    "at": ("date", TIME, lambda random: random.choice(MOMENTS) + random.choice([0, 1, 10**5, 10**10])),
}
UNITS = ("second", "minute", "hour", "day", "week", "month", "quarter", "year")
KEYS = [
    *("word", "name", "ip", "flag", "i8", "i32", "i64", '"at"', 'CAST("at" AS DATE)'),
    *(f"date_trunc('{unit}', \"at\")" for unit in UNITS),
    *('time_bucket(INTERVAL 5 MINUTE, "at")', "time_bucket(INTERVAL '6 hours', \"at\")"),
]
NUMBERS = ("i8", "i32", "i64", "far", "f32", "f64")
CALLS = [
    *("count(*)", 'min("at")', 'max("at")', 'count("at")', "count(flag)"),
    *(f"count(DISTINCT {each})" for each in ("word", "name", "i8", "i32")),
    *(f"{name}({each})" for name in ("count", "sum", "min", "max") for each in NUMBERS),
    *(f"{name}({each})" for name in ("avg", "median") for each in NUMBERS if each != "i64"),
    *(f"{name}({each})" for name in ("stddev_pop", "var_samp") for each in ("i8", "i32", "f32", "f64")),
    *("quantile_cont(far, 0.95)", "quantile_cont(f64, 0)", "quantile_disc(i64, 0.3)"),
]
FILTERS = ["", "", "WHERE i8 > 0", "WHERE word = 'a'", "WHERE i8 = 55", "WHERE flag OR far < 1000000020"]


@pytest.fixture(scope="module")
def written(node3):
    with closing(Indexes(node3)) as make:
        yield fill(make, 12_000)


def fill(make, count):
    """Returns an index of three segments a shard, one without `i8` and `word`, and DuckDB with its rows."""
    random, documents = Random(1), {}
    index = make({name: mapping for name, (mapping, _, _) in FIELDS.items()}, shards=2)
    for ids, absent in ((range(count), ()), (range(0, count, 9), ()), (range(-300, 0), ("i8", "word"))):
        drawn = {
            id_: {
                name: draw(random)
                for name, (_, _, draw) in FIELDS.items()
                if name not in absent and (name == "far" or random.random() < 0.85)
            }
            for id_ in ids
        }
        index.add({id_: _spelt(each) for id_, each in drawn.items()})
        index.refresh()
        documents |= drawn
    index.delete(gone := range(5, count, 31))
    index.refresh()
    live = [each for id_, each in documents.items() if id_ not in gone]
    database = duckdb.connect(config={"threads": 1})
    database.execute("SET TimeZone = 'UTC'")
    schema = pa.schema({name: kind for name, (_, kind, _) in FIELDS.items()})
    database.from_arrow(pa.Table.from_pylist(live, schema)).create("t")
    return index, database


def _spelt(document):
    moment = {"at": (EPOCH + timedelta(milliseconds=document["at"])).isoformat()} if "at" in document else {}
    return document | moment


def plain(table):
    """Nanoseconds cannot hold all of these times."""
    columns = (
        each.cast(TIME).cast(pa.int64()) if pa.types.is_timestamp(each.type) else each for each in table
    )
    return rows(pa.table([*columns], [*map(str, range(table.num_columns))]))


def drawn_statement(random):
    keys = random.sample(KEYS, random.choice([0, 1, 1, 1, 2, 2, 3]))
    calls = random.sample(CALLS, random.choice([not keys, 1, 2, 4]))
    items = ", ".join(f"{each} AS x{n}" for n, each in enumerate([*keys, *calls]))
    positions = ", ".join(str(n + 1) for n in range(len(keys)))
    sql = f"SELECT {items} FROM {{}} {random.choice(FILTERS)} {'GROUP BY' if keys else ''} {positions}"
    if keys and "ip" not in keys and random.random() < 0.4:
        order = ", ".join(f"{n + 1} {random.choice(['ASC', 'DESC'])}" for n in range(len(keys)))
        return f"{sql} ORDER BY {order} LIMIT {random.choice([1, 7, 2000])} OFFSET {random.choice([0, 3])}"
    # In a subquery, DuckDB combines the partials.
    return f"SELECT * FROM ({sql}) WHERE x0 IS NULL OR true" if random.random() < 0.3 else sql


def duel(server, client, written, count):
    index, database = written
    for random in map(Random, seeds(count)):
        sql, before = drawn_statement(random), server.metric(GROUPED)
        expected, scan = (
            database.sql(sql.format("t")).to_arrow_table(),
            client.sql(sql.format(f'"{index.name}"')),
        )
        found = random.choice([scan.to_table, lambda scan=scan: scan.to_reader().read_all()])()
        assert found.schema.types == expected.schema.types, sql
        assert difference(plain(found), plain(expected), "ORDER BY" in sql) is None, sql
        where = next((each for each in FILTERS if each and each in sql), "")
        is_counted = "count(*) AS x0 FROM" in sql
        [(selected,)] = database.sql(f"SELECT count(*) FROM t {where}").fetchall()
        assert server.metric(GROUPED) - before == (0 if is_counted else selected), sql


def test_drawn_groupings_give_what_duckdb_gives(server3, client3, written):
    duel(server3, client3, written, 40)


@pytest.mark.full
def test_every_engines_doc_values_are_grouped(server, client, make_index):
    duel(server, client, fill(make_index, 1500), 25)


def test_groups_that_outgrow_their_room_all_come(server3, client3, make_index3):
    texts = [f"{n % 400:03}" * 10_000 for n in range(900)]
    index = make_index3(
        {"text": "keyword", "n": "long"}, [{"text": it, "n": n} for n, it in enumerate(texts)]
    )
    before = server3.metric(GROUPED)
    found = client3.sql(f'SELECT text, sum(n), count(*) FROM "{index.name}" GROUP BY 1 ORDER BY 1').to_table()
    expected = [(texts[n], sum(range(n, 900, 400)), len(range(n, 900, 400))) for n in range(400)]
    assert rows(found) == expected
    assert server3.metric(GROUPED) - before == 900


def test_arrays_that_a_worker_keeps_bring_nothing_into_its_next_read(client3, make_index3):
    index = make_index3({"k": "long", "n": "long"}, ({"k": n % 2, "n": n} for n in range(36_000)))
    for end in (36_000, 20_000, 30_000) * 2:
        source = f'FROM "{index.name}" WHERE n < {end} GROUP BY k ORDER BY k'
        assert rows(client3.sql(f"SELECT count(DISTINCT n) {source}").to_table()) == [(end // 2,)] * 2
        assert rows(client3.sql(f"SELECT median(n) {source}").to_table()) == [(end / 2 - 1,), (end / 2,)]


def test_a_segment_with_several_values_in_a_deleted_document_is_read_by_rows(server3, client3, make_index3):
    index = make_index3({"word": "keyword", "n": "long"}, {1: {"word": ["a", "b"], "n": [1, 2]}})
    index.add({n: {"word": "b", "n": n} for n in range(2, 50)})
    index.refresh()
    index.add({n: {"word": "c", "n": n} for n in range(50, 53)})
    index.delete([1])
    before = server3.metric(GROUPED)
    found = client3.sql(f'SELECT word, sum(n) FROM "{index.name}" GROUP BY 1 ORDER BY 1').to_table()
    assert rows(found) == [("b", sum(range(2, 50))), ("c", 153)]
    assert server3.metric(GROUPED) - before == 3


def test_doc_values_that_may_lack_a_value_serve_only_where_they_are_proved(server3, client3, make_index3):
    index = make_index3({"word": {"type": "keyword", "ignore_above": 3}}, [{"word": "a"}] * 600)
    index.refresh()
    index.add([{"word": "a"}] * 690 + [{"word": "long"}] * 10)
    scan = client3.sql(f'SELECT word, count(*) FROM "{index.name}" GROUP BY 1 ORDER BY 1')

    def grouped():
        before = server3.metric(GROUPED)
        assert rows(scan.to_table()) == [("a", 1290), ("long", 10)]
        return server3.metric(GROUPED) - before

    assert grouped() == 0
    assert eventually(grouped) == 600


@pytest.mark.parametrize(
    ("items", "cause"),
    [
        ("date_trunc('day', \"at\"), count(*)", "'at' holds a date beyond"),
        ('1 AS one, max("at")', "'at' holds a date beyond"),
        ("stddev_pop(x)", "variance of 'x' is beyond"),
    ],
)
def test_what_duckdb_cannot_hold_is_refused_by_name(client3, make_index3, items, cause):
    documents = [{"at": 9 * 10**18, "x": 1e308}, {"at": 0, "x": -1e308}]
    index = make_index3({"at": {"type": "date", "format": "epoch_millis"}, "x": "double"}, documents)
    with pytest.raises(InvalidRequest, match=cause):
        client3.sql(f'SELECT {items} FROM "{index.name}" GROUP BY ALL').to_table()


def test_a_join_key_that_has_become_a_list_matches_as_it_did(client3, make_index3):
    index = make_index3(
        {"word": "keyword", "n": "long"}, [{"word": ["a", "b"], "n": 1}, {"word": "b", "n": 2}]
    )
    source = f"\"{index.name}\" AS t JOIN (VALUES ('a'), ('b')) v(w) ON t.word = w"
    grouped = client3.sql(f"SELECT w, sum(n) FROM {source} GROUP BY 1 ORDER BY 1")
    assert "Each shard aggregates" in str(grouped.explain()["steps"])
    assert rows(grouped.to_table()) == [("a", 1), ("b", 3)]
    assert rows(client3.sql(f"SELECT w, n FROM {source} ORDER BY ALL").to_table()) == [
        ("a", 1),
        ("b", 1),
        ("b", 2),
    ]
