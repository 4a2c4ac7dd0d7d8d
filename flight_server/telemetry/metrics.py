"""The read side's metrics. Every label takes one of a few fixed values."""

from __future__ import annotations

from enum import StrEnum

from prometheus_client import Counter, Gauge, Histogram


class Fallback(StrEnum):
    """Why a shard is read over REST."""

    ASKED = "asked"
    NO_DISCOVERY = "no_discovery"
    NO_SERVER = "no_server"
    SERVER_DOWN = "server_down"
    DRAINING = "draining"
    DISK_FULL = "disk_watermark"
    TOO_MANY_PINS = "too_many_pins"
    NOT_FRESH = "not_fresh"
    UNREADABLE = "unreadable"
    DAMAGED = "damaged"
    QUERY = "query"
    SECURITY = "security"


ROWS = Counter("shardflight_rows", "Rows that left a partition, by how it was read", ["path"])
BYTES = Counter("shardflight_bytes", "Arrow bytes that left a partition, by how it was read", ["path"])
FORWARDED_ROWS = Counter("shardflight_forwarded_rows", "Rows passed on from the server that holds their pin")
SOCKET_ROWS = Counter("shardflight_socket_rows", "Rows sent through a Unix socket to readers on this host")
FETCHED_BYTES = Counter(
    "shardflight_repository_fetched_bytes", "Bytes fetched from repositories in object stores"
)
FALLBACKS = Counter("shardflight_fallbacks", "Shards planned over REST", ["reason"])
ERRORS = Counter("shardflight_errors", "Calls that failed", ["error"])
PLANNING = Histogram("shardflight_planning_seconds", "Time to plan a read")
FLUSHES = Counter("shardflight_flushes", "Index flushes caused by fresh reads")
REFRESHES = Counter("shardflight_refreshes", "Index refreshes caused by fresh reads")
SPATIAL_CANDIDATES = Counter("shardflight_spatial_candidates", "Rows whose geometry was looked at")
SPATIAL_FETCHES = Counter("shardflight_spatial_fetches", "Points so near an edge that _source had to decide")
JOINS = Counter("shardflight_joins", "Partitions joined, by how", ["method"])
REUSED_PLANS = Counter("shardflight_reused_plans", "Statements whose earlier plan was used again")
GROUPED_ROWS = Counter("shardflight_grouped_rows", "Rows that the kernel has aggregated from doc values")
ACCELERATED_ROWS = Counter("shardflight_accelerated_rows", "Rows served or spared by a structure", ["kind"])
ACCELERATION_BYTES = Gauge("shardflight_acceleration_bytes", "The size of the acceleration files")
BUILT_ROWS = Counter("shardflight_built_rows", "Rows read to build structures")
UNPROFILED_SHARDS = Gauge("shardflight_unprofiled_shards", "Shard copies that wait for a profile, or get one")
UPKEEP_SECONDS = Counter("shardflight_upkeep_seconds", "Time spent keeping structures up, without its pauses")
DAMAGED_FILES = Counter("shardflight_damaged_files", "Acceleration files that were removed as unusable")
RUNNING_READS = Gauge("shardflight_running_reads", "Reads that this server is planning or streaming")
KILLED_READS = Counter("shardflight_killed_reads", "Reads that were killed through this server")
TIMED_OUT_READS = Counter("shardflight_timed_out_reads", "Reads that timed out on this server", ["limit"])
PROBLEMS = Gauge("shardflight_problems", "Faults of this server that `status` names")
STREAMS = Gauge("shardflight_streams", "Streams in progress")
GATHER_THREADS = Gauge("shardflight_gather_threads", "Threads that bring partitions together for streams")
LEASES = Gauge("shardflight_leases", "Leases alive on this server")
OPEN_READERS = Gauge("shardflight_open_readers", "Lucene commits that are in use")
SEARCH_CONTEXTS = Gauge("shardflight_search_contexts", "Points in time and scrolls held open")
PINNED_BYTES = Gauge("shardflight_pinned_deleted_bytes", "Disk space that only this server's pins still hold")
JVM_HEAP = Gauge("shardflight_jvm_heap_bytes", "The kernel's heap", ["state"])

for _path in ("local", "rest"):
    ROWS.labels(_path)
    BYTES.labels(_path)
for _limit in ("timeout", "statement_timeout"):
    TIMED_OUT_READS.labels(_limit)
