"""Who a caller is to the cluster, and what their roles keep from them."""

from __future__ import annotations

import base64
import hashlib
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from flight_server.connectors.cluster.api import replies
from flight_server.connectors.cluster.api.connection import (
    BadRequest,
    Connection,
    Forbidden,
    Missing,
    Unidentified,
)
from flight_server.connectors.cluster.api.elasticsearch_security import User, authenticated_user, index_grants
from shardflight.errors import Unavailable

_PLUGIN = "/_plugins/_security"
ADMIN_ROLE = "all_access"
_UNTOLD = "the cluster does not tell what restricts the caller"


class Rule(msgspec.Struct, frozen=True):
    """One entry of a role's index_permissions."""

    index_patterns: tuple[str, ...] = ()
    dls: str | None = None
    fls: tuple[str, ...] = ()
    masked_fields: tuple[str, ...] = ()


class _Role(msgspec.Struct):
    index_permissions: list[Rule] = []


class _AuthInfo(msgspec.Struct):
    user_name: str
    roles: list[str] = []
    backend_roles: list[str] = []


@dataclass(frozen=True)
class Identity:
    name: str
    roles: frozenset[str]
    # The rules that restrict documents or fields. None if some cannot be seen.
    rules: tuple[Rule, ...] | None
    # Why nothing may come from disk, if so.
    restriction: str
    # Changes with the roles and their restrictions: a point in time keeps showing what it first did.
    grant: str


class Callers:
    """Asks the cluster's security who a caller is."""

    def __init__(self, account: Connection) -> None:
        self._account = account
        self._lock = threading.Lock()
        self._roles: dict[str, _Role] = {}
        self._roles_seen = float("-inf")

    def identify(self, connection: Connection) -> Identity:
        """Returns the caller whose credentials the connection carries."""
        try:
            known = replies.decode(connection.send("GET", f"{_PLUGIN}/authinfo"), _AuthInfo)
        except (BadRequest, Missing, Forbidden):
            user = authenticated_user(connection)
            return self._of_elasticsearch(connection, user) if user else self._behind_proxy(connection)
        roles, names = self._current_roles(), sorted(known.roles)
        rules = tuple(
            rule
            for name in names
            for rule in roles.get(name, _Role()).index_permissions
            if rule.dls or rule.fls or rule.masked_fields
        )
        unseen = [name for name in names if name not in roles]
        grant = hashlib.sha256(
            msgspec.json.encode([names, sorted(known.backend_roles), rules, unseen])
        ).hexdigest()
        restriction = "the caller is under document or field security, or masking" if rules else ""
        if unseen:
            restriction = f"the server cannot see whether the caller's role {unseen[0]!r} restricts them"
        return Identity(known.user_name, frozenset(names), None if unseen else rules, restriction, grant[:16])

    def _current_roles(self) -> dict[str, _Role]:
        """Returns the roles as they are defined now. Concurrent callers share one request."""
        wanted = time.monotonic()
        with self._lock:
            if self._roles_seen < wanted:
                now = time.monotonic()
                try:
                    reply = self._account.send("GET", f"{_PLUGIN}/api/roles")
                except (BadRequest, Missing, Forbidden):
                    reply = b"{}"
                except Unidentified:
                    raise Unavailable(
                        "The cluster refused the server's own credentials; mend them."
                    ) from None
                self._roles, self._roles_seen = replies.decode(reply, dict[str, _Role]), now
            return self._roles

    def _of_elasticsearch(self, connection: Connection, user: User) -> Identity:
        # A key may do less than its owner, and so must not pass for them.
        is_key = user.authentication_type == "api_key" or user.api_key is not None  # or a token made from one
        name = _name_in(connection.authorization or "") if is_key else user.username
        roles = frozenset(ADMIN_ROLE if it == "superuser" else it for it in user.roles if it != ADMIN_ROLE)
        if (grants := index_grants(self._account, connection, user)) is None:
            return Identity(name, roles, None, _UNTOLD, "")
        limits = [grant for grant in grants if grant.query or grant.hides_fields]
        # A query may be a template, which takes values from the user's details.
        details = [user.full_name, user.email, user.metadata]
        facts = [*sorted(map(msgspec.json.encode, limits)), sorted(roles), limits and details]
        grant = hashlib.sha256(msgspec.json.encode(facts, order="sorted")).hexdigest()
        rules = None if any(each.hides_fields for each in limits) else ()
        restriction = "the caller is under document or field security" if limits else ""
        return Identity(name, roles, rules, restriction, grant[:16])

    def _behind_proxy(self, connection: Connection) -> Identity:
        """Identifies a caller to a proxy, which only tells that credentials are right."""
        if not _is_authenticated(connection):
            raise Unidentified("The cluster refused the credentials; check them.", 401, "")
        if _is_authenticated(Connection(connection.transport, "")):
            raise Unavailable(
                "The server has --auth, but the cluster answers anyone, so it cannot tell who calls; "
                "turn its security on."
            )
        return Identity(_name_in(connection.authorization or ""), frozenset(), None, _UNTOLD, "")


def hides_roles(account: Connection) -> bool:
    """Returns whether the cluster has a security plugin that does not show the account its roles."""
    try:
        account.send("GET", f"{_PLUGIN}/api/roles")
    except (BadRequest, Missing, Forbidden) as refusal:
        return isinstance(refusal, Forbidden)
    return False


def _is_authenticated(connection: Connection) -> bool:
    try:
        with suppress(Forbidden, BadRequest):
            connection.send("GET", "/")
    except Unidentified:
        return False
    return True


def _name_in(authorization: str) -> str:
    scheme, _, value = authorization.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            user, found, _ = base64.b64decode(value, validate=True).decode().partition(":")
            if found:
                return user
    return f"token:{hashlib.sha256(value.encode()).hexdigest()[:32]}"
