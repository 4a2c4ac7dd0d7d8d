"""A server whose tables are the Parquet files of a folder, as they are at each request.

Looking up the table `held` lasts until the request is cancelled.
"""

import sys
from collections.abc import Mapping
from pathlib import Path

import pyarrow.parquet as pq

from flight_server import assembly, cli
from flight_server.core.cancellation import current_cancellation
from flight_server.spi.connector import Connector

sys.path.append(str(Path(__file__).parents[2] / "examples"))
from memory_connector import MemoryCatalog, MemoryReader


class Folder(Mapping):
    def __init__(self, path):
        self._path = path

    def __iter__(self):
        return (each.stem for each in self._path.glob("*.parquet"))

    def __len__(self):
        return len([*iter(self)])

    def __getitem__(self, name):
        if name == "held":
            current_cancellation().sleep(100)
        if name not in iter(self):
            raise KeyError(name)
        return pq.ParquetFile(self._path / f"{name}.parquet").read()


if __name__ == "__main__":
    tables = Folder(Path(sys.argv.pop(1)))
    assembly.PLUGINS.append(
        lambda server: Connector(MemoryCatalog(tables, server.peers), MemoryReader(tables))
    )
    cli.main()
