"""What Elasticsearch's own security says of a caller: who they are, and which grants bound their reads."""

from __future__ import annotations

from typing import Any

import msgspec

from flight_server.connectors.cluster.api import replies
from flight_server.connectors.cluster.api.connection import Connection, Refusal, Unidentified

# A role lists one definition of fields and one query, and a user's privileges list those of all its roles.
_Fields = dict[str, Any]


class IndexGrant(msgspec.Struct):
    """One entry of the `indices` of a role, or of a user's privileges."""

    names: list[str] = []
    query: Any = None
    field_security: list[_Fields] | _Fields | None = None

    @property
    def hides_fields(self) -> bool:
        found = self.field_security
        listed = [found] if isinstance(found, dict) else found or []
        return any(each.get("except") or "*" not in each.get("grant", ()) for each in listed)


class _Privileges(msgspec.Struct):
    # It has no default, so that a reply of another shape is not taken for one without restrictions.
    indices: list[IndexGrant]


class _Key(msgspec.Struct):
    id: str
    role_descriptors: dict[str, _Privileges] = {}
    # The roles that its owner had when it was made.
    limited_by: list[dict[str, _Privileges]] = []


class _Keys(msgspec.Struct):
    api_keys: list[_Key]


class User(msgspec.Struct):
    username: str
    authentication_type: str
    roles: list[str] = []
    full_name: str | None = None
    email: str | None = None
    metadata: dict[str, Any] = {}
    api_key: _Key | None = None


def authenticated_user(caller: Connection) -> User | None:
    """Returns the caller, or None if this is not Elasticsearch with its security on."""
    try:
        return replies.decode(caller.send("GET", "/_security/_authenticate"), User)
    except Unidentified:
        raise
    except Refusal as refusal:
        if refusal.status == 429 or refusal.status > 500:
            raise
        return None  # with its security off, version 7 answers 500


def index_grants(account: Connection, caller: Connection, user: User) -> list[IndexGrant] | None:
    """Returns every grant that bears on the caller's searches, or None if the cluster does not tell."""
    try:
        return replies.decode(caller.send("GET", "/_security/user/_privileges"), _Privileges).indices
    except Unidentified:
        raise
    except Refusal:  # as for an API key that has roles of its own
        return None if user.api_key is None else _grants_of_key(account, user.api_key.id)


def _grants_of_key(account: Connection, key_id: str) -> list[IndexGrant] | None:
    try:
        reply = account.send("GET", "/_security/api_key", {"id": key_id, "with_limited_by": "true"})
    except Refusal:  # before version 8.5, or without the privilege read_security
        return None
    for key in replies.decode(reply, _Keys).api_keys:
        if key.id == key_id and key.limited_by:
            layers = (key.role_descriptors, *key.limited_by)
            return [grant for roles in layers for name in sorted(roles) for grant in roles[name].indices]
    return None
