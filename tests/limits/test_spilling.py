"""Statements whose state outgrows --sql-memory: they finish within it, and leave no file behind."""

import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

from flight_server.core.cancellation import CancellationToken
from flight_server.core.workers import Workers
from flight_server.operators.database import MemoryExceeded, SqlError
from flight_server.operators.sandbox.spill import SpillSpace
from flight_server.operators.sql_engine import SqlEngine
from shardflight.errors import Cancelled, Unavailable
from tests.support.waiting import eventually

WORKERS = Workers(1, "test")
WIDTH = 500
SCHEMA = pa.schema({"n": pa.int64(), "s": pa.string()})
# Endless, and it spills within a moment.
GROWING = "SELECT repeat('x', 1000) || n AS s FROM range(1000000000000) r(n) ORDER BY hash(n)"


def rows(count):
    """Each number below `count` once, out of order, with a text of WIDTH letters that sorts as it does."""
    for start in range(0, count, 8000):
        numbers = pa.array(np.arange(start, min(count, start + 8000)) * 1_000_003 % count)
        texts = pc.utf8_rpad(pc.utf8_lpad(numbers.cast(pa.string()), 9, "0"), WIDTH, "x")
        yield pa.record_batch([numbers, texts], SCHEMA)


def statement(engine, sql, count=0, token=None):
    return engine.statement(
        sql, {"t": SCHEMA}, lambda name: rows(count), WORKERS, token or CancellationToken()
    )


def files(folder):
    return [*folder.glob("*/*")]


@contextmanager
def within(engine, memory_mib):
    done, sizes = threading.Event(), []

    def watch():
        while not done.wait(0.02):
            sizes.append(engine.sandboxes.memory())

    with ThreadPoolExecutor(1) as threads:
        threads.submit(watch)
        try:
            yield
        finally:
            done.set()
    assert 0 < max(sizes) <= (memory_mib + 128) << 20


def check_sort(engine, count):
    done = 0
    for batch in statement(engine, "SELECT n, s FROM t ORDER BY s", count):
        assert np.array_equal(batch["n"], np.arange(done, done + len(batch)))
        assert pc.utf8_slice_codeunits(batch["s"], 0, 9).cast(pa.int64()).equals(batch["n"])
        done += len(batch)
    assert done == count


def check_group_by(engine, count):
    seen = np.zeros(count, np.int64)
    for batch in statement(engine, "SELECT s, sum(n)::BIGINT AS n, count(*) AS c FROM t GROUP BY s", count):
        assert pc.utf8_slice_codeunits(batch["s"], 0, 9).cast(pa.int64()).equals(batch["n"])
        np.add.at(seen, batch["n"].to_numpy(), batch["c"].to_numpy())
    assert (seen == 1).all()


@pytest.mark.full
@pytest.mark.parametrize("check", [check_sort, check_group_by])
def test_four_times_the_memory_finishes_within_it(tmp_path, check):
    engine = SqlEngine(256, 2, SpillSpace(tmp_path, 10240))
    with within(engine, 256):
        check(engine, 4 * (256 << 20) // WIDTH)
    assert not [*tmp_path.iterdir()]


@pytest.mark.full
def test_two_large_statements_share_the_memory(tmp_path):
    engine = SqlEngine(512, 1, SpillSpace(tmp_path, 10240))
    # The server learns that they crowd each other only once they have passed the total.
    with within(engine, 512 + 64), ThreadPoolExecutor(2) as threads:
        for each in [threads.submit(check_sort, engine, (512 << 20) // WIDTH) for _ in range(2)]:
            each.result()


@pytest.mark.full
def test_a_statement_past_the_disk_budget_names_the_flag(tmp_path):
    with pytest.raises(MemoryExceeded, match="--sql-spill of 20 MiB"):
        next(statement(SqlEngine(128, 1, SpillSpace(tmp_path, 20)), GROWING))
    assert not [*tmp_path.iterdir()]
    (tmp_path / "file").touch()
    with pytest.raises(Unavailable, match="could not spill to the server's --state-dir"):
        next(statement(SqlEngine(128, 1, SpillSpace(tmp_path / "file", 20)), GROWING))


@pytest.mark.full
def test_spilled_files_are_private_and_go_with_a_cancelled_statement(tmp_path):
    engine, token = SqlEngine(256, 1, SpillSpace(tmp_path, 10240)), CancellationToken()
    with ThreadPoolExecutor(1) as threads:
        growing = threads.submit(next, statement(engine, GROWING, token=token))
        try:
            eventually(lambda: files(tmp_path))
            [file, *_] = files(tmp_path)
            assert file.parent.stat().st_mode & 0o777 == 0o700
            # The planner refuses all of these before DuckDB sees them.
            for sql in (
                f"FROM read_blob('{file}')",
                f"FROM glob('{tmp_path}/*/*')",
                f"COPY (SELECT 1) TO '{tmp_path}/made.csv'",
                f"SET temp_directory = '{file.parent}'",
            ):
                with pytest.raises(SqlError, match=r"disabled|locked"):
                    next(statement(engine, sql))
            SpillSpace(tmp_path, 1).remove_abandoned()  # as another server does when it starts
            assert file.parent.exists()
        finally:
            token.cancel(Cancelled("Enough."))
        with pytest.raises(Cancelled):
            growing.result()
    assert not [*tmp_path.iterdir()]


@pytest.mark.full
def test_spilled_files_go_with_a_killed_server(tmp_path):
    script = f"""
from pathlib import Path
from tests.limits.test_spilling import GROWING, SpillSpace, SqlEngine, statement
next(statement(SqlEngine(128, 1, SpillSpace(Path({str(tmp_path)!r}), 10240)), GROWING))
"""
    with subprocess.Popen([sys.executable, "-c", script]) as server:
        try:
            eventually(lambda: files(tmp_path))
        finally:
            server.send_signal(signal.SIGKILL)
    eventually(lambda: not [*tmp_path.iterdir()])


def test_a_start_removes_what_a_crash_has_left(tmp_path):
    space = SpillSpace(tmp_path, 1)
    left, used = space.new_folder(), space.new_folder()
    left.path.mkdir()
    (left.path / "block").touch()
    assert used.claim()
    space.remove_abandoned()
    assert [*tmp_path.iterdir()] == [used.path]
    used.remove()


def test_a_statement_has_the_servers_threads_and_may_end_before_its_input(tmp_path):
    engine = SqlEngine(1024, 3, SpillSpace(tmp_path, 1))
    for _ in range(5):
        with closing(
            statement(engine, "SELECT current_setting('threads'), n FROM t LIMIT 9000", 10**6)
        ) as found:
            assert pa.Table.from_batches([*found])[0].to_pylist() == [3] * 9000
    one_row = pa.table({"n": [1]})
    assert engine.query("SELECT current_setting('threads') FROM t", "t", one_row)[0].to_pylist() == [1]
    assert not [*tmp_path.iterdir()]
