"""`python -m flight_server.demo.fetch PREFIX SPEC...` installs conda-forge packages into PREFIX."""

import asyncio
import os
import shutil
import sys
from pathlib import Path

import rattler


async def fetch(prefix: Path, specs: list[str]) -> None:
    downloads = prefix / ".downloads"
    downloads.mkdir(parents=True)
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
    shutil.rmtree(downloads)


if __name__ == "__main__":
    try:
        asyncio.run(fetch(Path(sys.argv[1]), sys.argv[2:]))
    except Exception as error:
        sys.exit(f"{type(error).__name__}: {error}")
    # The installer's native threads are still alive, and must not meet an interpreter that is shutting down.
    os._exit(0)
