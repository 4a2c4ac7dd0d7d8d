"""Where SQL runs, and what bounds it there. These need no node."""

import json
import random
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import psutil
import pyarrow as pa
import pytest

from flight_server.core.cancellation import CancellationToken, cancellation_scope
from flight_server.core.workers import Workers
from flight_server.operators import duck, sql_engine, sql_functions
from flight_server.operators.database import MemoryExceeded, ResultTooLarge, SqlError
from flight_server.operators.introspection import syntax_tree
from flight_server.operators.sandbox import pool
from flight_server.operators.sql_cost import MOST_LETTERS, cost_of, is_quick_to_parse
from flight_server.operators.sql_engine import SqlEngine
from flight_server.operators.steps import Aggregate, ExecutionContext, Project
from shardflight.errors import Cancelled, Unavailable
from tests.support.waiting import eventually, is_gone

ROWS = pa.table(
    {
        "n": pa.array(range(3000)),
        "s": [None if n % 7 == 0 else "Ⱥ'a\\b" * (n % 9) for n in range(3000)],
        "l": [["a", "'"] * (n % 4) for n in range(3000)],
    }
)
# One call that DuckDB cannot interrupt, of many minutes.
TENS = ", ".join(f"({n})" for n in range(10))
ENDLESS = "SELECT levenshtein(repeat('a', 900000), repeat('b', 900000 + n)) FROM t"
MEMORY_MIB = 384  # which makes four sandboxes, of which statements may have three


@pytest.fixture(scope="module")
def engine():
    return SqlEngine(MEMORY_MIB, threads=1)


@pytest.fixture(scope="module")
def workers():
    return Workers(1, "test")


def cost(engine, sql):
    with engine.database.session({}) as session:
        return cost_of(json.loads(syntax_tree(session, sql))) if is_quick_to_parse(sql) else None


def is_local(engine, sql, table=ROWS):
    return bool((found := cost(engine, sql)) and found.affordable_rows(table, 64 << 20))


def nested(template, times, inner="s"):
    for _ in range(times):
        inner = template.format(inner)
    return inner


def statement(engine, workers, sql, token=None):
    def scan(name):
        yield from ROWS.to_batches(500)

    return engine.statement(sql, {"t": ROWS.schema}, scan, workers, token or CancellationToken())


@contextmanager
def running(work, *args):
    """Runs work that never ends by itself, and checks that it ends with its token."""
    token = CancellationToken()

    def run():
        with cancellation_scope(token):
            work(*args)

    with ThreadPoolExecutor(1) as threads:
        future = threads.submit(run)
        try:
            yield
        finally:
            token.cancel(Cancelled("Enough."))
        with pytest.raises(Cancelled, match="Enough"):
            future.result()


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT CAST((n > 5 AND s LIKE '%a%b%' OR s ILIKE '%x%' OR n IN (1, 2)) AS BOOLEAN) FROM t",
        "SELECT n // 20 AS k, count(*), sum(n) FILTER (WHERE s = 'a'), max(lower(s)) FROM t GROUP BY 1",
        "WITH c AS (SELECT s AS g, sum(n) AS f FROM t GROUP BY 1) SELECT g, f FROM c ORDER BY f DESC LIMIT 3",
        "SELECT list_bool_or(list_transform(l, lambda v: v = 'a')) FROM t",
        "SELECT time_bucket(INTERVAL 1 HOUR, to_timestamp(n)), CASE n WHEN 1 THEN s WHEN 2 THEN s END FROM t",
        "SELECT sum(n) OVER (ORDER BY s ROWS 3 PRECEDING), rank() OVER (ORDER BY n), lag(s) OVER () FROM t",
        "SELECT x, sum(n) FROM t LEFT JOIN (VALUES ('a', 1), ('b', 2)) v(w, x) ON s = w GROUP BY 1",
        f"SELECT n IN ({', '.join(map(str, range(700)))}) FROM t",
    ],
    ids=lambda sql: sql[:40],
)
def test_ordinary_sql_needs_no_sandbox(engine, sql):
    assert is_local(engine, sql)


