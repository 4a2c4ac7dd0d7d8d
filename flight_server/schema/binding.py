"""Decides, once for every source, each column's type and where its values may come from."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import msgspec

from flight_server.schema.columns import METADATA_KINDS, Column, Origin
from flight_server.schema.kinds import DATES, FLOATS, INTEGERS, TEXTS, WHOLE_VALUES, Kind, widen
from flight_server.schema.mapping import OBJECT_TYPES, Field, IndexMapping, ancestors
from shardflight.errors import InvalidRequest, suggest
from shardflight.request import Values

_READ_THEN_PRINTED = TEXTS | INTEGERS | FLOATS | DATES | {Kind.BOOL}
_STORED_TYPES = {"keyword", "text", "byte", "short", "integer", "long", "float", "double", "binary"}


@dataclass(frozen=True)
class Lists:
    """What is known of lists. `paths` are declared, or were seen in a document at that very level.

    `several` are Lucene fields with more than one doc value in some document, at a level unknown.
    """

    paths: frozenset[str] = frozenset()
    several: frozenset[str] = frozenset()

    def __or__(self, other: Lists) -> Lists:
        return Lists(self.paths | other.paths, self.several | other.several)


class Binder:
    """Binds column names to the mappings of a target, one for each group of like indexes."""

    def __init__(
        self, mappings: Sequence[IndexMapping], values: Values, lists: Lists, left_out: Iterable[str] = ()
    ) -> None:
        self._mappings = mappings
        self._values = values
        self._lists = lists.paths.union(*(mapping.declared_lists for mapping in mappings))
        self._several = lists.several
        self._left_out = frozenset(left_out)

    def shape(self, name: str) -> Column:
        """The column's type over all the mappings, with no origin yet."""
        if name in METADATA_KINDS:
            return Column(name, name, METADATA_KINDS[name])
        if not self._fields(name):
            known = {path for mapping in self._mappings for path in mapping.by_path}
            raise InvalidRequest(
                f"There is no column {name[:200]!r}.{suggest(name, [*known, *METADATA_KINDS])}"
            )
        return self._shape(name, name, within=None)

    def bind(self, shape: Column, mapping: IndexMapping) -> Column:
        if shape.path not in METADATA_KINDS:
            return self._bind(shape, mapping, within=None)
        if shape.path == "_source" and not mapping.has_source:
            raise InvalidRequest("The column '_source' cannot be had: the mapping has _source disabled.")
        return msgspec.structs.replace(shape, origin=Origin.METADATA)

    def _fields(self, path: str) -> list[Field]:
        return [mapping.by_path[path] for mapping in self._mappings if path in mapping.by_path]

    def _shape(self, name: str, path: str, within: str | None) -> Column:
        """`within` is the struct read from _source that holds the column, if any."""
        fields = self._fields(path)
        # An object with no member mapped yet conflicts with no other object.
        kinds = [f.kind for f in fields if f.kind is not Kind.JSON or f.mapped_type not in OBJECT_TYPES]
        kind = reduce(widen, kinds) if kinds else Kind.JSON
        if kind is not Kind.OBJECT and len(kinds) < len(fields):
            kind = widen(kind, Kind.JSON)
        if kind is Kind.VECTOR and len({field.dimension for field in fields}) > 1:
            kind = Kind.STRING
        is_list = self._is_list(path, kind, fields, within)
        children: tuple[Column, ...] = ()
        if kind is Kind.OBJECT:
            in_parts = within is None and not is_list and any(self._needs_parts(f, path) for f in fields)
            names = dict.fromkeys(child for field in fields for child in field.children)
            children = tuple(
                self._shape(child, f"{path}.{child}", None if in_parts else path)
                for child in names
                if f"{path}.{child}" not in self._left_out
            )
        elif any(field.children for field in fields):
            self._refuse_cutting(path)
        return Column(name, path, kind, is_list, fields[0].dimension if kind is Kind.VECTOR else 0, children)

    def _refuse_cutting(self, path: str) -> None:
        """`path` is an object in some indexes only, so it is read as text, members and all."""
        for left_out in sorted(self._left_out):
            if path in ancestors(left_out) and any(not f.parent_of_multi for f in self._fields(left_out)):
                raise InvalidRequest(
                    f"{left_out!r} cannot be left out: {path!r} is not an object in every index, so it is "
                    f"read whole, as text. Leave out {path!r} and name the members that you want."
                )

    def _is_list(self, path: str, kind: Kind, fields: list[Field], within: str | None) -> bool:
        own = {path, *(field.written_at for field in fields)}
        if own & self._lists or (kind is Kind.OBJECT and any(f.mapped_type == "nested" for f in fields)):
            return True
        if within is not None:
            return False
        above = {ancestor for each in own for ancestor in ancestors(each)}
        if above & self._lists or any(field.nested_in for field in fields):
            return True
        witnesses = (list_witness(field, self._values) for field in fields)
        return any(witness is not None and witness.path in self._several for witness in witnesses)

    def _needs_parts(self, field: Field, path: str) -> bool:
        """Whether some member is better or only had from outside the object's own text in _source."""
        for name, child in field.children.items():
            child_path = f"{path}.{name}"
            if child_path in self._left_out or child.mapped_type == "nested":
                continue
            if child.kind is Kind.OBJECT and child.path == child_path:
                if self._needs_parts(child, child_path):
                    return True
            elif (
                child.written_at != child_path
                or child.constant is not None
                or not child.in_source
                or child.reprinted
                or (self._values == "indexed" and child.indexed_twin is not None)
            ):
                return field.mapped_type not in ("join",) and not field.mapped_type.endswith("_range")
        return False

    def _bind(self, shape: Column, mapping: IndexMapping, within: str | None) -> Column:
        field = mapping.by_path.get(shape.path)
        if field is None:
            return shape
        if shape.kind is Kind.OBJECT:
            in_parts = within is None and not shape.is_list and self._in_parts(shape)
            inside = None if in_parts else field.path
            children = tuple(self._bind(child, mapping, inside) for child in shape.children)
            origin = Origin.PARTS if in_parts else Origin.SOURCE
            return msgspec.structs.replace(shape, children=children, origin=origin, field=_bare(field))
        if shape.kind is Kind.STRING and field.kind not in _READ_THEN_PRINTED:
            as_written = Kind.STRING if field.kind is Kind.BINARY else Kind.JSON
            field = msgspec.structs.replace(field, kind=as_written, doc_values=False, faithful=False)
        origin, read = self._origin(shape, field, within)
        twin = self._twin(shape, field) if origin is Origin.SOURCE and within is None else None
        return msgspec.structs.replace(shape, origin=origin, field=_bare(read), twin=twin)

    def _twin(self, shape: Column, field: Field) -> Field | None:
        twin = field.indexed_twin
        is_plain_text = shape.kind is field.kind is Kind.STRING and not shape.is_list and not field.nested_in
        usable = (
            is_plain_text and self._values == "exact" and twin is not None and twin.mapped_type == "keyword"
        )
        return _bare(twin) if usable and twin is not None else None

    def _in_parts(self, shape: Column) -> bool:
        return any(self._needs_parts(field, shape.path) for field in self._fields(shape.path))

    def _origin(self, shape: Column, field: Field, within: str | None) -> tuple[Origin, Field]:
        if field.mapped_type == "constant_keyword":
            return Origin.CONSTANT, field
        if within is not None:
            if field.in_source and field.written_at.startswith(f"{within}."):
                return Origin.SOURCE, field
            raise _cannot_be_had(
                shape.path, f"it lies in the list {within!r}, whose _source does not hold it"
            )
        twin = None if field.nested_in else field.indexed_twin
        if (self._values == "indexed" or field.reprinted) and twin is not None:
            return Origin.DOC_VALUES, twin
        equal = field.faithful and field.ignore_above is None and not shape.is_list and not field.nested_in
        if equal and field.kind is Kind.VECTOR and self._values != "source" and field.in_source:
            return Origin.EITHER, field
        if field.in_source:
            return (
                Origin.EITHER if equal and field.doc_values and self._values == "exact" else Origin.SOURCE,
                field,
            )
        if self._values == "source":
            raise _cannot_be_had(shape.path, "_source does not hold it, and 'values' is 'source'")
        if field.stored and field.mapped_type in _STORED_TYPES and not field.nested_in:
            return Origin.DOC_VALUES if equal and field.doc_values else Origin.STORED, field
        if twin is field:
            return Origin.DOC_VALUES, field
        raise _cannot_be_had(shape.path, "it is in neither _source, doc values nor stored fields")


def list_witness(field: Field, values: Values) -> Field | None:
    """The field whose doc values tell whether a document holds several values of this one."""
    if field.kind in WHOLE_VALUES or (field.copied_into and field.in_source and values != "indexed"):
        return None
    return field.indexed_twin


def _bare(field: Field) -> Field:
    return msgspec.structs.replace(field, children={}, multi_fields={})


def _cannot_be_had(path: str, cause: str) -> InvalidRequest:
    remedy = msgspec.json.encode(["*", f"-{path}"]).decode()
    return InvalidRequest(
        f"The column {path!r} cannot be had: {cause}. Leave it out, as in columns={remedy}."
    )
