"""The JSON that travels beside the Arrow data, shared by the client and the server."""

from __future__ import annotations

from datetime import datetime
from typing import Any

import msgspec
import pyarrow as pa

# gRPC leaves buffers at any address, and engines warn or fail on those. Only misplaced ones are copied.
ALIGNED_READS = pa.ipc.IpcReadOptions(ensure_alignment=pa.ipc.Alignment.DataTypeSpecific, use_threads=False)
# Sent with DoGet as "<pinned version>:<rows already received>" to go on with a broken stream.
RESUME_HEADER = "shardflight-resume"
# Sent with DoGet, with one of `COMPRESSIONS`, to have the batches compressed.
COMPRESSION_HEADER = "shardflight-compression"
COMPRESSIONS = ("lz4", "zstd")
# Sent with DoExchange to get a FlightInfo, whose endpoints can be read in parallel, in place of the rows.
PLAN_HEADER = "shardflight-plan"
# Sent with GetFlightInfo. The reply may then have no endpoint, and the rows as an IPC stream in its metadata.
ROWS_HEADER = "shardflight-rows"
# The columns that a `live` endpoint may have.
LIVE_TYPES = {"_seq_no": pa.int64(), "_id": pa.string()}


class IndexVersion(msgspec.Struct, frozen=True, kw_only=True):
    """Which index has a name as of a cursor, and how far it has come."""

    history: str  # the same in an index and its snapshots, until it is restored or made anew
    uuid: str  # of a live index, which keeps it when a snapshot is restored over it
    is_snapshot: bool
    documents: int  # whatever the filter
    seq_nos: list[int]  # for each shard, its checkpoint and the highest number that was seen


class ChangeMetadata(msgspec.Struct, kw_only=True, omit_defaults=True):
    """What a read with `since` adds to `FlightInfo.app_metadata`. The lists are of indexes."""

    cursor: str | None = None
    added: list[str] = []
    replaced: list[str] = []
    dropped: list[str] = []
    indexes: dict[str, IndexVersion] = {}


# The kinds in a listing whose rows are no documents, and so have no `_id`.
PLAIN_KINDS = ("materialized_view", "external_collection", "table")


class PlanMetadata(ChangeMetadata):
    """`FlightInfo.app_metadata`."""

    lease: str
    lease_ttl: float


class EndpointMetadata(msgspec.Struct, omit_defaults=True):
    """The content of `FlightEndpoint.app_metadata`. An endpoint that merges shards has no `shard`."""

    index: str
    shard: int | None
    hosts: list[str]
    path: str = ""
    rows: int | None = None
    part: tuple[int, int] | None = None  # this part's number, and how many the shard was split into
    uuid: str = ""  # the index's, where it is known
    files: int | None = None  # of a collection, whole or in part
    bytes: int | None = None  # to be read of those
    appended: bool = False  # with `since`: its shard still has every document that it had
    live: list[str] = []  # with `since`: it gives only these columns, of all of its shard's documents


class SocketOffer(msgspec.Struct):
    """A Unix socket for the rest of one stream, and what its reader must send there first."""

    name: str
    key: str


class BatchMetadata(msgspec.Struct):
    """Each batch's `app_metadata`. `snapshot` names the pinned version, without which nothing can resume."""

    snapshot: str | None = None
    # These two are only for a reader that has sent its locality.
    socket: SocketOffer | msgspec.UnsetType = msgspec.UNSET
    moved: bool | msgspec.UnsetType = msgspec.UNSET  # the rows after this batch are on that socket


class LeaseBody(msgspec.Struct, forbid_unknown_fields=True):
    """The body of `renew_lease` and `release_lease`."""

    lease: str


class LeaseState(msgspec.Struct):
    """The result of `renew_lease`, and one entry of `list_leases`. `expires` is in epoch seconds."""

    lease: str
    nodes: list[str]
    expires: float


class LeaseList(msgspec.Struct):
    leases: list[LeaseState]


class TargetOutlook(msgspec.Struct):
    """The result of `describe_target`. For a missing name, it is what the cluster's templates would give."""

    exists: bool
    data_stream: bool
    members: list[str]
    mappings: dict[str, Any]
    settings: dict[str, str]  # its pipelines, and how it spreads documents over shards


class NodeHealth(msgspec.Struct):
    node: str
    server: str | None
    local: bool
    reason: str = ""
    remedy: str = ""


class Diagnosis(msgspec.Struct):
    """The result of `doctor`."""

    cluster: str
    nodes: list[NodeHealth]
    warnings: list[str] = []
    notes: list[str] = []


class RepositoryBody(msgspec.Struct, forbid_unknown_fields=True):
    """The body of `list_snapshots`. No name means every repository. Sizes take a request for each shard."""

    repository: str = ""
    sizes: bool = True


class SnapshotState(msgspec.Struct):
    """One snapshot. `bytes` counts the files that it shares with others too. A DAMAGED one has no times."""

    repository: str
    name: str
    state: str
    started: datetime | None
    ended: datetime | None
    indexes: list[str]
    bytes: int | None


class SnapshotList(msgspec.Struct):
    snapshots: list[SnapshotState]
