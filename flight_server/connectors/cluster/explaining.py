"""Keeps the names and conditions of definitions out of `explain`, for a caller who may not list them."""

from __future__ import annotations

import re
from functools import cache

from flight_server.core.http import Json
from flight_server.planner.parameters import Parameters
from flight_server.planner.select.tables import index_name
from flight_server.runtime.definitions import Definitions
from flight_server.spi.caller import DEFINE_ROLE, LIST_DEFINITIONS_ROLE, Caller
from shardflight.protocol.definitions import MaterializedView

_VIEW_IN_STEP = re.compile(r"^The view '([^']+)'")


def as_shown_to(caller: Caller, explained: Json, definitions: Definitions) -> Json:
    """Returns the result of `explain` without what only `list_definitions` may tell."""
    if caller.has(LIST_DEFINITIONS_ROLE, DEFINE_ROLE):
        return explained
    is_listed_view = cache(caller.may_read)  # ListFlights has those that the caller may read

    def structure(used: Json) -> Json:
        is_listed = used["kind"] == "materialized_view" and is_listed_view(used["name"])
        return used if is_listed else used | {"name": None}

    def step(text: str) -> str:
        return _VIEW_IN_STEP.sub(lambda found: found[0] if is_listed_view(found[1]) else "A view", text)

    request = explained["request"]
    names = map(index_name, Parameters(request["sql"]).tables) if request.get("sql") else [request["index"]]
    reads_view = any(isinstance(definitions.last_known(name), MaterializedView) for name in names)
    return explained | {
        "filters": [each | {"condition": None} if reads_view else each for each in explained["filters"]],
        "structures": [*map(structure, explained["structures"])],
        "steps": [*map(step, explained["steps"])],
    }
