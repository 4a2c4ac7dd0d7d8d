"""Refuses a column that nests more deeply than Arrow can send."""

from __future__ import annotations

import pyarrow as pa

from flight_server.index.scan import IndexScan
from shardflight.errors import InvalidRequest

# Arrow's writers and readers stop here. A list of objects takes two levels.
_MOST_LEVELS = 64
_SURELY_SHALLOW = 24


def check_depth(scan: IndexScan) -> None:
    if scan.namespace.most_dots < _SURELY_SHALLOW:
        return
    for field in scan.schema(scan.analysis.names):
        if _is_too_deep(field.type):
            raise InvalidRequest(
                f"The field {field.name!r} nests lists and objects more than the {_MOST_LEVELS} levels deep "
                "that Arrow can send. Leave it out of 'columns', or read it from the column '_source'."
            )


def _is_too_deep(kind: pa.DataType) -> bool:
    level = [kind]
    for _ in range(_MOST_LEVELS):
        plain = (each.storage_type if isinstance(each, pa.BaseExtensionType) else each for each in level)
        if not (level := [each.field(n).type for each in plain for n in range(each.num_fields)]):
            return False
    return True
