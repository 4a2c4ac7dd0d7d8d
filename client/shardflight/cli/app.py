"""The command's entry point, and the exit code of each kind of failure.

Nothing that imports pyarrow may be imported at the top of this module, or `--help` would wait for it.
"""

import os
import re
import signal
import sys
from typing import Annotated

import typer

from shardflight.cli.commands import COMMANDS, LazyCommands

app = typer.Typer(
    cls=LazyCommands,
    help="Read and write OpenSearch indexes as Arrow.",
    no_args_is_help=True,
    rich_markup_mode=None,  # importing Rich would double the time of --help
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        from shardflight.protocol.operations import installed_version

        print(f"shardflight {installed_version()}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    # Unwinding removes partial files and releases leases.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    if _names_cluster(sys.argv[1:]):
        from shardflight.server_process import start_early

        start_early()
    try:
        app(prog_name="shardflight")
    except Exception as error:
        from shardflight.cli.terminal import tell

        if (code := _exit_code(error)) is None:
            raise
        tell(f"error: {error}")
        sys.exit(code)


def _names_cluster(arguments: list[str]) -> bool:
    """Guesses, before they are parsed, whether the command will need a private server."""
    if not arguments or arguments[0] not in COMMANDS or {"-h", "--help"}.intersection(arguments):
        return False
    given = re.search(r" --uri[ =](\S+)", " ".join(arguments))
    return (given[1] if given else os.environ.get("SHARDFLIGHT_URI", "")).startswith(("http://", "https://"))


def _exit_code(error: Exception) -> int | None:
    """Returns None for an error that is a fault of the program, and deserves its traceback."""
    from shardflight import errors

    codes: tuple[tuple[type[Exception], int], ...] = (
        (errors.InvalidRequest, 2),
        (errors.NotFound, 3),
        (errors.Unauthenticated, 4),
        (errors.PermissionDenied, 4),
        (errors.Unavailable, 5),
        (errors.Cancelled, 5),
        (errors.DataError, 6),
        (OSError, 7),
        (errors.ShardflightError, 1),
    )
    return next((code for kind, code in codes if isinstance(error, kind)), None)
