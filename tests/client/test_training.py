"""First rows, batches of one size, shuffled epochs and Ray."""

import pickle
import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

import shardflight
from shardflight.display import schema_html, schema_text
from tests.support.indexes import Indexes
from tests.support.isolation import run_isolated

ROWS = 3000


@pytest.fixture(scope="module")
def numbers(node3):
    indexes = Indexes(node3)
    yield indexes({"n": "long"}, [{"n": n} for n in range(ROWS)], shards=3).name
    indexes.close()


def values(batches):
    return [n for batch in batches for n in batch["n"].to_pylist()]


def test_head_gives_the_first_rows(client3, numbers):
    assert client3.scan(numbers, sort="n:desc").head(2)["n"].to_pylist() == [ROWS - 1, ROWS - 2]
    assert client3.sql(f'SELECT n FROM "{numbers}" ORDER BY n').head(3)["n"].to_pylist() == [0, 1, 2]
    assert client3.scan(numbers, limit=4).head().num_rows == 4
    assert client3.sql(f'SELECT n FROM "{numbers}"').head().num_rows == 10
    assert client3.sql(f'SELECT n FROM "{numbers}"').head(0).shape == (0, 1)


@pytest.mark.parametrize("columns", [["n"], []])
def test_batches_have_the_size_that_is_asked_for(client3, numbers, columns):
    for size in (7, 1100, 5000):
        batches = [*client3.scan(numbers, columns=columns).to_reader(batch_size=size)]
        assert [*map(len, batches)] == [size] * (ROWS // size) + [ROWS % size]
        assert not columns or sorted(values(batches)) == [*range(ROWS)]


@pytest.mark.parametrize("path", ["local", "rest"])
def test_an_epoch_gives_each_row_once_in_an_order_that_the_seed_fixes(client3, numbers, path):
    scan = client3.scan(numbers, read=path, partitions=12)
    with scan.shuffle(3, batch_size=50, buffer_rows=500) as shuffle:
        first, again, second = (values(shuffle.batches(epoch)) for epoch in (0, 0, 1))
        assert first == again != second
        assert sorted(first) == sorted(second) == [*range(ROWS)]
        assert 0.45 < sum(a < b for a, b in pairwise(first)) / ROWS < 0.55

        with pytest.raises(shardflight.InvalidRequest, match="send the result to the others"):
            shuffle.for_rank(1, 2)
        ranks = [pickle.loads(pickle.dumps(shuffle)).for_rank(rank, 3) for rank in range(3)]
        shares = [values(own.batches(1, worker=worker, workers=2)) for own in ranks for worker in range(2)]
        assert all(shares)
        assert sorted(n for share in shares for n in share) == [*range(ROWS)]
        with pytest.raises(shardflight.InvalidRequest, match="more 'partitions'"):
            shuffle.for_rank(0, 1000)
        with pytest.raises(shardflight.InvalidRequest, match="one rank's share already"):
            ranks[1].for_rank(0, 2)


def test_numpys_numbers_count_as_pythons(client3, numbers):
    def read(whole, fraction):
        sample = {"fraction": fraction(0.5), "seed": whole(7)}
        scan = client3.scan(numbers, sample=sample, sort="n", limit=whole(20))
        with scan.shuffle(whole(1), batch_size=whole(8), buffer_rows=whole(16)) as shuffle:
            return scan.head(whole(3)), [*scan.to_reader(batch_size=whole(8))], [*shuffle.batches(whole(2))]

    assert read(np.int64, np.float32) == read(int, float)


def test_a_shuffle_keeps_its_version_of_the_index(client3, make_index3):
    index = make_index3({"n": "long"}, {str(n): {"n": n} for n in range(50)})
    with client3.scan(index.name).shuffle() as shuffle:
        index.delete(["1"])
        index.add([{"n": 99}])
        index.flush()
        assert sorted(values(shuffle.batches(4))) == [*range(50)]


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (lambda client: client.scan("x").to_reader(batch_size=0), "'batch_size' must be"),
        (lambda client: client.scan("x").shuffle(-1), "'seed' must be"),
        (lambda client: client.scan("x").head(1.5), "'rows' must be"),
        (lambda client: client.scan("x", sample=10), "<= 1.0 - at `.*fraction"),
        (lambda client: client.sql("SELECT 1", sample=0.5), "in place of 'sample'"),
    ],
)
def test_wrong_numbers_are_refused(client3, wrong, message):
    with pytest.raises(shardflight.InvalidRequest, match=message):
        wrong(client3)


def test_progress_is_shown_when_it_is_asked_for(client3, numbers, capsys):
    client3.scan(numbers).to_table()
    assert capsys.readouterr().err == ""
    client3.scan(numbers).to_table(progress=True)
    assert "3.00k/3.00k" in capsys.readouterr().err
    client3.scan(numbers).to_pandas(progress=True)
    assert "3.00k/3.00k" in capsys.readouterr().err


def test_a_wide_schema_is_folded():
    host = pa.struct({"os": pa.struct({"name": pa.string(), "<": pa.int8()}), "id": pa.string()})
    schema = pa.schema({"host": pa.list_(host), **{f"c{n}": pa.int64() for n in range(99)}})
    html, lines = schema_html("t", schema), schema_text("t", schema).splitlines()
    assert "<summary>list of objects, 3 fields</summary>" in html
    assert "<td>host.os.&lt;</td><td>int8</td>" in html
    assert html.index("c38") < html.index("<summary>60 more columns") < html.index("c39")
    assert (lines[1], lines[-1]) == ("  host  list of objects, 3 fields", "  and 60 more columns, in .schema")


@pytest.mark.full
def test_ray_reads_beside_the_shards(tmp_path):
    # Ray asks the clouds' metadata addresses where it runs, so it gets a network with nothing else in it.
    printed = run_isolated(
        [sys.executable, "-m", "tests.client.on_ray", tmp_path], cwd=Path(__file__).parents[2]
    )
    assert "every row was read on the server's host" in printed
