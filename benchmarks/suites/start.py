"""What a newcomer waits for: a new server's first reads, `--help`, and `head` with a cluster's address."""

import os
import statistics
import subprocess
import sys
import time
from collections import defaultdict

import pyarrow.compute as pc

import shardflight
from benchmarks import datasets, report
from benchmarks.harness import Bench, WrongResult, check_rows, default_server
from benchmarks.meter import metered
from flight_server.demo.sample import EIGHT_COLUMNS
from flight_server.demo.server import running_server

_READY = "From its start until it is ready"
_FIRST_READ, _FIRST_FILTER = "Its first read, of 8 columns", "Its first read with a filter"
_PYARROW = "Starting Python and importing `pyarrow.flight`"
_HELP, _HEAD = "`shardflight --help`", "`shardflight head` with a cluster's address"
TARGETS = {_FIRST_READ: 0.4, _FIRST_FILTER: 0.4, _HELP: 0.25, _HEAD: 1.2}


def run(bench: Bench) -> None:
    dataset = datasets.load(bench.node, datasets.LOGS, bench.rows)
    server = _medians([_new_server(bench, dataset) for _ in range(bench.repeat)])
    report.paragraph("## A new server")
    report.table(["", "seconds"], [[name, f"{seconds:.2f}"] for name, seconds in server.items()])
    _commands(bench, dataset)  # leaves the modules compiled, as an installer does
    commands = _medians([_commands(bench, dataset) for _ in range(2 * bench.repeat - 1)])
    report.paragraph("## Commands\n\nEach is timed from its start to its exit.")
    report.table(
        ["", "seconds", "× Python with pyarrow"],
        [[name, f"{each:.2f}", f"{each / commands[_PYARROW]:.2f}"] for name, each in commands.items()],
    )
    for name, target in TARGETS.items():
        seconds = (server | commands)[name]
        work = name.replace("Its", "A new server's")
        bench.note_target(work, f"{seconds:.2f} s", f"{target:g} s", seconds <= target)


def _medians(rounds: list[dict[str, float]]) -> dict[str, float]:
    times = defaultdict(list)
    for each in rounds:
        for name, seconds in each.items():
            times[name].append(seconds)
    return {name: statistics.median(own) for name, own in times.items()}


def _new_server(bench: Bench, dataset: datasets.Dataset) -> dict[str, float]:
    eight, filtered = list(EIGHT_COLUMNS), dataset.expected.filter(pc.field("status") >= 500)
    began = time.perf_counter()
    with running_server(default_server(bench.node)) as server, shardflight.connect(server.uri) as client:
        times, tables = {_READY: time.perf_counter() - began}, []
        for name, where, expected in (
            (_FIRST_READ, None, dataset.expected),
            ("Its second read", None, dataset.expected),
            (_FIRST_FILTER, "status >= 500", filtered),
            ("Its second read with that filter", "status >= 500", filtered),
        ):
            with metered() as usage:
                table = client.scan(dataset.index, columns=eight, where=where, read="local").to_table()
            tables.append((name, table, expected.select(eight)))
            times[name] = usage.seconds
    for each in tables:
        check_rows(*each)
    return times


def _commands(bench: Bench, dataset: datasets.Dataset) -> dict[str, float]:
    commands = {
        _PYARROW: (["-c", "import pyarrow.flight"], ""),
        _HELP: (["-m", "shardflight", "--help"], "Usage"),
        _HEAD: (["-m", "shardflight", "head", dataset.index, "--uri", bench.node.url], "2025-01-"),
    }
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    times = {}
    for name, (arguments, expected) in commands.items():
        began = time.perf_counter()
        done = subprocess.run(
            [sys.executable, *arguments], capture_output=True, text=True, env=environment, check=False
        )
        times[name] = time.perf_counter() - began
        if done.returncode or expected not in done.stdout:
            raise WrongResult(f"{name} printed {done.stdout[:300]!r} and {done.stderr[-300:]!r}.")
    return times
