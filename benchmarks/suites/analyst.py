"""An analyst's statements on the ECS logs, beside the node's aggregations and DuckDB on a Parquet export."""

import statistics
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

import shardflight
from benchmarks import datasets, report, web_logs
from benchmarks.harness import Bench, Contender, Result
from benchmarks.questions import QUESTIONS, Question
from benchmarks.searching import Search, searching
from benchmarks.suites.ecs import Run
from flight_server.demo.server import Server, running_server

SPEED_TARGET = 2
# No statement may take longer than twice the node's time and this.
GRACE_SECONDS = 0.02
# Sums of floats differ by the order of their terms.
ROUNDING = 1e-9
_EXPORTED_ROWS = 122_880  # the row group that DuckDB itself writes


def run(bench: Bench) -> None:
    logs = datasets.load(bench.node, web_logs.ecs_shape(bench.ecs_template), bench.rows // 5)
    report.paragraph(f"## An analyst's statements\n\n{logs.describe(bench.node)}")
    with (
        TemporaryDirectory() as state,
        running_server(Server(bench.node.url, beside=bench.node, state_dir=Path(state))) as server,
        shardflight.connect(server.uri) as client,
        searching(bench, logs) as search,
        duckdb.connect() as database,
    ):
        own, export = Run(bench, server, client), Path(state, "logs.parquet")
        pq.write_table(client.scan(logs.index).to_table(), export, _EXPORTED_ROWS)
        database.execute("SET TimeZone = 'UTC'")
        database.read_parquet(str(export)).create_view("exported")
        database.register("loaded", logs.expected)
        results = [_measured(own, logs.index, search, database, each) for each in QUESTIONS]
    _report(bench, results)


def _measured(
    run: Run, index: str, search: Search, database: duckdb.DuckDBPyConnection, question: Question
) -> list[Result]:
    """The right answer comes from the generated rows, which have been through no contender."""

    def in_duckdb(table: str) -> pa.Table:
        return database.sql(question.plain_sql(table)).to_arrow_table()

    report.progress(question.title)
    expected = in_duckdb("loaded")
    expected = expected.sort_by(expected.column_names[0])
    sql, numbers = question.sql.format(f'"{index}"'), count()
    contenders = [
        (run.later(run.client.sql(sql)), ROUNDING),
        (Contender("the node", partial(question.aggregation, search)), question.error or ROUNDING),
        (Contender("DuckDB", partial(in_duckdb, "exported")), ROUNDING),
        (
            run.contender("planned anew", lambda: run.client.sql(f"{sql} -- {next(numbers)}").to_table()),
            ROUNDING,
        ),
    ]
    checked = [replace(each, trim=partial(within, error, expected)) for each, error in contenders]
    return run.bench.measure_in_turn(checked, expected)


def within(error: float, expected: pa.Table, table: pa.Table) -> pa.Table:
    """Returns the table with the expected numbers, in each column that is off by at most this share."""
    if (table.num_rows, table.column_names) != (expected.num_rows, expected.column_names):
        return table
    table = table.sort_by(table.column_names[0])
    for position, field in list(enumerate(expected.schema))[1:]:
        if pa.types.is_floating(field.type) or error > ROUNDING:
            found, right = (pc.cast(each[position], pa.float64()).to_numpy() for each in (table, expected))
            if np.allclose(found, right, rtol=error, atol=0):
                table = table.set_column(position, field, expected[position])
    return table


def _report(bench: Bench, results: Sequence[Sequence[Result]]) -> None:
    seconds = [[each.median.seconds for each in own] for own in results]
    report.table(
        [
            "",
            "ms",
            "the node's ms",
            "DuckDB's ms",
            "ms, planned anew",
            "× the node's speed",
            "the node's answer",
        ],
        [
            [
                question.title,
                *(f"{1000 * each:,.1f}" for each in own),
                f"{own[1] / own[0]:.1f}×",
                "approximate" if question.error else "exact",
            ]
            for question, own in zip(QUESTIONS, seconds, strict=True)
        ],
    )
    report.paragraph(
        "The node's request cache is off. Shardflight's answers are exact, and it has its profiles but no "
        "view or other definition. DuckDB runs in the client's process, and the export's time is not counted."
    )
    anew = statistics.geometric_mean(node / ours for _, node, _, ours in seconds)
    report.paragraph(
        "Shardflight reuses a repeated statement's plan, and no result. With a text that it has not seen, as "
        f"in the column 'planned anew', it has {anew:.1f}× the node's speed in the geometric mean."
    )
    mean = statistics.geometric_mean(node / ours for ours, node, *_ in seconds)
    result = f"{mean:.1f}× the node's speed"
    bench.note_target("Analyst, geometric mean", result, f"{SPEED_TARGET}×", mean >= SPEED_TARGET)
    slow = sum(ours > 2 * node + GRACE_SECONDS for ours, node, *_ in seconds)
    work = f"Analyst, over twice the node's time and {1000 * GRACE_SECONDS:g} ms"
    bench.note_target(work, f"{slow} of {len(seconds)}", "none", not slow)
