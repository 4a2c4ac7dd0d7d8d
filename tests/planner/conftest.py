"""A server with no cluster, whose tables are those of the worked example."""

from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

import duckdb
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardflight
from flight_server.demo.server import Server, running_server
from tests.query.world import INTEGERS, LONGS, TEXTS, UNSIGNED, WORDS

EXAMPLE = Path(__file__).parents[2] / "examples" / "memory_connector.py"
# Only every fiftieth word is a number.
LABELS = pa.table({"id": range(2000), "word": [str(n % 3) if n % 50 == 7 else "x" for n in range(2000)]})
SHOPS = pa.table({"id": [1, 2, 3], "shop": [{"id": 8}, {"id": 9}, {"id": 7}]})


@pytest.fixture(scope="session")
def things():
    """Three splits of rows, with the columns that the statements of `tests.query` name."""
    random, count = Random(3), 2500

    def column(values, kind):
        return pa.array([random.choice([*values, None]) for _ in range(count)], kind)

    moments = [datetime(2024, 2, 28, tzinfo=UTC) + timedelta(hours=7 * n) for n in range(9)]
    shops = [{"city": random.choice(TEXTS), "size": size} for size in INTEGERS]
    parts = [[{"kind": word, "size": n} for n in range(len(word) % 3)] for word in WORDS]
    return pa.table(
        {
            "id": random.sample(range(count), count),
            **{name: column(TEXTS, pa.string()) for name in ("word", "capped")},
            "flag": column([True, False], pa.bool_()),
            "i8": column(INTEGERS, pa.int8()),
            **{name: column(INTEGERS, pa.int32()) for name in ("i32", "defaulted", "n_taker")},
            "i64": column(LONGS, pa.int64()),
            "u64": column(UNSIGNED, pa.uint64()),
            "millis": column(moments, pa.timestamp("ms", "UTC")),
            "nanos": column(moments, pa.timestamp("ns", "UTC")),
            "tags": column([random.choices(TEXTS, k=n % 4) for n in range(9)], pa.list_(pa.string())),
            "counts": column([random.choices(INTEGERS, k=n % 4) for n in range(9)], pa.list_(pa.int32())),
            "shop": column(shops, None),
            "parts": column(parts, None),
        }
    )


@pytest.fixture(scope="session")
def memory_server(things, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    pq.write_table(things, folder / "things.parquet")
    pq.write_table(LABELS, folder / "labels.parquet")
    pq.write_table(SHOPS, folder / "shops.parquet")
    note = pa.field("note", pa.string(), metadata={"comment": "free text"})
    odd = pa.table({"kind": pa.array(["b", "a", "b"]).dictionary_encode(), "_seq_no": [[2], [], [1]]})
    pq.write_table(odd.append_column(note, [["z", "x", "y"]]), folder / "odd.parquet")
    server = Server(None, state_dir=folder / "state")
    server.program = [EXAMPLE, folder]
    with running_server(server):
        yield server


@pytest.fixture
def memory(memory_server):
    with shardflight.connect(memory_server.uri) as client:
        yield client


@pytest.fixture(scope="session")
def oracle(things):
    database = duckdb.connect(config={"threads": 1})
    database.execute("SET TimeZone = 'UTC'")
    database.from_arrow(things).create("things")
    database.from_arrow(LABELS).create("labels")
    database.from_arrow(SHOPS).create("shops")
    return database
