"""Checks a request with `since`, and binds its cursors to its table and filter."""

from __future__ import annotations

import base64
import re

import msgspec
from msgspec.structs import replace

from flight_server.core.batches import saved_schema
from flight_server.index.analysis import IndexAnalysis
from flight_server.index.changes.cursor import Cursor, fingerprint
from flight_server.index.changes.reading import OP
from flight_server.index.clock import with_fixed_now
from flight_server.planner.syntax.parsing import parse
from flight_server.spi.namespace import Namespace
from shardflight.errors import InvalidRequest
from shardflight.protocol.request import Request

# Two moments that differ in every part of the calendar and of the clock.
_MOMENTS = (1_000_000_000_000, 1_234_567_890_123)
_DATE_MATH = re.compile(rb"\bnow(?:[+-]\d+|\\*/)[yMwdhHms]\b")


def without_op(request: Request, namespace: Namespace) -> Request:
    """Returns the request for the table's own columns, of which a result's first is none."""
    means_result = OP not in namespace.paths
    if request.schema is not None and OP in (saved := saved_schema(request.schema)).names:
        own, means_result = saved.remove(saved.names.index(OP)), True
        request = replace(request, schema=base64.b64encode(own.serialize()).decode())
    if request.columns is not None and means_result:
        request = replace(request, columns=[name for name in request.columns if name != OP])
    return request


def first_cursor(analysis: IndexAnalysis) -> Cursor:
    """Returns the cursor before the table's first row, or refuses a request that has no changes."""
    request = analysis.request
    if OP in analysis.choice.outputs:
        raise InvalidRequest(
            f"'since' gives a column {OP!r}, and {request.index!r} has a field of that name; leave it out "
            f'with the column "-{OP}", or read it from the column "_source".'
        )
    if analysis.scored:
        raise InvalidRequest("A score changes with every write, so 'since' cannot give '_score'.")
    is_timed = _depends_on_time(analysis)
    if is_timed and request.now is None:
        raise InvalidRequest(
            "The filter depends on the time, so documents would pass in and out of it with no change that "
            "'since' could give; write a fixed time in it, or set 'now'."
        )
    where = (request.where or "").strip()
    parts = [request.query or None, where, request.spatial, request.now if is_timed else None]
    # A condition tests the values that the read returns.
    values = request.values if where or request.spatial else None
    # A repository's name and its snapshot's come before a slash, and may change from read to read.
    names = [it.strip() for it in analysis.target.expression.split(",")]
    table = [name if name.startswith("<") else name.rpartition("/")[2] for name in names]
    return Cursor(fingerprint(table), fingerprint(*parts, values, *filter(None, [request.sample])))


def _depends_on_time(analysis: IndexAnalysis) -> bool:
    request, groups = analysis.request, analysis.groups
    if where := (request.where or "").strip():
        one, other = (parse(where, "'where'", now) for now in _MOMENTS)
        if one != other:
            return True
    queries = [request.query, *analysis.where.queries.values(), *(each.alias_filter for each in groups)]
    if _DATE_MATH.search(msgspec.json.encode(queries)):
        return True
    # A bare `now` is a time only where a date is expected.
    return any(with_fixed_now(queries, each.mapping, 0) != queries for each in groups)
