"""What a caller may define, and learn of what has been built. The counts and problems come from disk."""

from __future__ import annotations

import msgspec

from flight_server.cluster.sight import Sight
from flight_server.execution.runtime import Runtime
from flight_server.execution.upkeep.recipes import expression_of
from flight_server.service import definitions
from shardflight.collection import ExternalCollection
from shardflight.definitions import DefinitionList, DefinitionState, DropBody, definition_from
from shardflight.errors import PermissionDenied
from shardflight.named import is_name
from shardflight.request import decode_body, decode_json

_UNTOLD = "Its counts are told only to a caller who may read all of its indexes from disk."


def define(runtime: Runtime, body: bytes) -> bytes:
    if runtime.access is not None and (restriction := runtime.access.caller.restriction):
        raise PermissionDenied(f"You may not define anything: {restriction}.")
    keys = decode_json(body)
    _require_name(runtime, keys.get("name") if isinstance(keys, dict) else None)
    state = msgspec.json.decode(definitions.define(runtime, body), type=DefinitionState)
    return msgspec.json.encode(_shown(runtime, state))


def drop(runtime: Runtime, body: bytes) -> bytes:
    _require_name(runtime, decode_body(body, DropBody).name)
    return definitions.drop(runtime, body)


def _require_name(runtime: Runtime, name: object) -> None:
    """What is not a name is refused later, and in better words."""
    access = runtime.access
    if access is not None and isinstance(name, str) and is_name(name) and not access.allowed([name.lower()]):
        raise PermissionDenied(
            f"To define or drop {name!r}, the cluster must let you search an index of that name."
        )


def list_definitions(runtime: Runtime, body: bytes) -> bytes:
    listed = msgspec.json.decode(definitions.list_definitions(runtime, body), type=DefinitionList)
    return msgspec.json.encode(DefinitionList([_shown(runtime, state) for state in listed.definitions]))


def _shown(runtime: Runtime, state: DefinitionState) -> DefinitionState:
    sight = runtime.discovery
    if not isinstance(sight, Sight) or state.state == "ignored":
        return state
    definition = definition_from(state.definition)
    if isinstance(definition, ExternalCollection):
        if not state.problem or (runtime.access is not None and runtime.access.may_read(state.name)):
            return state
        return msgspec.structs.replace(state, problem="Its problem is told only to a caller who may read it.")
    if sight.sees_all_of(expression_of(definition)):
        return state
    return DefinitionState(state.name, state.kind, state.definition, state.state, problem=_UNTOLD)
