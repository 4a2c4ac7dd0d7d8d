"""An index's mapping as a tree of fields, each knowing where its values are kept."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import msgspec

from flight_server.index.kinds import Kind

OBJECT_TYPES = ("object", "nested", "passthrough")
# A join may be written as its bare name, and a range of addresses as a CIDR block.
SPELLED_OBJECTS = ("join", "ip_range")


class Field(msgspec.Struct, frozen=True, omit_defaults=True):
    """One mapped field. An alias is a copy of its target."""

    path: str  # its name in Lucene and in queries
    kind: Kind
    mapped_type: str
    parent_of_multi: str = ""  # a multi-field's values are written under this path
    nested_in: str = ""
    in_source: bool = True
    stored: bool = False
    searchable: bool = True
    doc_values: bool = False
    # The index holds the very values that were written, apart from order, repeats and ignore_above.
    faithful: bool = False
    # A geometry field that indexes nothing but what was written in it.
    as_written: bool = False
    # _source is derived from its doc values, and printed in a format that may drop digits.
    reprinted: bool = False
    # Its document cannot be found again by its _seq_no.
    seq_nos_repeat: bool = False
    ignore_above: int | None = None
    # Under an earlier mapping, a document may have been indexed with fewer values, or with copied ones.
    may_be_unindexed: bool = False
    copied_into: bool = False
    has_null_value: bool = False
    coerce: bool = True
    # A metric of a time series, on which most aggregations are refused.
    is_metric: bool = False
    ignore_malformed: bool = False
    ignore_z_value: bool = True
    range_bound: bool = False
    # Its object has no subobjects, so what is written below its name belongs to fields with dotted names.
    is_flat: bool = False
    # The type of the object that holds it, if that may be written as one string.
    spelled_in: str = ""
    format: str | None = None
    locale: str | None = None
    # The kind of its column, where a write has marked a date field as holding days or microseconds.
    marked_as: Kind | None = None
    old_locale_data: bool = False
    # The sign of an epoch_second holds for its fraction too, as from Elasticsearch 8.2.
    signs_fraction: bool = False
    scaling_factor: float = 1.0
    # Its doc values are less by 2^63, as Elasticsearch keeps an unsigned_long.
    is_shifted: bool = False
    dimension: int = 0
    constant: str | None = None
    children: dict[str, Field] = {}
    multi_fields: dict[str, Field] = {}

    @property
    def written_at(self) -> str:
        return self.parent_of_multi or self.path

    @property
    def indexed_twin(self) -> Field | None:
        """This field if it has doc values, else its keyword sub-field if that does."""
        if self.doc_values:
            return self
        twins = (f for f in self.multi_fields.values() if f.doc_values and f.mapped_type == "keyword")
        return next(twins, None) if self.kind is Kind.STRING else None

    @property
    def is_leaf(self) -> bool:
        """Whether it has no mapped members. A range or a join has none, though it reads as a struct."""
        return not self.children or self.mapped_type not in OBJECT_TYPES


@dataclass(frozen=True)
class IndexMapping:
    fields: dict[str, Field]
    by_path: dict[str, Field]
    has_source: bool
    declared_lists: frozenset[str]
    column_order: tuple[str, ...]
    # Objects ("" for the root) whose unmapped members no column shows.
    undynamic: tuple[str, ...]
    # The columns of fields that are named like a metadata column.
    renamed: dict[str, str]
    # A _seq_no may stand for several documents of one shard.
    seq_nos_repeat: bool = dataclasses.field(default=False, kw_only=True)

    def leaves_at(self, path: str) -> tuple[str, ...]:
        """Returns the paths of the leaves at or below a path; none if it is not mapped."""
        if path not in self._leaves:
            field = self.by_path.get(path)
            if field is None:
                return ()
            below = (leaf for name in field.children for leaf in self.leaves_at(f"{path}.{name}"))
            self._leaves[path] = (path,) if field.is_leaf else tuple(below)
        return self._leaves[path]

    @cached_property
    def _leaves(self) -> dict[str, tuple[str, ...]]:
        return {}

    @cached_property
    def borrowed(self) -> dict[str, str]:
        """For each alias and multi-field, the path at which its values are written."""
        return {path: each.written_at for path, each in self.by_path.items() if each.written_at != path}

    @cached_property
    def never_empty(self) -> frozenset[str]:
        """Constants, and the fields whose values neither the index nor _source would show."""
        return frozenset(
            path
            for path, each in self.by_path.items()
            if each.is_leaf and (each.constant or not (each.in_source or each.searchable or each.doc_values))
        )

    @cached_property
    def allows_unmapped(self) -> bool:
        """Whether a document may hold what no field stands for."""
        fields = self.by_path.values()
        odd = (
            each.has_null_value or (each.ignore_malformed and each.kind is not Kind.STRING) for each in fields
        )
        return self.has_source and (bool(self.undynamic) or any(odd))

    @cached_property
    def aliases(self) -> frozenset[str]:
        paths = (path for path, own in self.borrowed.items() if self.by_path[path].path != path)
        return frozenset(paths) - set(self.renamed.values())
