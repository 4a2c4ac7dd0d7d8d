"""The start of a sandbox: `python -m flight_server.operators.sandbox SOCKET MEMORY_MIB SPILL_FOLDER`."""

import importlib.util
import os
import shutil
import sys
import threading
from contextlib import suppress
from pathlib import Path

_NICENESS = 5


def _end_with_server() -> None:
    """Only the server holds the other end of standard input, which closes however the server ends."""
    os.read(0, 1)
    _end()


def _end() -> None:
    shutil.rmtree(sys.argv[3], ignore_errors=True)
    os._exit(0)


def _main() -> None:
    threading.Thread(target=_end_with_server, daemon=True).start()
    os.nice(_NICENESS)
    with suppress(OSError):  # if the host runs out of memory, this goes before the server or the node
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Only the client's errors are needed. Its __init__, and pandas, would double the start and the memory.
    client = importlib.util.find_spec("shardflight")
    assert client is not None
    sys.modules["shardflight"] = importlib.util.module_from_spec(client)
    from shardflight.no_pandas import NoPandas

    sys.meta_path.insert(0, NoPandas())
    from flight_server.operators.sandbox.child import serve

    serve(int(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
    _end()


if __name__ == "__main__":
    _main()
