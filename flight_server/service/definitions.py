"""The actions `define`, `drop` and `list_definitions`."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import msgspec

from flight_server.cluster.connection import Missing
from flight_server.execution.external.collections import state_of
from flight_server.execution.runtime import Runtime
from flight_server.execution.upkeep.structures import Structures
from shardflight.collection import ExternalCollection
from shardflight.definitions import DefinitionList, DefinitionState, DropBody, definition_from
from shardflight.errors import InvalidRequest
from shardflight.request import decode_body, decode_json


def define(runtime: Runtime, body: bytes) -> bytes:
    keys: Any = decode_json(body)
    definition = definition_from(keys if isinstance(keys, dict) else {})
    _refuse_taken_name(runtime, definition.name)
    if isinstance(definition, ExternalCollection):
        definition = runtime.collections.prepared(definition)
        runtime.definitions.add(definition)
        return msgspec.json.encode(state_of(definition))
    structures = Structures(runtime.coordinator)
    lists = structures.check(definition)
    runtime.definitions.add(definition)
    structures.build(definition, lists)
    return msgspec.json.encode(structures.states([definition])[0])


def drop(runtime: Runtime, body: bytes) -> bytes:
    name = runtime.definitions.remove(decode_body(body, DropBody).name)
    Structures(runtime.coordinator).drop(name)
    return msgspec.json.encode({"dropped": name})


def list_definitions(runtime: Runtime, body: bytes) -> bytes:
    catalog = runtime.definitions.catalog()
    defined = catalog.usable.values()
    states = Structures(runtime.coordinator).states(
        [each for each in defined if not isinstance(each, ExternalCollection)]
    )
    states += [state_of(each) for each in defined if isinstance(each, ExternalCollection)]
    states += [DefinitionState(name, "", {}, "ignored", problem=why) for name, why in catalog.ignored.items()]
    return msgspec.json.encode(DefinitionList(sorted(states, key=lambda state: state.name)))


def _refuse_taken_name(runtime: Runtime, name: str) -> None:
    with suppress(Missing):
        runtime.discovery.describe(name.lower())
        raise InvalidRequest(f"{name!r} is the name of an index, alias or data stream; choose another.")