@pytest.mark.parametrize(
    "sql",
    [
        "SELECT repeat(s, 2) FROM t",
        "SELECT s.repeat(2) FROM t",
        "SELECT list(n) OVER () FROM t",
        "SELECT count(DISTINCT n) OVER () FROM t",
        "SELECT sum(n) OVER (ORDER BY repeat(s, 2)) FROM t",
        f"SELECT max(CASE WHEN n = 1 THEN '{'x' * 30_000}' END) OVER () FROM t",
        "SELECT y FROM (VALUES ('a')) v(x), (SELECT x || s AS y FROM t)",
        "SELECT x FROM t JOIN (VALUES (s)) v(x) ON true",
        "SELECT x FROM t JOIN (VALUES (repeat('a', 9))) v(x) ON true",
        "SELECT x FROM t JOIN (VALUES (1)) v(x) ON repeat(s, x) = ''",
        "SELECT x FROM t JOIN (SELECT * FROM (VALUES (1)) v(x) WHERE repeat(s, x) = '') ON true",
        f"SELECT max(s) FROM t, {', '.join(f'(VALUES {TENS}) v{n}' for n in range(6))}",
        "SELECT a.n FROM t a, t b",
        "SELECT (SELECT 1)",
        "SELECT * FROM range(9)",
        "SELECT unnest(l), s FROM t",
        "SELECT NULL::INT[100000] FROM t",
        "SELECT s::BIGNUM FROM t",
        "SELECT s LIKE '%a%a%a%a_b' FROM t",
        "SELECT s ILIKE '%a%a%a%ab' FROM t",
        "SELECT contains(s, s) FROM t",
        "SELECT list_transform(l, lambda v: v || s) FROM t",
        "SELECT concat(*COLUMNS(*)) FROM t",
        "SELECT st_intersects('POINT (0 0)', 'POINT (0 0)')",
        "SELECT st_intersects(s, 'POINT (0 0)') FROM t",
        "SELECT n FROM t GROUP BY CUBE (n, s)",
        f"SELECT s || '{'x' * 30_000}' FROM t",
        f"SELECT max('{'x' * 30_000}') FROM t GROUP BY n",
        f"SELECT '{'x' * MOST_LETTERS}'",
        f"SELECT {nested('hex({})', 20)} FROM t",
        f"SELECT {nested('nullif({}, 1)', 20, 'n')} FROM t",
        f"SELECT {nested('CASE {} WHEN 1 THEN 1 WHEN 2 THEN 2 END', 20, 'n')} FROM t",
        f"SELECT s AS a0, {', '.join(f'a{i} || a{i} AS a{i + 1}' for i in range(30))} FROM t",
        f"SELECT {', '.join(f'a{i + 1} || a{i + 1} AS a{i}' for i in range(30))}, s AS a30 FROM t",
        f"FROM {nested('(SELECT hex(hex(hex(s))) AS s FROM {})', 8, 't')}",
        f"FROM {nested('(SELECT hex(hex(q::TEXT)) AS s FROM {} q)', 8, 't')}",
        f"SELECT {', '.join(['s'] * 1500)} FROM t",
    ],
    ids=lambda sql: sql[:40],
)
def test_sql_that_can_multiply_its_input_needs_a_sandbox(engine, sql):
    assert not is_local(engine, sql)


def test_a_window_may_repeat_the_widest_value(engine):
    table = pa.table({"s": ["x" * 1_000_000, *[""] * 5000]})
    assert engine._locally("SELECT max(s) FROM t", {"t": table}) is not None
    assert engine._locally("SELECT max(s) OVER () FROM t", {"t": table}) is None


def test_a_prepared_statement_reads_each_new_table(engine):
    for count in (3, 0, 5000, 2):
        result = engine.query("SELECT count(*), max(n) FROM t", "t", pa.table({"n": pa.arange(0, count)}))
        assert [each[0].as_py() for each in result] == [count, count - 1 if count else None]


def test_every_listed_function_is_duckdbs(engine):
    with engine.database.session({}) as session:
        names = {name for (name,) in session.sql("SELECT function_name FROM duckdb_functions()").fetchall()}
    assert sql_functions._FUNCTIONS.keys() - names <= {"ifnull"}  # which the parser makes a COALESCE


