"""The commands `export` and `head`."""

import re
import shlex
import sys
import time
from dataclasses import dataclass, replace
from typing import Annotated

import msgspec
from typer import Argument, Option

from shardflight.cli.arguments import AsJson, ReadFlags, SelectionFlags, ServerFlags, split_names
from shardflight.cli.inspect import Index
from shardflight.cli.progress import showing_progress
from shardflight.cli.rows import show
from shardflight.cli.terminal import print_json, tell
from shardflight.errors import DataError, InvalidRequest, UnforeseenField
from shardflight.export.columns import UNSAVED_REMEDY
from shardflight.export.job import ExportCounts, ExportOptions, TimeUnit
from shardflight.export.run import STANDARD_OUTPUT, run_export
from shardflight.formats.writers import FormatName
from shardflight.scan import Scan

DESTINATION = "A file, a folder ending in /, s3://BUCKET/KEY, or - for standard output."
# The refusals that only values="source" causes.
_NEEDS_SOURCE = re.compile(r"'values' is 'source'|does not fit float;")
_HEAD_ROWS = 10


@dataclass
class OutputFlags:
    format_name: Annotated[
        FormatName | None,
        Option(
            "--format",
            "-f",
            case_sensitive=False,
            help="By default from the suffix; parquet for a folder, ndjson for -.",
        ),
    ] = None
    overwrite: Annotated[bool, Option("--overwrite", help="Replace the export that a folder holds.")] = False
    keep_finished: Annotated[
        bool,
        Option("--keep-finished", help="In resuming a folder, keep finished shards even if they changed."),
    ] = False
    partition_by: Annotated[
        list[str] | None,
        Option(metavar="COLUMNS", help="Columns or day(COLUMN), with commas between, for key=value folders."),
    ] = None
    timestamps: Annotated[TimeUnit | None, Option(help="`us` cuts nanoseconds off, as Spark needs.")] = None
    raw_csv: Annotated[
        bool, Option("--raw-csv", help="Leave text that a spreadsheet would run as it is.")
    ] = False
    as_json: AsJson = False

    def write(
        self,
        scan: Scan,
        destination: str,
        *,
        documents: bool = False,
        describe: bool | None = None,
        check_schema: bool = False,
    ) -> None:
        warnings: list[str] = []

        def warn(message: str) -> None:
            if message not in warnings:
                warnings.append(message)
                tell(f"warning: {message}")

        tally, start = ExportCounts(), time.monotonic()
        to_terminal = destination == STANDARD_OUTPUT and sys.stdout.isatty()
        with showing_progress(tally, enabled=sys.stderr.isatty() and not to_terminal):
            options = ExportOptions(
                format_name=self.format_name,
                overwrite=self.overwrite,
                keep_finished=self.keep_finished,
                guard_formulas=not self.raw_csv,
                documents=documents,
                check_schema=check_schema,
                describe=describe,
                timestamps=self.timestamps,
                partition_by=split_names(self.partition_by) or (),
                warn=warn,
                tally=tally,
            )
            run_export(scan, destination, options)
        seconds = time.monotonic() - start
        shown = re.sub(r"(?<=://)[^@]*@(?=.)|\?.*", "", destination) if "://" in destination else destination
        if self.as_json:
            counts = {key: getattr(tally, key) for key in ("rows", "bytes", "files", "files_kept")}
            summary = {"destination": shown, **counts, "seconds": round(seconds, 3), "warnings": warnings}
            if destination == STANDARD_OUTPUT:
                tell(msgspec.json.encode(summary).decode())
            else:
                print_json(summary)
        elif destination != STANDARD_OUTPUT:
            rate = f"{tally.rows / seconds:,.0f} rows/s"
            kept = f", beside {tally.files_kept:,} finished files" if tally.files_kept else ""
            tell(f"Wrote {tally.rows:,} rows to {shown} in {seconds:.1f} s ({rate}){kept}.")


def export(
    index: Index,
    destination: Annotated[str, Argument(help=DESTINATION)],
    output: OutputFlags,
    selection: SelectionFlags,
    reading: ReadFlags,
    server: ServerFlags,
    describe: Annotated[
        bool | None,
        Option(
            help="Add the types and the mapping, for `load`: to NDJSON and CSV as a column _export.",
            show_default="where they are needed",
        ),
    ] = None,
    drop_unsaved: Annotated[
        bool, Option("--drop-unsaved", help="Leave out the values that --schema has no column for.")
    ] = False,
) -> None:
    with server.connect() as client:
        scan = selection.scan(client, index, reading.for_transfer())
        documents = selection.reads_documents(client, index)
        checks = bool(reading.schema and scan._request.values == "source") and not (
            selection.columns or drop_unsaved
        )
        try:
            output.write(scan, destination, documents=documents, describe=describe, check_schema=checks)
        except UnforeseenField as error:
            raise DataError(f"{str(error).rpartition(';')[0]}; {_remedy(error, reading)}.") from None
        except (InvalidRequest, DataError) as error:
            if reading.values is None and _NEEDS_SOURCE.search(str(error)):
                raise type(error)(f"{error} Or give --values exact, to export what a query gives.") from None
            raise


def _remedy(error: UnforeseenField, reading: ReadFlags) -> str:
    """Returns the error's remedy in flags, where the server names the keys of a request."""
    if reading.schema:
        return "save the schema anew" if error.fractions else UNSAVED_REMEDY
    flags = [f"--types={path}:DOUBLE" for path in error.fractions]
    flags += [f"--keep-fields={path}" for path in error.keep_fields]
    return f"give {shlex.join(flags)}, or export to a file, which plans again by itself"


def head(
    index: Index, selection: SelectionFlags, reading: ReadFlags, server: ServerFlags, as_json: AsJson = False
) -> None:
    if selection.limit is None:
        selection = replace(selection, limit=_HEAD_ROWS)
    with server.connect() as client:
        scan = selection.scan(client, index, reading)
        if as_json:
            OutputFlags().write(scan, STANDARD_OUTPUT)
        else:
            show(scan.to_table())
