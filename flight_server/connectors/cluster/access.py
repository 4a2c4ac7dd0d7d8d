"""What the cluster lets a caller do: asked with their own credentials, and believed for a short while."""

from __future__ import annotations

import hashlib
import threading
import time
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from typing import TypeVar

import pyarrow as pa

from flight_server.connectors.cluster.api.callers import ADMIN_ROLE, Callers, Identity
from flight_server.connectors.cluster.api.connection import Connection, Forbidden, Missing
from flight_server.connectors.cluster.api.rights import searchable, survey
from flight_server.spi.caller import Caller
from flight_server.spi.lease import LeaseInfo
from flight_server.telemetry.logs import audit
from shardflight.errors import PermissionDenied, SnapshotLost

_T = TypeVar("_T")

# A plan must not be made under rights that the servers which redeem it already know to have changed.
_RECENT_SECONDS = 1.0
_MOST_CALLERS = 10_000


@dataclass(eq=False)
class _Answers:
    """What the cluster has said of one set of credentials, each answer with when it was asked for."""

    lock: threading.Lock = field(default_factory=threading.Lock)
    identity: Identity | None = None
    asked: float = float("-inf")
    allowed: dict[str, float] = field(default_factory=dict)


class ClusterAuthenticator:
    """Asks the cluster whose credentials a call has, and remembers its answers for `ttl` seconds."""

    def __init__(self, account: Connection, ttl: float) -> None:
        self.ttl = ttl
        self._transport = account.transport
        self._callers = Callers(account)
        self._lock = threading.Lock()
        self._answers: dict[bytes, _Answers] = {}

    def authenticate(self, authorization: str, *, plans: bool) -> ClusterCaller:
        key = hashlib.sha256(authorization.encode()).digest()
        answers = self._answers.get(key) or _Answers()
        connection = Connection(self._transport, authorization)
        access = ClusterCaller(
            self, answers, connection, min(self.ttl, _RECENT_SECONDS) if plans else self.ttl
        )
        with self._lock:
            if self._answers.setdefault(key, answers) is answers and len(self._answers) > _MOST_CALLERS:
                del self._answers[next(iter(self._answers))]
        return access

    def identify(self, answers: _Answers, connection: Connection, within: float) -> Identity:
        with answers.lock:
            if answers.identity is None or time.monotonic() > answers.asked + within:
                answers.identity, now = None, time.monotonic()
                answers.identity, answers.asked = self._callers.identify(connection), now
                answers.allowed = {name: at for name, at in answers.allowed.items() if at > now - self.ttl}
            return answers.identity


class ClusterCaller(Caller):
    """A caller whom the cluster knows. `connection` speaks to it in their name."""

    def __init__(
        self, authenticator: ClusterAuthenticator, answers: _Answers, connection: Connection, within: float
    ) -> None:
        self.connection = connection
        self.identity = authenticator.identify(answers, connection, within)
        self.name, self.authorization = self.identity.name, connection.authorization or ""
        self.grant, self.restriction = self.identity.grant, self.identity.restriction
        self._authenticator = authenticator
        self._answers = answers
        self._within = within
        self._paths: dict[str, set[str]] = {}
        self._sure_until = answers.asked + authenticator.ttl

    def allowed(self, indexes: Iterable[str]) -> set[str]:
        """Returns the indexes that the caller may search."""
        answers, names = self._answers, set(indexes)
        with answers.lock:
            now = time.monotonic()
            unsure = {name for name in names if answers.allowed.get(name, -1e9) < now - self._within}
            found = searchable(self.connection, unsure)
            answers.allowed |= dict.fromkeys(found, now)
            for name in unsure - found:
                answers.allowed.pop(name, None)
            kept = names - (unsure - found)
            oldest = min((answers.allowed[name] for name in kept), default=now)
            self._sure_until = min(self._sure_until, oldest + self._authenticator.ttl)
        return kept

    def has(self, *roles: str) -> bool:
        return not self.identity.roles.isdisjoint((*roles, ADMIN_ROLE))

    def may_search(self, name: str) -> bool:
        return bool(self.allowed([name]))

    def owns(self, lease: LeaseInfo, *or_roles: str) -> bool:
        return lease.owner == self.name != "" or bool(or_roles and self.has(*or_roles))

    def renew_credentials(self, authorization: str) -> None:
        self.connection.authorization = authorization

    def require_name(self, name: str) -> None:
        # It takes the right to search an index of that name, unrestricted.
        try:
            survey(self.connection, name, documents=False)
        except Missing:
            if self.identity.restriction:
                raise PermissionDenied(f"You may not read {name!r}: {self.identity.restriction}.") from None
            return self._paths.setdefault(name, set()).add("external")
        except Forbidden:
            pass
        raise _refused(name)

    def touch(self, index: str, path: str) -> None:
        """Checks and notes an index before any row of it is read, by the path "local", "rest" or "peer"."""
        if path == "local" and self.identity.restriction:
            raise _changed()
        self._paths.setdefault(index, set()).add(path)
        if not (index and self.allowed([index])):
            raise _refused(index)

    def guarded(self, lease: LeaseInfo, rows: Generator[_T, None, None]) -> Generator[_T, None, None]:
        if lease.grant != self.identity.grant:
            self.identity = self._authenticator.identify(self._answers, self.connection, 0.0)
            if lease.grant != self.identity.grant:
                raise _changed()
        return self._audited(lease, rows)

    def _audited(self, lease: LeaseInfo, rows: Generator[_T, None, None]) -> Generator[_T, None, None]:
        """Lets nothing out on an answer of the cluster's that is too old, and records the read."""
        count, outcome = 0, "failed"
        try:
            with closing(rows):
                for item in rows:
                    if time.monotonic() > self._sure_until:
                        self._confirm()
                    count += len(item) if isinstance(item, pa.RecordBatch) else 0
                    yield item
            outcome = "complete"
        except GeneratorExit:
            outcome = "cancelled"
            raise
        finally:
            paths = {index: sorted(each) for index, each in dict(self._paths).items()}
            audit("Read", user=self.identity.name, lease=lease.id, indexes=paths, rows=count, outcome=outcome)

    def _confirm(self) -> None:
        identity = self._authenticator.identify(self._answers, self.connection, self._authenticator.ttl)
        self._sure_until = self._answers.asked + self._authenticator.ttl
        touched = set(self._paths)
        if refused := touched - self.allowed(touched):
            raise _refused(min(refused))
        if (identity.name, identity.grant) != (self.identity.name, self.identity.grant):
            raise _changed()


def _refused(name: str) -> PermissionDenied:
    return PermissionDenied(f"The cluster does not let you search {name!r}.")


def _changed() -> SnapshotLost:
    return SnapshotLost("Your roles have changed since the read was planned; plan it again.")
