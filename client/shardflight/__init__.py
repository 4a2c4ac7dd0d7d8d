"""Read OpenSearch indexes as Arrow: `shardflight.connect(uri).scan("logs").to_table()`."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from shardflight.client import Client, IndexInfo, connect
    from shardflight.errors import (
        Cancelled,
        DataError,
        HistoryLost,
        InvalidRequest,
        NotFound,
        PermissionDenied,
        ShardflightError,
        SnapshotLost,
        TimedOut,
        Unauthenticated,
        Unavailable,
        UnforeseenField,
        UnforeseenList,
    )
    from shardflight.extras import MissingExtra
    from shardflight.mirror.results import Comparison, MirrorRound
    from shardflight.partition import Partition
    from shardflight.plan import Plan
    from shardflight.protocol.definitions import DefinitionState
    from shardflight.protocol.writes import RowError
    from shardflight.scan import Scan
    from shardflight.shuffle import Shuffle
    from shardflight.writing.results import WriteError, WriteResult

__all__ = [
    "Cancelled",
    "Client",
    "Comparison",
    "DataError",
    "DefinitionState",
    "HistoryLost",
    "IndexInfo",
    "InvalidRequest",
    "MirrorRound",
    "MissingExtra",
    "NotFound",
    "Partition",
    "PermissionDenied",
    "Plan",
    "RowError",
    "Scan",
    "ShardflightError",
    "Shuffle",
    "SnapshotLost",
    "TimedOut",
    "Unauthenticated",
    "Unavailable",
    "UnforeseenField",
    "UnforeseenList",
    "WriteError",
    "WriteResult",
    "connect",
]

# Each name is imported at its first use, so that `--help` and the server do not load the whole client.
# Those that are not listed here are in `errors`.
_MODULES = {
    "Client": "client",
    "Comparison": "mirror.results",
    "DefinitionState": "protocol.definitions",
    "IndexInfo": "client",
    "MirrorRound": "mirror.results",
    "MissingExtra": "extras",
    "Partition": "partition",
    "Plan": "plan",
    "RowError": "protocol.writes",
    "Scan": "scan",
    "Shuffle": "shuffle",
    "WriteError": "writing.results",
    "WriteResult": "writing.results",
    "connect": "client",
}

if not TYPE_CHECKING:  # a type checker would take any misspelt name for one of these

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(import_module(f"{__name__}.{_MODULES.get(name, 'errors')}"), name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
