"""The columns of some indexes, as their mappings tell them."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import cached_property, lru_cache

import pyarrow as pa

from flight_server.index.binding import Binder, Lists
from flight_server.index.columns import METADATA_KINDS
from flight_server.index.kinds import GEOMETRIES, Kind
from flight_server.index.mapping import Field, IndexMapping
from flight_server.index.mapping_parser import parse_mapping
from flight_server.index.topology import Engine, IndexMetadata
from flight_server.spi.namespace import Namespace
from flight_server.spi.wildcards import ancestors, outermost_matches
from shardflight.protocol.arrow_types import ADDRESS_METADATA


class IndexNamespace(Namespace):
    """Every path that some mapping has, and the metadata columns."""

    has_spatial_index = True

    def __init__(self, mappings: Sequence[IndexMapping]) -> None:
        self.mappings = mappings
        self.paths: dict[str, Field | None] = {}
        for each in mappings:
            self.paths |= each.by_path
        self.paths |= dict.fromkeys(METADATA_KINDS)
        fields = dict.fromkeys(name for each in mappings for name in each.fields)
        hinted = [name for each in mappings for name in each.column_order if name in fields]
        self.top_level = list(dict.fromkeys([*hinted, *fields]))

    @cached_property
    def most_dots(self) -> int:
        return max(path.count(".") for path in self.paths)

    def matching(self, pattern: str) -> list[str]:
        """Returns the mapped paths that a wildcard stands for."""
        fields = (path for path, field in self.paths.items() if field is not None)
        return outermost_matches(pattern, dict.fromkeys([*self.top_level, *fields]))

    def field(self, path: str) -> pa.Field:
        return Binder(self.mappings, "exact", Lists()).shape(path).arrow_field

    def type_name(self, path: str) -> str:
        fields = sorted(self._fields(path), key=lambda field: field.kind in GEOMETRIES)
        return fields[0].mapped_type if fields else "metadata"

    def is_leaf(self, path: str) -> bool:
        return bool(kinds := self._kinds(path)) and Kind.OBJECT not in kinds

    def is_json(self, path: str) -> bool:
        return self._kinds(path) <= {Kind.JSON}

    def is_geometry(self, path: str) -> bool:
        return bool(kinds := self._kinds(path)) and kinds <= GEOMETRIES

    def list_drifts(self, path: str, flat: bool) -> bool:
        fields = self._fields(path)
        paths = {path, *(field.written_at for field in fields)}
        if flat:
            paths |= {above for each in paths for above in ancestors(each)}
        is_nested = any(field.mapped_type == "nested" or (flat and field.nested_in) for field in fields)
        return not is_nested and all(paths.isdisjoint(each.declared_lists) for each in self.mappings)

    def with_addresses(self, field: pa.Field, path: str = "") -> pa.Field:
        """Returns a column's field with ADDRESS_METADATA wherever every index that maps it has addresses.

        The mappings decide, since a saved schema may say only that it is a string.
        """
        path, kind = path or field.name, field.type
        if pa.types.is_string(kind):
            return field.with_metadata(ADDRESS_METADATA) if self._kinds(path) == {Kind.IP} else field
        if pa.types.is_list(kind):
            return field.with_type(pa.list_(self.with_addresses(kind.value_field, path)))
        if pa.types.is_struct(kind):
            return field.with_type(pa.struct([self.with_addresses(m, f"{path}.{m.name}") for m in kind]))
        return field

    def _fields(self, path: str) -> list[Field]:
        return [each.by_path[path] for each in self.mappings if path in each.by_path]

    def _kinds(self, path: str) -> set[Kind]:
        return {field.kind for field in self._fields(path)}


@lru_cache(maxsize=32)
def namespace_of(
    metadata: tuple[IndexMetadata, ...], engine: Engine, lists: frozenset[str]
) -> IndexNamespace:
    return IndexNamespace([mapping_of(each, engine, lists) for each in metadata])


def mapping_of(metadata: IndexMetadata, engine: Engine, lists: frozenset[str]) -> IndexMapping:
    """Returns a mapping that also declares the request's lists."""
    mapping = parse_mapping(metadata, engine)
    return dataclasses.replace(mapping, declared_lists=mapping.declared_lists | lists) if lists else mapping
