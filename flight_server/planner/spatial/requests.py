"""A request with a `join`: the reads of its two sides, and its result once they are pinned."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import pyarrow as pa
from msgspec.structs import replace

from flight_server.operators.spatial.inputs import checked_column
from flight_server.operators.spatial.joined_rows import Output
from flight_server.operators.spatial.predicates import KEY
from flight_server.planner.results import Result, rows_of
from flight_server.planner.spatial.joins import SpatialJoinPlan
from flight_server.planner.where import check_geometry_field
from flight_server.spi.namespace import check_column
from flight_server.spi.table import PinnedScan, ScanRequest, Table
from shardflight.errors import InvalidRequest, suggest
from shardflight.protocol.arrow_types import GEOMETRY_METADATA
from shardflight.protocol.request import Join, Request

SUFFIX = "_right"


class JoinRequest:
    """The plan of a request with a `join`. `scans` has what it needs of each table."""

    def __init__(self, request: Request, find: Callable[[str], Table[Any]], now: int) -> None:
        assert request.join is not None
        self._request, self._join = request, request.join
        join = request.join
        sides = [replace(request, join=None, schema=None, sort=[])]
        if join.index is not None:
            own = {"index": join.index, "columns": join.columns, "query": join.query, "where": join.where}
            sides.append(replace(sides[0], sample=None, spatial=None, limit=None, partitions=None, **own))
        tables = [find(side.index or "") for side in sides]
        namespaces = [table.namespace() for table in tables]
        for side, table, namespace in zip(sides, tables, namespaces, strict=True):
            if not namespace.has_spatial_index:
                raise InvalidRequest(
                    f"'join' needs indexes, and {side.index!r} is a {table.kind}; join it in 'sql'."
                )
        paths = [each.paths for each in namespaces]
        either = [path for each in paths for path in each]
        for path in request.arrays:
            check_column(path, either, " to read as a list")
        for path in request.types:
            check_column(path, either, " to give a type")
        sides = [
            replace(
                side,
                arrays=[path for path in request.arrays if path in known],
                types={path: text for path, text in request.types.items() if path in known},
            )
            for side, known in zip(sides, paths, strict=True)
        ]
        chosen = [
            table.scan(ScanRequest(side, now)).outputs for table, side in zip(tables, sides, strict=True)
        ]
        self._table = None if join.index is not None else _sent_table(join)
        outputs = _outputs(chosen[0], chosen[1] if self._table is None else self._table.column_names[:-1])
        names = [each.name for each in outputs]
        right_keys = [
            each.column for each in outputs if each.is_right and each.name in {k.field for k in request.sort}
        ]
        keys = [key.field for key in request.sort if key.field not in names]
        for key in (key for key in keys if key not in paths[0]):
            raise InvalidRequest(
                f"There is no column {key[:200]!r} to sort by.{suggest(key, [*names, *paths[0]])}"
            )
        self.scans = []
        sorted_by = ([key.field for key in request.sort if key.field in paths[0]], right_keys)
        for side, field, namespace, also in zip(sides, join.on, namespaces, sorted_by, strict=False):
            check_geometry_field(field, namespace)
            self.scans.append(ScanRequest(side, now, joined_by=[field, *also]))

    def result(self, reads: Sequence[PinnedScan]) -> Result:
        request, join = self._request, self._join
        right = reads[1] if self._table is None else self._table
        join_plan = SpatialJoinPlan(
            reads[0], join.on[0], join.relation, right, join.on[1], join.how == "left"
        )
        own, *other = (read.scan.with_wildcards_settled(read.scan.outputs) for read in reads)
        outputs = _outputs(own, other[0] if self._table is None else self._table.column_names[:-1])
        names = [each.name for each in outputs]
        result = rows_of(join_plan.pinned(outputs), names, request.sort, request.limit)
        result.steps.insert(0, join_plan.description())
        return result


def _outputs(left: Sequence[str], right: Sequence[str]) -> list[Output]:
    outputs = [Output(name, False, name) for name in left]
    own, taken = set(left), {*left, *right}
    for column in right:
        name = column
        while name in own or (name != column and name in taken):
            name += SUFFIX
        taken.add(name)
        outputs.append(Output(name, True, column))
    return outputs


def _sent_table(join: Join) -> pa.Table:
    """Returns the chosen columns of the client's table, and last the geometry as KEY."""
    if join.table is None:
        raise InvalidRequest("'join' needs an 'index', or else a table that is sent with DoExchange.")
    try:
        table = pa.ipc.open_stream(join.table).read_all()
        table.validate(full=True)
    except (pa.ArrowException, OSError) as error:
        raise InvalidRequest(f"The table is not a valid Arrow stream: {error}.") from None
    known = table.column_names
    for name in (name for name, count in Counter([*known, KEY]).items() if count > 1):
        raise InvalidRequest(f"The table has two columns named {name[:200]!r}; rename one.")
    asked = ["*"] if join.columns is None else join.columns
    left_out = [name[1:] for name in asked if name.startswith("-") and name not in known]
    named = [
        each for name in asked if name[1:] not in left_out for each in (known if name == "*" else [name])
    ]
    for name in (name for name in (join.on[1], *named, *left_out) if name not in known):
        raise InvalidRequest(f"The table has no column {name[:200]!r}.{suggest(name, known)}")
    shapes = checked_column(table.schema.field(join.on[1]), table.column(join.on[1]))
    field = pa.field(join.on[1], pa.binary(), metadata=GEOMETRY_METADATA)
    table = table.set_column(known.index(field.name), field, shapes)
    table = table.select(
        [name for name in dict.fromkeys(named or known * bool(left_out)) if name not in left_out]
    )
    # A left join fills any column with nulls.
    schema = pa.schema([*(each.with_nullable(True) for each in table.schema), field.with_name(KEY)])
    return pa.table([*table.columns, shapes], schema=schema).combine_chunks()
