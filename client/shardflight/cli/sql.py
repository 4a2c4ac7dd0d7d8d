"""The command `sql`."""

import sys
from dataclasses import replace
from typing import Annotated

from typer import Argument, Option

from shardflight.cli.arguments import ReadFlags, ServerFlags
from shardflight.cli.export import DESTINATION, OutputFlags
from shardflight.cli.rows import SHOWN_ROWS, first_rows, show
from shardflight.cli.terminal import tell
from shardflight.errors import InvalidRequest
from shardflight.export.run import STANDARD_OUTPUT


def sql(
    output: OutputFlags,
    reading: ReadFlags,
    server: ServerFlags,
    text: Annotated[
        str | None, Argument(help="One statement. By default standard input, or at a terminal a shell.")
    ] = None,
    destination: Annotated[str | None, Option("--output", "-o", help=DESTINATION)] = None,
    history: Annotated[bool, Option(help="Whether the shell keeps its statements for next time.")] = True,
) -> None:
    if text is None and sys.stdin.isatty():
        if destination is not None or output != OutputFlags():
            raise InvalidRequest("The shell only shows rows; to export them, give the statement too.")
        from shardflight.cli.shell.prompt import Shell

        with server.connect() as client:
            return Shell(client, reading.options(), keeps_history=history).run()
    text = _piped() if text is None else text
    with server.connect() as client:
        scan = client.sql(text, **reading.options())
        if destination is not None:
            return output.write(scan, destination)
        if output.as_json or output.format_name:
            return replace(output, as_json=False).write(scan, STANDARD_OUTPUT)
        table, has_more = first_rows(scan)
    show(table)
    if has_more:
        tell(f"warning: Only the first {SHOWN_ROWS:,} rows are shown; --output or --format gives all.")


def _piped() -> str:
    try:
        text = sys.stdin.buffer.read().decode("utf-8-sig")
    except UnicodeError as error:
        raise InvalidRequest(f"The statement on standard input is not UTF-8 text: {error}.") from None
    if not text.strip():
        raise InvalidRequest(
            "Give a statement, as an argument or on standard input. A shell needs a terminal."
        )
    return text
