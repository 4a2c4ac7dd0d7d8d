"""What a caller may define, and learn of what has been built. The counts and problems come from disk."""

from __future__ import annotations

import msgspec

from flight_server.cluster.sight import Sight
from flight_server.execution.runtime import Runtime
from flight_server.execution.upkeep.recipes import expression_of
from flight_server.service import definitions
from shardflight.collection import ExternalCollection
from shardflight.definitions import DefinitionList, DefinitionState, definition_from
from shardflight.errors import PermissionDenied

_UNTOLD = "Its counts are told only to a caller who may read all of its indexes from disk."


def define(runtime: Runtime, body: bytes) -> bytes:
    if runtime.access is not None and (restriction := runtime.access.caller.restriction):
        raise PermissionDenied(f"You may not define anything: {restriction}.")
    state = msgspec.json.decode(definitions.define(runtime, body), type=DefinitionState)
    return msgspec.json.encode(_shown(runtime, state))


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
