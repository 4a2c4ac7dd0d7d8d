"""The commands `mirror` and `verify`."""

import dataclasses
import re
import signal
import sys
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Annotated, Any, Literal

import msgspec
from typer import Argument, Option

from shardflight.cli.arguments import AsJson, ServerFlags, _load_query, _typed_path, split_names
from shardflight.cli.copy import DestinationFlags, _definition
from shardflight.cli.terminal import print_json, print_table, tell
from shardflight.cli.write_options import warn
from shardflight.errors import DataError, InvalidRequest
from shardflight.mirror.options import MirrorOptions, RowOptions
from shardflight.mirror.results import MirrorRound
from shardflight.protocol.request import ReadPath

_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400}

Source = Annotated[str, Argument(metavar="SOURCE", help="An index, alias, data stream or pattern.")]


def _option(panel: str, text: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=text, rich_help_panel=panel, **settings)


_rows = partial(_option, "What to read")
_lake = partial(_option, "A lake table")
_index = partial(_option, "Another cluster")
_repeating = partial(_option, "Repeating")


@dataclass
class RowFlags:
    columns: Annotated[list[str] | None, _rows("Field paths, with commas between.", "--columns", "-c")] = None
    where: Annotated[str | None, _rows("A SQL condition.", "--where", "-w")] = None
    query: Annotated[str | None, _rows("Query DSL as JSON, or @FILE.", "--query", "-q")] = None
    types: Annotated[list[str] | None, _rows("PATH:TYPE, with a SQL type. Repeat it for more.")] = None
    read: Annotated[ReadPath, _rows("`local` fails rather than fall back to REST.")] = "auto"

    def options(self) -> RowOptions:
        return {
            "columns": split_names(self.columns),
            "where": self.where,
            "query": None if self.query is None else _load_query(self.query),
            "types": dict(map(_typed_path, self.types or ())),
            "read": self.read,
        }


def mirror(
    index: Source,
    target: Annotated[
        str,
        Argument(
            help="A Delta table's folder or URI, iceberg://CATALOG/NAMESPACE.TABLE, or with --to an index."
        ),
    ],
    rows: RowFlags,
    destination: DestinationFlags,
    server: ServerFlags,
    partition_by: Annotated[list[str] | None, _lake("COLUMN or day(COLUMN), with commas between.")] = None,
    drop_deleted_indexes: Annotated[
        bool, _lake("Remove the rows of indexes that are gone.", "--drop-deleted-indexes")
    ] = False,
    old_rows: Annotated[
        Literal["keep", "drop"] | None, _lake("For the rows of an index that another may have replaced.")
    ] = None,
    resync: Annotated[
        bool, Option("--resync", help="Read everything again, and make the target equal whatever it holds.")
    ] = False,
    create: Annotated[
        str | None, _index("`mappings` and `settings` for a missing target.", metavar="JSON|@FILE")
    ] = None,
    drop_excluded: Annotated[
        bool, _index("Do without the fields that a mapping leaves out of _source.", "--drop-excluded")
    ] = False,
    ignore_conflicts: Annotated[
        bool, _index("Write although the mappings differ.", "--ignore-conflicts")
    ] = False,
    every: Annotated[
        str | None, _repeating("Go on, with a round at this interval, such as 60s or 1h.")
    ] = None,
    metrics: Annotated[str | None, _repeating("Serve Prometheus metrics here.", metavar="HOST:PORT")] = None,
    as_json: AsJson = False,
) -> None:
    from shardflight.mirror.job import MirrorJob

    seconds = None if every is None else _seconds(every)
    if metrics is not None and every is None:
        raise InvalidRequest("--metrics needs --every, since a single round ends before anyone can ask.")
    if resync and every is not None:
        raise InvalidRequest("--resync is for a single round; run it once without --every.")
    options = MirrorOptions(
        **rows.options(),
        partition_by=split_names(partition_by),
        drop_deleted_indexes=drop_deleted_indexes,
        old_rows=old_rows,
        resync=resync,
        create=None if create is None else msgspec.to_builtins(_definition(create)),
        drop_excluded=drop_excluded,
        ignore_conflicts=ignore_conflicts,
    )

    def report(result: MirrorRound) -> None:
        if as_json:
            print_json({"time": _now(), **dataclasses.asdict(result)})
        else:
            tell(f"{_now()} {result.describe()}" if every else result.describe())

    with server.connect() as source, destination.connect(source, server.timeout) as client:
        to = None if destination.to is None else client._connection
        job = MirrorJob(source._connection, index, to, target, options, warn)
        if seconds is None:
            return report(job.run_round())
        _repeat(job.run_round, report, seconds, metrics)


def _repeat(
    run_round: Callable[[], MirrorRound],
    report: Callable[[MirrorRound], None],
    seconds: float,
    metrics: str | None,
) -> None:
    from prometheus_client import start_http_server

    from shardflight.mirror.schedule import Schedule

    def on_failure(error: Exception, pause: float) -> None:
        tell(f"{_now()} warning: {error} The lag is {schedule.lag:,.0f} s; trying again in {pause:g} s.")

    schedule = Schedule(seconds)
    if metrics is not None:
        if not (address := re.fullmatch(r"\[?(.+?)\]?:([0-9]{1,5})", metrics)) or int(address[2]) > 65_535:
            raise InvalidRequest("--metrics takes HOST:PORT, such as 127.0.0.1:9816.")
        start_http_server(int(address[2]), address[1], schedule.registry)
    # This is how such a mirror is meant to end. A round under way unwinds, and commits all or nothing.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    schedule.run(run_round, report, on_failure)


def verify(
    index: Source,
    target: Annotated[str, Argument(help="A mirror's table, or an index.")],
    rows: RowFlags,
    destination: DestinationFlags,
    server: ServerFlags,
    as_json: AsJson = False,
) -> None:
    with server.connect() as source, destination.connect(source, server.timeout) as client:
        to = None if destination.to is None else client
        found = source.verify(index, target, to=to, **rows.options())
    if as_json:
        print_json({"equal": found.equal, **dataclasses.asdict(found)})
    elif found.examples:
        listed = [(each.kind, each.index, each.id, each.routing) for each in found.examples]
        print_table(["difference", "index", "id", "routing"], listed)
    if not found.equal:
        raise DataError(found.describe())
    if not as_json:
        tell(found.describe())


def _seconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]{1,6}(?:\.[0-9]+)?) ?(ms|s|m|h|d)?", text.strip())
    if match is None or not float(match[1]):
        raise InvalidRequest(f"--every takes a time such as 60s, 15m or 1h, not {text[:200]!r}.")
    return float(match[1]) * _UNITS[match[2] or "s"]


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
