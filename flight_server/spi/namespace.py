"""The names of a table's columns, as the planner knows them before any data is read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cached_property

import pyarrow as pa
from pyarrow import types

from flight_server.spi.tasks import ROW_ID
from shardflight.errors import InvalidRequest, suggest
from shardflight.protocol.arrow_types import GEOMETRY, extension_name


class Namespace(ABC):
    """Every path that a request may name in one table."""

    paths: Mapping[str, object]
    top_level: list[str]  # what `*` stands for
    has_spatial_index = False  # if so, its scans are SpatialScans

    @cached_property
    def by_lower_case(self) -> Mapping[str, list[str]]:
        """The paths that each name in lower case may stand for."""
        paths: dict[str, list[str]] = {}
        for path in self.paths:
            paths.setdefault(path.lower(), []).append(path)
        return paths

    @abstractmethod
    def field(self, path: str) -> pa.Field:
        """Returns the column of a path, as far as its type is known."""

    @abstractmethod
    def type_name(self, path: str) -> str:
        """Returns a path's type as the table's owner calls it."""

    @abstractmethod
    def is_leaf(self, path: str) -> bool:
        """Returns whether a path is known to hold no object."""

    @abstractmethod
    def is_json(self, path: str) -> bool:
        """Returns whether further parts of a name are keys inside this column's JSON."""

    @abstractmethod
    def is_geometry(self, path: str) -> bool: ...

    def list_drifts(self, path: str, flat: bool) -> bool:
        """Returns whether only the data makes this a list, so that SQL may have been written for one value.

        A `flat` path is read as a column, and not as a member of a struct.
        """
        return False

    def check(self, path: str, role: str) -> str:
        """Returns the path, or refuses it. `role` ends the message, as in " to sort by"."""
        return check_column(path, self.paths, role)


class SchemaNamespace(Namespace):
    """The columns of an Arrow schema and the members of its structs. `*` leaves the `hidden` ones out."""

    def __init__(self, schema: pa.Schema, hidden: Iterable[pa.Field] = ()) -> None:
        schema = pa.schema(map(_decoded, schema))
        self.top_level = schema.names
        members = {".".join(at): (at, each) for top in schema for at, each in _members(top, (top.name,))}
        whole = {field.name: ((field.name,), field) for field in (*schema, *hidden)}
        self.paths: dict[str, tuple[tuple[str, ...], pa.Field]] = members | whole

    def way_to(self, path: str) -> tuple[str, ...]:
        """Returns the name of the column that holds a path, and then those of the members down to it."""
        return self.paths[path][0] if path in self.paths else (path,)

    def field(self, path: str) -> pa.Field:
        return pa.field(ROW_ID, pa.int64()) if path not in self.paths else self.paths[path][1]

    def type_name(self, path: str) -> str:
        return str(self.field(path).type)

    def is_leaf(self, path: str) -> bool:
        return not pa.types.is_nested(self.field(path).type)

    def is_json(self, path: str) -> bool:
        return isinstance(self.field(path).type, pa.JsonType)

    def is_geometry(self, path: str) -> bool:
        return extension_name(self.field(path)) == GEOMETRY


def check_column(path: str, known: Collection[str], role: str) -> str:
    if path not in known:
        raise InvalidRequest(f"There is no column {path[:200]!r}{role}.{suggest(path, known)}")
    return path


def _decoded(field: pa.Field) -> pa.Field:
    """Returns a column without dictionaries, which a stream does not send."""
    kind = field.type
    if types.is_struct(kind):
        return field.with_type(pa.struct(map(_decoded, kind)))
    if types.is_list(kind):
        return field.with_type(pa.list_(_decoded(kind.value_field)))
    return field.with_type(kind.value_type) if types.is_dictionary(kind) else field


def _members(field: pa.Field, path: tuple[str, ...]) -> Iterator[tuple[tuple[str, ...], pa.Field]]:
    for member in field.type if types.is_struct(field.type) else ():
        yield (*path, member.name), member.with_name(".".join((*path, member.name)))
        yield from _members(member, (*path, member.name))
