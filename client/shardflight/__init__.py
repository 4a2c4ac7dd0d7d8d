"""Read OpenSearch indexes as Arrow: `shardflight.connect(uri).scan("logs").to_table()`."""

from shardflight.client import Client, IndexInfo, connect
from shardflight.errors import (
    Cancelled,
    DataError,
    InvalidRequest,
    NotFound,
    PermissionDenied,
    ShardflightError,
    SnapshotLost,
    TimedOut,
    Unauthenticated,
    Unavailable,
    UnforeseenList,
)
from shardflight.extras import MissingExtra
from shardflight.partition import Partition
from shardflight.plan import Plan
from shardflight.scan import Scan

__all__ = [
    "Cancelled",
    "Client",
    "DataError",
    "IndexInfo",
    "InvalidRequest",
    "MissingExtra",
    "NotFound",
    "Partition",
    "PermissionDenied",
    "Plan",
    "Scan",
    "ShardflightError",
    "SnapshotLost",
    "TimedOut",
    "Unauthenticated",
    "Unavailable",
    "UnforeseenList",
    "connect",
]
