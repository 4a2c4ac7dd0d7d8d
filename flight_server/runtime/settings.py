"""What an operator decides about one server."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flight_server.runtime.tls import Tls


@dataclass(frozen=True)
class Settings:
    listen: str
    advertise: str | None
    state_dir: Path
    secret: Callable[[], Sequence[bytes]] | None = field(repr=False)  # the first key signs
    tls: Tls | None
    auth_ttl: float | None  # None without --auth
    coordinates: bool
    engine_home: Path | None
    java_home: Path | None
    node: str | None
    data_path: Path | None
    peers: Mapping[str, str]
    lease_ttl: float
    lease_max: float
    stall_timeout: float
    drain_leases: bool
    threads: int
    heap_mib: int
    jvm_options: tuple[str, ...]
    sql_memory_mib: int
    join_rows: int
    max_streams: int
    max_pins: int
    max_read_rate: float | None  # bytes a second
    sql_spill_mib: int = 10 << 10
    statement_timeout: float = 0.0  # 0 for none
    owner_only: bool = False  # its Unix socket is all that guards its account
    local_socket: bool = True
    external_roots: tuple[str, ...] = ()
    external_partitions: int | None = None
    repositories: Mapping[str, str] = field(default_factory=dict, repr=False)  # addresses, by name
    repository_engine: Path | None = None  # reads them where there is no `engine_home`
    repository_cache_bytes: int = 10 << 30
    repository_checksums: bool = True
    acceleration_bytes: int = 10 << 30
    upkeep_seconds: float = 10.0
    upkeep_share: float = 0.25  # of one core

    @property
    def security(self) -> str:
        """What guards the server, as `status` shows it."""
        guards = {
            "auth": self.auth_ttl is not None,
            "tls": self.tls is not None,
            "client certificates": self.tls is not None and bool(self.tls.serving().trusted),
            "private socket": self.owner_only,
        }
        return ", ".join(name for name, is_on in guards.items() if is_on) or "none"
