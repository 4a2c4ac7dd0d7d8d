"""Damage to the files of a test's own index."""

from contextlib import contextmanager
from pathlib import Path


def shard_folders(index):
    """For each copy of the index's first shard, by the id of its node, the folder of its files."""
    [stats] = index.call("GET", "/_stats/docs", level="shards")["indices"].values()
    return {
        copy["routing"]["node"]: Path(copy["shard_path"]["data_path"], "indices", stats["uuid"], "0", "index")
        for copy in stats["shards"]["0"]
    }


@contextmanager
def flipped(path, offset, bit=0):
    """One bit is changed in place, so that whoever has mapped the file sees it."""

    def flip():
        with path.open("r+b") as file:
            file.seek(offset)
            byte = file.read(1)[0]
            file.seek(offset)
            file.write(bytes([byte ^ 1 << bit]))

    flip()
    try:
        yield
    finally:
        flip()
