"""A client's private server: its argument is where to listen, and its variables are on standard input."""

import gc
import json
import os
import sys
from importlib import import_module
from pathlib import Path

from shardflight.no_pandas import load_pyarrow_alone


def _main(listen: str) -> None:
    gc.disable()  # until it serves
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # more would spin while numpy is imported
    load_pyarrow_alone()
    import_module("flight_server.lifecycle")  # while the client is still loading its own modules
    from flight_server import cli

    if not (line := sys.stdin.buffer.readline()):
        return
    os.environ.update(variables := json.loads(line))

    def path(name: str) -> Path | None:
        return Path(text) if (text := variables.get(f"SHARDFLIGHT_CLUSTER_{name}")) else None

    with cli.exiting_at_errors():
        if (cluster := variables.get("SHARDFLIGHT_CLUSTER")) is None:
            cli.app(["serve", "--listen", listen, "--admin", "off", "--exit-with-stdin", "--no-warm-up"])
        else:
            # Past Typer, which takes a fifth of a second to set up the command's flags.
            cli.serve(
                cluster=[cluster],
                cluster_user=variables.get("SHARDFLIGHT_CLUSTER_USER") or None,
                cluster_ca=path("CA"),
                cluster_cert=path("CERT"),
                cluster_key=path("KEY"),
                listen=listen,
                admin="off",
                exit_with_stdin=True,
                warm_up=False,
            )


if __name__ == "__main__":
    _main(sys.argv[1])
