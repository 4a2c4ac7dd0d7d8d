"""Decides, once for every source, each column's type and where its values may come from."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce

import msgspec
import pyarrow as pa

from flight_server.index.columns import METADATA_KINDS, UNMAPPED, UNMAPPED_CHECK, Column, Origin, typed_shape
from flight_server.index.kinds import (
    DATES,
    FLOATS,
    LEAF_TYPES,
    NUMBERS,
    TEXTS,
    WHOLE_NUMBERS,
    WHOLE_VALUES,
    Kind,
    widen,
)
from flight_server.index.mapping import OBJECT_TYPES, Field, IndexMapping
from flight_server.spi.wildcards import ancestors
from shardflight.errors import InvalidRequest, suggest
from shardflight.protocol.request import Values

_READ_THEN_PRINTED = TEXTS | NUMBERS | DATES | {Kind.BOOL}
_STORED_TYPES = {"keyword", "text", "byte", "short", "integer", "long", "float", "double", "binary"}


@dataclass(frozen=True)
class Lists:
    """What planning has seen in documents that their mappings do not tell."""

    # Lists that are declared, or were seen in a document at that very level.
    paths: frozenset[str] = frozenset()
    # Lucene fields with more than one doc value in some document, at a level unknown.
    several: frozenset[str] = frozenset()
    # Columns whose indexed values may hide that one of a document's own is missing.
    crowded: frozenset[str] = frozenset()
    # The paths at which values are written, if that was asked.
    filled: frozenset[str] | None = None
    # Integer fields in which a fraction is written.
    fractions: frozenset[str] = frozenset()
    has_unmapped: bool = False
    # Columns that some shard was, or was not, shown to have indexed as today's mapping says.
    verified: frozenset[str] = frozenset()
    unverified: frozenset[str] = frozenset()

    def __or__(self, other: Lists) -> Lists:
        asked = [each.filled for each in (self, other) if each.filled is not None]
        return Lists(
            self.paths | other.paths,
            self.several | other.several,
            self.crowded | other.crowded,
            frozenset().union(*asked) if asked else None,
            self.fractions | other.fractions,
            self.has_unmapped or other.has_unmapped,
            self.verified | other.verified,
            self.unverified | other.unverified,
        )


class Binder:
    """Binds column names to the mappings of a target, one for each group of like indexes.

    Structs go without the members that are `left_out` or `dropped`. A `lenient` read has `_unmapped`, or its
    check, for the values that do not convert.
    """

    def __init__(
        self,
        mappings: Sequence[IndexMapping],
        values: Values,
        lists: Lists,
        left_out: Iterable[str] = (),
        *,
        dropped: Iterable[str] = (),
        types: Mapping[str, pa.DataType] | None = None,
        lenient: bool = False,
    ) -> None:
        self._mappings = mappings
        self._values = values
        self._lists = lists.paths.union(*(mapping.declared_lists for mapping in mappings))
        self._several = lists.several
        self._fractions = lists.fractions
        self._left_out = frozenset(left_out)
        self._dropped = frozenset(dropped)
        self._absent = self._left_out | self._dropped
        self._types = types or {}
        self._lenient = lenient

    def shape(self, name: str) -> Column:
        """Returns the column with its type over all the mappings, and no origin yet."""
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
        if shape.path in ("_source", UNMAPPED) and not mapping.has_source:
            raise InvalidRequest(
                f"The column {shape.path!r} cannot be had: the mapping has _source disabled."
            )
        if shape.path == UNMAPPED:
            covered = self._covered(mapping.fields, "", mapping)
            return msgspec.structs.replace(shape, origin=Origin.SOURCE, covered=covered)
        return msgspec.structs.replace(shape, origin=Origin.METADATA)

    def unmapped_check(self, mapping: IndexMapping) -> Column:
        covered = self._covered(mapping.fields, "", mapping)
        return Column(UNMAPPED_CHECK, UNMAPPED_CHECK, Kind.CHECK, origin=Origin.SOURCE, covered=covered)

    def _covered(self, fields: Mapping[str, Field], prefix: str, mapping: IndexMapping) -> tuple[Column, ...]:
        """Returns an object's members as `_unmapped` sees them: by their own names, however they are read."""
        columns = []
        for name, field in fields.items():
            path = prefix + name
            own = next((taken for taken, column in mapping.renamed.items() if column == path), name)
            if path in self._dropped:
                continue
            shape = (
                None if path in self._left_out else self._shape(own, path, prefix[:-1] or None, shallow=True)
            )
            if (
                shape is not None
                and shape.kind is Kind.STRING
                and not shape.given_type
                and field.kind not in TEXTS
            ):
                columns.append(Column(own, path, Kind.STRING))  # text, since another index has another kind
            elif shape is None or (field.children and shape.kind is not Kind.OBJECT):
                columns.append(Column(own, path, Kind.JSON))
            elif shape.kind is not Kind.OBJECT:
                columns.append(self._converted(shape, _bare(field)))
            else:
                children = self._covered(field.children, f"{path}.", mapping)
                columns.append(msgspec.structs.replace(shape, field=_bare(field), children=children))
        return tuple(columns)

    def _fields(self, path: str) -> list[Field]:
        return [mapping.by_path[path] for mapping in self._mappings if path in mapping.by_path]

    def _shape(self, name: str, path: str, within: str | None, shallow: bool = False) -> Column:
        """Types one column. `within` is the struct read from _source that holds it, if any."""
        fields = self._fields(path)
        if (given := self._types.get(path)) is not None:
            if pa.types.is_list(given):
                return typed_shape(name, path, given.value_type, True)
            is_whole = given == pa.json_() or all(f.kind in WHOLE_VALUES for f in fields)
            is_list = not is_whole and self._is_list(path, Kind.OTHER, fields, within)
            return typed_shape(name, path, given, is_list)
        # An object with no member mapped yet conflicts with no other object.
        kinds = [
            f.marked_as or f.kind
            for f in fields
            if f.kind is not Kind.JSON or f.mapped_type not in OBJECT_TYPES
        ]
        kind = reduce(widen, kinds) if kinds else Kind.JSON
        if kind is not Kind.OBJECT and len(kinds) < len(fields):
            kind = widen(kind, Kind.JSON)
        if kind is Kind.VECTOR and len({field.dimension for field in fields}) > 1:
            kind = Kind.STRING
        if self._values == "source" and (
            kind in FLOATS or (kind in WHOLE_NUMBERS and path in self._fractions)
        ):
            kind = Kind.FLOAT64
        is_list = self._is_list(path, kind, fields, within)
        children: tuple[Column, ...] = ()
        if kind is Kind.OBJECT and not shallow:
            in_parts = within is None and not is_list and any(self._needs_parts(f, path) for f in fields)
            names = dict.fromkeys(child for field in fields for child in field.children)
            children = tuple(
                self._shape(child, f"{path}.{child}", None if in_parts else path)
                for child in names
                if f"{path}.{child}" not in self._absent
            )
        elif kind is not Kind.OBJECT and any(field.children for field in fields):
            self._refuse_cutting(path)
        return Column(name, path, kind, is_list, fields[0].dimension if kind is Kind.VECTOR else 0, children)

    def _refuse_cutting(self, path: str) -> None:
        """Refuses to leave out members of `path`, which is read whole as it is no object in some indexes."""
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
        counted = (field_to_count(field, self._values) for field in fields)
        return any(each is not None and each.path in self._several for each in counted)

    def _needs_parts(self, field: Field, path: str) -> bool:
        """Returns whether some member is better, or only, read from outside the object's text in _source."""
        for name, child in field.children.items():
            child_path = f"{path}.{name}"
            if child_path in self._absent or child.mapped_type == "nested":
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
                return field.mapped_type != "join" and not field.mapped_type.endswith("_range")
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
            return msgspec.structs.replace(
                shape, children=children, origin=origin, field=_bare(field), lenient=self._lenient
            )
        column = self._converted(shape, field)
        origin, read = self._origin(column, column.mapped, within)
        twin = self._twin(column) if origin is Origin.SOURCE else None
        verbatim = column.verbatim and origin is not Origin.DOC_VALUES
        return msgspec.structs.replace(column, origin=origin, field=_bare(read), twin=twin, verbatim=verbatim)

    def _converted(self, shape: Column, field: Field) -> Column:
        """Returns the leaf with all that decides how its JSON is converted."""
        is_text = shape.kind is Kind.STRING or (bool(shape.given_type) and shape.kind is Kind.JSON)
        if is_text and (field.kind not in _READ_THEN_PRINTED or shape.kind is Kind.JSON):
            as_written = Kind.STRING if field.kind is Kind.BINARY and shape.kind is Kind.STRING else Kind.JSON
            field = msgspec.structs.replace(field, kind=as_written, doc_values=False, faithful=False)
            verbatim = False
        else:
            verbatim = bool(shape.given_type) or (self._values == "source" and field.kind in NUMBERS)
            verbatim |= field.marked_as is Kind.DATE_MICROS and shape.kind is not Kind.STRING
        merges = (
            self._values != "source" and field.kind in TEXTS and _keeps_as_written(field) and field.doc_values
        )
        # `_unmapped` is made for the mapping's types, and knows nothing of a saved schema's narrower float.
        is_held_elsewhere = self._lenient and not (
            verbatim and shape.kind is Kind.FLOAT32 and not shape.given_type
        )
        lenient = is_held_elsewhere or (
            field.ignore_malformed and self._values != "source" and not shape.given_type
        )
        return msgspec.structs.replace(
            shape, field=field, verbatim=verbatim, merges_repeats=merges, lenient=lenient
        )

    def _twin(self, column: Column) -> Field | None:
        field, twin = column.mapped, column.mapped.indexed_twin
        if (
            twin is None
            or field.nested_in
            or self._values != "exact"
            or column.value_type != LEAF_TYPES.get(twin.kind)
        ):
            return None
        return _bare(twin)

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
        equal = _keeps_as_written(field) and not shape.is_list and not field.nested_in
        if equal and field.kind is shape.kind is Kind.VECTOR and self._values != "source" and field.in_source:
            return Origin.EITHER, field
        if field.in_source:
            is_sure = equal and field.doc_values and not (field.may_be_unindexed or shape.verbatim)
            return Origin.EITHER if is_sure and self._values == "exact" else Origin.SOURCE, field
        if self._values == "source":
            raise _cannot_be_had(shape.path, "_source does not hold it, and 'values' is 'source'")
        if field.stored and field.mapped_type in _STORED_TYPES and not field.nested_in:
            return Origin.DOC_VALUES if equal and field.doc_values else Origin.STORED, field
        if twin is field:
            return Origin.DOC_VALUES, field
        raise _cannot_be_had(shape.path, "it is in neither _source, doc values nor stored fields")


def field_to_count(field: Field, values: Values) -> Field | None:
    """Returns the field whose doc values tell whether a document holds several values of this one."""
    is_mixed = field.copied_into and field.in_source and values != "indexed"
    if field.kind in WHOLE_VALUES or field.is_metric or is_mixed:
        return None
    return field.indexed_twin


def _keeps_as_written(field: Field) -> bool:
    """Returns whether today's mapping has the index keep each value as it was written."""
    return field.faithful and field.ignore_above is None


def _bare(field: Field) -> Field:
    return msgspec.structs.replace(field, children={}, multi_fields={})


def _cannot_be_had(path: str, cause: str) -> InvalidRequest:
    remedy = msgspec.json.encode(["*", f"-{path}"]).decode()
    return InvalidRequest(
        f"The column {path!r} cannot be had: {cause}. Leave it out, as in columns={remedy}."
    )
