"""What every suite gets: a node, a server, and timed runs whose results are checked."""

import os
import platform
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import shapely

import shardflight
from benchmarks import report
from benchmarks.engines import installed
from benchmarks.meter import Usage, metered
from flight_server.demo.node import LocalNode, running_nodes
from flight_server.demo.server import Server, running_server

_WARM_SECONDS = 5
_SHORT_RUNS = 3


class WrongResult(Exception):
    """A contender returned other data than was loaded, so its time means nothing."""


@dataclass(frozen=True)
class Contender:
    name: str
    read: Callable[[], pa.Table]
    """From the request to the whole table."""
    pids: Sequence[int] = ()
    """Its servers or workers, whose memory is reported. The node's is not: its heap is fixed."""
    warm_up: Callable[[], object] | None = None
    """By default, whole reads for a few seconds."""
    prepare: Callable[[], object] = lambda: None
    """Runs before each timed read."""
    trim: Callable[[pa.Table], pa.Table] = lambda table: table
    """Takes out, after the time is taken, the rows that were written while the suite ran."""


@dataclass(frozen=True)
class Result:
    name: str
    rows: int
    runs: Sequence[Usage]

    @property
    def median(self) -> Usage:
        return sorted(self.runs, key=lambda run: run.seconds)[(len(self.runs) - 1) // 2]

    @property
    def rows_per_second(self) -> float:
        return self.rows / self.median.seconds


@dataclass
class Bench:
    node: LocalNode
    rows: int
    repeat: int
    stack: ExitStack
    """Closed when the last suite has run."""
    ecs_template: Path | None = None
    targets: list[list[str]] = field(default_factory=list)
    """The rows of the table that ends a run."""

    def note_target(self, work: str, result: str, target: str, met: bool) -> None:
        self.targets.append([work, result, report.verdict(target, met)])

    @cached_property
    def server(self) -> Server:
        return self.stack.enter_context(running_server(default_server(self.node)))

    @cached_property
    def client(self) -> shardflight.Client:
        return self.stack.enter_context(shardflight.connect(self.server.uri))

    def measure(self, contender: Contender, expected: pa.Table, repeat: int | None = None) -> Result:
        return self.measure_in_turn([contender], expected, repeat)[0]

    def measure_in_turn(
        self, contenders: Sequence[Contender], expected: pa.Table, repeat: int | None = None
    ) -> list[Result]:
        """Warm up, then time `repeat` rounds, so that a machine whose speed drifts slows all alike.

        Each run must return the rows of `expected`, in any order.
        """
        are_short = [*map(_warm, contenders)]
        runs: list[list[Usage]] = [[] for _ in contenders]
        for _ in range(self.repeat if repeat is None else repeat):
            for contender, is_short, own in zip(contenders, are_short, runs, strict=True):
                if is_short and len(contenders) > 1:
                    contender.read()  # an idle server has closed its files
                own += [_timed(contender, expected) for _ in range(_SHORT_RUNS if is_short else 1)]
        return [Result(each.name, expected.num_rows, own) for each, own in zip(contenders, runs, strict=True)]


def default_server(node: LocalNode) -> Server:
    """Returns one that warms up, as a user's does."""
    return Server(node.url, beside=node, flags=["--warm-up"])


def _timed(contender: Contender, expected: pa.Table) -> Usage:
    contender.prepare()
    with metered(contender.pids) as usage:
        table = contender.read()
    check_rows(contender.name, contender.trim(table), expected)
    return usage


def _warm(contender: Contender) -> bool:
    """Whether its reads are short. After just one, a JVM would still be compiling during the timed runs."""
    report.progress(contender.name)
    if contender.warm_up is not None:
        contender.warm_up()
        return False
    end, reads = time.monotonic() + _WARM_SECONDS, 0
    while not reads or time.monotonic() < end:
        contender.read()
        reads += 1
    return reads > _WARM_SECONDS


@contextmanager
def open_bench(
    version: str, rows: int, repeat: int, data: Path | None, ecs_template: Path | None
) -> Iterator[Bench]:
    engine = installed(version)
    report.progress(f"starting {engine.product} {version}")
    directory = data / version if data else None
    with running_nodes(engine, directory=directory) as [node], ExitStack() as stack:
        node.call("GET", "/_cluster/health", wait_for_status="yellow", timeout="120s")
        report.paragraph(
            f"{engine.product} {version} with its default JVM flags, Python {platform.python_version()}, "
            f"pyarrow {pa.__version__}; {os.cpu_count()} {platform.machine()} cores and "
            f"{psutil.virtual_memory().total / 2**30:.0f} GiB, shared by the node, the server and the client."
        )
        yield Bench(node, rows, repeat, stack, ecs_template)


def check_rows(name: str, table: pa.Table, expected: pa.Table) -> None:
    """`expected` is in the order of its first column, whose values are unique."""
    if (table.num_rows, sorted(table.column_names)) != (expected.num_rows, sorted(expected.column_names)):
        raise WrongResult(
            f"{name} returned {table.num_rows:,} rows of {table.column_names}, "
            f"not {expected.num_rows:,} of {expected.column_names}."
        )
    key = expected.field(0)
    order = pc.sort_indices(_convert(table[key.name], key.type))
    for each in expected.schema:
        if not _convert(table[each.name], each.type).take(order).equals(expected[each.name]):
            raise WrongResult(f"{name} returned wrong values in {each.name}.")


def _convert(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """Contenders may spell a value differently: a time as text, a point as WKB or as its coordinates."""
    if pa.types.is_struct(kind) and not pa.types.is_struct(column.type):
        points = shapely.from_wkb(column.cast(pa.binary()).to_numpy())
        coordinates = pa.StructArray.from_arrays(
            [shapely.get_y(points), shapely.get_x(points)], ["lat", "lon"]
        )
        column = pa.chunked_array([coordinates])
    if pa.types.is_struct(kind):
        members = [_convert(pc.struct_field(column, each.name), each.type) for each in kind]
        return pa.table(members, schema=pa.schema(kind)).combine_chunks().to_struct_array()
    if pa.types.is_timestamp(kind) and pa.types.is_string(column.type) and column[0].as_py()[-1] != "Z":
        column = column.cast(pa.timestamp(kind.unit))
    return column.cast(kind)
