"""A result's rows as a table for people."""

import shutil
import sys

import pyarrow as pa

from shardflight.cli.terminal import print_table
from shardflight.formats.csv_writer import cell_text
from shardflight.plan import open_plan, read_batches, with_replanning
from shardflight.protocol.request import Request
from shardflight.scan import Scan

SHOWN_ROWS = 1000
_WIDEST_CELL = 60
# A row of one or two columns, such as a step of a plan, can still be read where it wraps.
_WIDEST_OF_FEW = 500


def first_rows(scan: Scan) -> tuple[pa.Table, bool]:
    """Returns up to `SHOWN_ROWS` rows, and whether there are more. The read ends there."""

    def attempt(request: Request) -> pa.Table:
        plan = open_plan(scan._connection, request)
        batches, rows = [], 0
        for batch in read_batches(plan):
            batches.append(batch)
            if (rows := rows + batch.num_rows) > SHOWN_ROWS:
                break
        return pa.Table.from_batches(batches, plan.schema)

    table = with_replanning(scan._request, attempt)
    return table.slice(0, SHOWN_ROWS), table.num_rows > SHOWN_ROWS


def show(table: pa.Table) -> None:
    columns = [
        cell_text(field, values.combine_chunks()).fill_null("null").to_pylist()
        for field, values in zip(table.schema, table.columns, strict=True)
    ]
    least = _WIDEST_OF_FEW if len(columns) <= 2 else _WIDEST_CELL
    widest = max(least, shutil.get_terminal_size().columns // max(1, len(columns)))
    print_table(
        table.column_names, zip(*columns, strict=True), widest=widest if sys.stdout.isatty() else None
    )
