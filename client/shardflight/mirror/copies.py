"""Tells a reindexed index from one that expired: its documents live on in the source under their ids."""

from __future__ import annotations

from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from shardflight.connection import Connection
from shardflight.mirror.files import read_file
from shardflight.mirror.lake import DataFile, LakeTable
from shardflight.mirror.state import LakeState
from shardflight.plan import open_plan, read_table, with_replanning
from shardflight.protocol.request import Request

_SAMPLED_FILES = 8
_IDS_OF_A_FILE = 64
# A few ids recur where a writer retried across a rollover.
_LEAST_SHARE = 0.1


def sampled_ids(table: LakeTable, state: LakeState, files: Sequence[DataFile], index: str) -> set[str]:
    """Returns some ids of the table's rows from an index."""
    holders = [file for file in files if file.may_hold("_index", index)]
    ids: set[str] = set()
    for file in sorted(holders, key=lambda it: (it.bounds.get("_index") != (index, index), -it.rows)):
        own = pa.chunked_array(
            [
                batch["_id"].filter(pc.equal(batch["_index"], index)).cast(pa.string())
                for batch in read_file(table, state, file, ["_index", "_id"])
            ],
            pa.string(),
        )
        ids.update(own[:: len(own) // _IDS_OF_A_FILE + 1].to_pylist())
        if len(ids) >= _SAMPLED_FILES * _IDS_OF_A_FILE:
            break
    return ids


def copy_in(connection: Connection, source: str, ids: set[str]) -> str | None:
    """Returns the index of the source that has the most of these ids, if it has a fair share of them."""
    if not ids:
        return None
    request = Request(index=source, columns=["_index", "_id"], query={"ids": {"values": sorted(ids)}})
    found = with_replanning(request, lambda it: read_table(open_plan(connection, it)))
    if len(found["_id"].unique()) < _LEAST_SHARE * len(ids):
        return None
    return str(max(found["_index"].value_counts().to_pylist(), key=lambda it: it["counts"])["values"])