def test_drawn_sql_stays_within_its_bound_and_gives_the_same_in_a_sandbox(engine):
    chance, checked = random.Random(20), 0
    forms = [f"{name}({{}})" for name in sql_functions._FUNCTIONS if name.isidentifier()]
    forms += [f"{name}({{}}, {{}})" for name in sql_functions._FUNCTIONS if name.isidentifier()]
    forms += ["({} || {})", "({})::VARCHAR", "[{}, {}]", "({})::JSON", "coalesce({}, {})"] * 30
    forms += ["list_transform({}, lambda v: v || 'abc')", "CASE WHEN n > 9 THEN {} ELSE {} END"] * 20

    def drawn(depth):
        if not depth:
            return chance.choice(["n", "s", "s", "l", "'%c text'", "2"])
        return chance.choice(forms).format(drawn(depth - 1), drawn(chance.randrange(depth)))

    table = ROWS[:200]
    sizes = {"n": table["n"].nbytes, "s": table["s"].nbytes, "l": 4 * table["l"].nbytes}
    sizes["*"] = sum(sizes.values())
    while checked < 120:
        sql = f"SELECT {drawn(chance.randint(1, 3))} AS x FROM t"
        try:
            local = engine._locally(sql, {"t": table})
        except SqlError:
            continue
        if local is not None:
            checked += 1
            assert local.nbytes <= cost(engine, sql).output.total(sizes, 200) + 200, sql
            sandboxed = engine.query(f"{sql} WHERE repeat('a', 1) = 'a'", "t", table)
            assert sandboxed.schema == local.schema, sql
            assert str(sandboxed.to_pydict()) == str(local.to_pydict()), sql


def test_a_sandbox_has_the_servers_own_functions(engine):
    sql = """SELECT st_intersects(st_point(n, 0), 'POINT (1 0)'), st_distance(st_point(n, 0), 'POINT (1 0)'),
        cidr_match('10.0.0.' || n, '10.0.0.0/8'), st_x('POINT (2 3)'), repeat('a', n) FROM t"""
    assert [each[0].as_py() for each in engine.query(sql, "t", ROWS[1:2]).columns] == [True, 0, True, 2, "a"]


@pytest.mark.parametrize("call", ["s::INTEGER", "s::JSON", "strptime(s, '%Y')", "repeat(s, 2)::DATE"])
def test_a_bad_value_that_speaks_of_memory_is_no_lack_of_it(engine, call):
    table = pa.table({"s": ["java.lang.OutOfMemoryError: Out of Memory"]})
    with pytest.raises(SqlError, match="OutOfMemoryError"):
        engine.query(f"SELECT {call} FROM t", "t", table)


def test_an_input_that_lacks_memory_names_the_flag(engine):
    def batches():
        yield from ROWS.to_batches()
        raise MemoryError

    tables = {"t": pa.RecordBatchReader.from_batches(ROWS.schema, batches())}
    with pytest.raises(MemoryExceeded, match="--sql-memory"), engine.database.session(tables) as session:
        session.sql("FROM t").to_arrow_table()


def test_a_result_is_sized_by_bytes(engine):
    most = (MEMORY_MIB << 20) // 32
    assert engine.query(f"SELECT repeat('x', {most - 100}) FROM t", "t", ROWS[:1]).num_rows == 1
    with pytest.raises(ResultTooLarge, match=r"12 MiB.*--sql-memory"):
        engine.query(f"SELECT repeat('x', {most + 1}) FROM t", "t", ROWS[:1])
    with pytest.raises(ResultTooLarge):
        engine.query(f"SELECT '{'x' * 4500}' FROM t", "t", ROWS)


def test_steps_cut_their_input_until_the_results_fit(engine, workers, monkeypatch, tmp_path):
    monkeypatch.setattr(duck, "_engine", engine)

    def sizes(step):
        batches = [*step.apply((each for each in ROWS.to_batches()), ExecutionContext(workers, tmp_path))]
        return [len(text) for batch in batches for text in batch.column(0).to_pylist()]

    wanted = [*range(4000, 7000)]
    assert sizes(Project((("x", None),), ("repeat('x', c0 + 4000)",), ("n",))) == wanted
    assert sorted(sizes(Aggregate("SELECT max(repeat('x', c0 + 4000)) FROM t GROUP BY c0", ("n",)))) == wanted


@pytest.mark.full
def test_a_batch_has_less_memory_than_a_statement_and_the_flag_raises_it(workers):
    engine, sql = SqlEngine(MEMORY_MIB, 1), "SELECT length(repeat('x', 200000000 + n)) AS size FROM "
    with pytest.raises(MemoryExceeded, match="--sql-memory"):
        engine.query(f"{sql} t", "t", ROWS[:1])
    [batch] = statement(engine, workers, f"{sql} range(1) AS r(n)")
    assert batch.to_pylist() == [{"size": 200_000_000}]
    assert SqlEngine(4096, 1).query(f"{sql} t", "t", ROWS[:1]).to_pylist() == [{"size": 200_000_000}]


def test_more_groups_than_fit_locally_all_come(engine, monkeypatch):
    monkeypatch.setattr(sql_engine, "_LOCAL_RESULT_BYTES", 200_000)
    sql = f"SELECT n, {', '.join(['count(*)'] * 10)} FROM t GROUP BY 1"
    assert 0 < cost(engine, sql).affordable_rows(ROWS, 200_000) < ROWS.num_rows
    assert sorted(engine.query(sql, "t", ROWS)["n"].to_pylist()) == [*range(3000)]
    # Under the limit that guards the result, the order stays.
    sql = sql.replace("SELECT n,", "SELECT n % 50 AS k,") + " ORDER BY k DESC"
    assert engine._locally(sql, {"t": ROWS})["k"].to_pylist() == [*range(49, -1, -1)]


def test_linear_sql_that_is_slow_moves_to_a_sandbox(monkeypatch, engine):
    monkeypatch.setattr(sql_engine, "_LOCAL_SECONDS", 0.005)
    sql = "SELECT count(sha256(sha256(n::TEXT))) FROM t"
    slow = SqlEngine(MEMORY_MIB, 1)
    slow.sandboxes = engine.sandboxes
    assert slow.query(sql, "t", pa.table({"n": range(200_000)})).column(0).to_pylist() == [200_000]
    assert sql in slow._slow_until


@pytest.mark.parametrize("local_bytes", [1 << 20, 20_000])
def test_a_statement_gets_all_of_its_input_wherever_it_runs(engine, workers, monkeypatch, local_bytes):
    monkeypatch.setattr(sql_engine, "_LOCAL_INPUT_BYTES", local_bytes)
    [batch] = statement(engine, workers, "SELECT count(*) AS c, max(n) AS m FROM t")
    assert batch.to_pylist() == [{"c": 3000, "m": 2999}]


def test_a_cancelled_call_is_killed_and_leaves_its_worker_to_others(engine, workers):
    with running(workers.run, engine.query, ENDLESS, "t", ROWS[:1]):
        eventually(lambda: engine.sandboxes._busy)
        assert workers.run(engine.query, "SELECT repeat('a', 2) FROM t", "t", ROWS).num_rows == 3000
    assert not engine.sandboxes._busy


def test_open_statements_leave_room_for_calls_and_the_next_is_refused(engine, workers, monkeypatch):
    with ExitStack() as stack:
        for _ in range(3):
            next(stack.enter_context(closing(statement(engine, workers, "FROM range(1000000000000)"))))
        assert engine.query("SELECT repeat('a', 2) FROM t", "t", ROWS).num_rows == 3000
        monkeypatch.setattr(pool, "STATEMENT_WAIT_SECONDS", 0.05)
        with pytest.raises(Unavailable, match="--sql-memory"):
            next(statement(engine, workers, "FROM range(1)"))


@pytest.mark.full
def test_past_the_total_only_the_largest_statement_fails(engine, workers):
    def holding(mib):
        rows = f"SELECT repeat('x', 1000) || n AS s FROM range({mib * 1000}) r(n) ORDER BY hash(n)"
        next(batches := statement(engine, workers, rows))
        return batches

    # Each would fit alone.
    with closing(holding(270)) as large, closing(holding(170)) as small:
        assert sum(batch.num_rows for batch in small) > 160_000
        with pytest.raises(MemoryExceeded, match="--sql-memory of 384 MiB"):
            list(large)


@pytest.mark.full
def test_a_sandbox_has_no_secret_and_dies_with_its_server(monkeypatch):
    for name in ("SHARDFLIGHT_SECRET", "LANGFUSE_SECRET_KEY", "HOMEBREW_GITHUB_API_TOKEN", "PYTHON_TOKEN"):
        monkeypatch.setenv(name, "hush")
    script = f"""
import pyarrow as pa
from flight_server.operators.sql_engine import SqlEngine
engine = SqlEngine(256, 1)
engine.query("SELECT repeat('a', 1)", "t", pa.table({{"n": [1]}}))
print(flush=True)
engine.query({ENDLESS.replace(" + n", "")!r}, "t", pa.table({{"n": [1]}}))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as server:
        try:
            server.stdout.readline()
            [sandbox] = psutil.Process(server.pid).children()
            assert "SHARDFLIGHT_SECRET" not in sandbox.environ()
            assert "hush" not in sandbox.environ().values()
            before = sandbox.cpu_times().user
            eventually(lambda: sandbox.cpu_times().user > before + 0.05)
        finally:
            server.send_signal(signal.SIGKILL)
    eventually(lambda: is_gone(sandbox))
