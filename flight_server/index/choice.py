"""The columns that a request names, with their types over all of its indexes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from functools import cached_property, reduce

from flight_server.index.binding import Binder, Lists
from flight_server.index.columns import METADATA_KINDS, UNMAPPED, Column
from flight_server.index.empty_fields import dropped_check, empty_fields, leaf_count
from flight_server.index.kinds import TEXTS, Kind, widen
from flight_server.index.lists import WildcardProbe
from flight_server.index.mapping import OBJECT_TYPES, IndexMapping
from flight_server.index.namespace import IndexNamespace
from flight_server.index.saved import check_fit, declared_lists, saved_shapes
from flight_server.index.topology import Engine
from flight_server.planner.type_names import field_type_named
from flight_server.spi.wildcards import (
    MOST_EMPTY_FIELDS,
    ancestors,
    check_columns,
    no_match,
    outermost_matches,
)
from shardflight.errors import InvalidRequest
from shardflight.protocol.request import Request

_MOST_WARNINGS = 20


class ColumnChoice:
    """The columns of a request, the empty fields included. It filters, sorts or joins by those in `used`."""

    def __init__(self, request: Request, names: IndexNamespace, used: Collection[str] = ()) -> None:
        self._request = request
        self._mappings = mappings = names.mappings
        self.names = names
        self._types = {
            self.names.check(path, " to give a type"): field_type_named(path, text)
            for path, text in request.types.items()
        }
        for path in self._types.keys() & METADATA_KINDS:
            raise InvalidRequest(f"'types' is for mapped fields; cast {path!r} in 'sql'.")
        self._saved = {} if request.schema is None else saved_shapes(request.schema, self._types)
        self._left_out: set[str] = set()
        self._named: set[str] = set()
        self.warnings: list[str] = []
        self._has_star = request.columns is None or "*" in request.columns
        self.outputs, self.matched = self._expand()
        self._kept = {
            *(() if self._saved else self._named),
            *used,
            *(self.names.check(path, " to keep") for path in request.keep_fields),
            *request.arrays,
            *request.types,
        }
        arrays = frozenset(self.names.check(path, " to read as a list") for path in request.arrays)
        saved = [each for shape in self._saved.values() for each in shape.walk()]
        doubles = frozenset(each.path for each in saved if each.kind is Kind.FLOAT64)
        self.declared = Lists(arrays | declared_lists(self._saved), fractions=doubles)
        # A transfer of whole documents must lose nothing of them.
        self._is_whole = request.values == "source" and self._has_star
        self._is_whole &= request.schema is None or request.empty_fields == "drop"
        self._is_whole &= UNMAPPED not in self._left_out and all(each.has_source for each in mappings)
        if self._has_star:
            self._warn_of_unmapped()

    @cached_property
    def _counted(self) -> list[str]:
        """The columns whose empty fields must be known."""
        if self._request.schema is not None:
            return self._unsaved() if self._request.empty_fields == "drop" else []
        is_wide = leaf_count(self._mappings, self.matched) > MOST_EMPTY_FIELDS
        return self.matched if is_wide or self._is_whole or self._request.empty_fields == "drop" else []

    @property
    def counted_outputs(self) -> list[str]:
        """The outputs that are probed by way of the census."""
        return [] if self._saved else [name for name in self._counted if name not in self._kept]

    def census(self, engine: Engine, counts_values: bool) -> WildcardProbe | None:
        if not self._counted and not self._is_whole:
            return None
        left_out, values = frozenset(self._left_out), self._request.values
        counts_values = counts_values and not self._saved
        return WildcardProbe(
            tuple(self._counted), left_out, self.declared, values, engine, counts_values, self._is_whole
        )

    def dropped(self, found: Lists) -> list[str]:
        """Returns the outermost fields that the result goes without, since they are empty."""
        mode = self._request.empty_fields
        if found.filled is None or mode == "keep":
            return []
        # A schema that stands for `*` has every field that was filled then, so one that is now must fail.
        # If it lacks only a few, none was dropped: they are new, and only a transfer must have them.
        is_strict = self._saved and self._has_star
        is_strict = is_strict and (
            self._is_whole or leaf_count(self._mappings, self._counted) > MOST_EMPTY_FIELDS
        )
        filled = () if is_strict else found.filled
        empty = empty_fields(self._mappings, self._counted, filled, self._kept, self._left_out)
        if self._saved:
            return empty
        # A table needs a column.
        is_few = mode == "auto" and leaf_count(self._mappings, empty) <= MOST_EMPTY_FIELDS
        return [] if is_few or set(empty).issuperset(self.outputs) else empty

    def added(self, found: Lists) -> list[str]:
        """Returns the columns that `*` gives beside the mapped fields."""
        is_needed = found.has_unmapped or UNMAPPED in self._request.keep_fields
        is_needed = is_needed or (self._is_whole and self._foresees_unmapped)
        is_free = self._is_whole and not self._saved and UNMAPPED not in self.outputs
        return [UNMAPPED] if is_free and is_needed else []

    def binder(self, found: Lists, dropped: Collection[str] = ()) -> Binder:
        return Binder(
            self._mappings,
            self._request.values,
            self.declared | found,
            self._left_out,
            dropped=dropped,
            types=self._types,
            lenient=self._is_whole or UNMAPPED in self.outputs,
        )

    def checks(
        self, binder: Binder, mapping: IndexMapping, found: Lists, dropped: Collection[str]
    ) -> list[Column]:
        """Returns the columns that fail a read of the outputs rather than let it pass over a value."""
        check = dropped_check(mapping, dropped, self._left_out)
        lacks_unmapped = self._is_whole and not self.added(found) and UNMAPPED not in self.outputs
        return [*filter(None, [check]), *([binder.unmapped_check(mapping)] if lacks_unmapped else [])]

    def shapes(self, binder: Binder, names: Iterable[str]) -> dict[str, Column]:
        return {name: self._shape(binder, name) for name in names}

    def _shape(self, binder: Binder, name: str) -> Column:
        saved = self._saved.get(name)
        if saved is None:
            return binder.shape(name)
        if name in self.names.paths:
            for path in check_fit(binder.shape(name), saved, self._request.values == "source"):
                self._warn(f"{path!r} is mapped, but is left out: the saved schema does not have it.")
        return saved

    def _expand(self) -> tuple[list[str], list[str]]:
        """Returns the outputs, and those of them that a wildcard matched."""
        request = self._request
        asked = ["*"] if request.columns is None else request.columns
        check_columns(asked)
        every = self.names.top_level if request.schema is None else [*self._saved]
        names: dict[str, None] = {}
        matched: dict[str, None] = {}
        for name in asked:
            is_known = name in self._saved or name in self.names.paths
            if name == "*" and name not in self._saved:
                matched |= dict.fromkeys(every)
                is_checked = request.empty_fields == "drop"
                for unsaved in (
                    () if is_checked else (each for each in self.names.top_level if each not in matched)
                ):
                    self._warn(f"{unsaved!r} is mapped, but is left out: the saved schema does not have it.")
            elif name.startswith("-") and not is_known:
                is_wildcard = "*" in name and name[1:] not in self.names.paths
                self._left_out.update(
                    self.names.matching(name[1:])
                    if is_wildcard
                    else [self.names.check(name[1:], " to leave out")]
                )
            elif "*" in name and not is_known:
                found = outermost_matches(name, every) if self._saved else self.names.matching(name)
                if not found:
                    raise no_match(name)
                matched |= dict.fromkeys(found)
            else:
                if name not in self._saved and self.names.check(name, "") and request.schema is not None:
                    raise InvalidRequest(
                        f"The saved schema has no column {name!r}; leave it out of 'columns'."
                    )
                names[name] = None
                self._named.add(name)
                continue
            names |= matched
        return self._without_left_out(names, matched, asks_for_any=bool(asked))

    def _without_left_out(
        self, names: dict[str, None], matched: dict[str, None], asks_for_any: bool
    ) -> tuple[list[str], list[str]]:
        request = self._request
        if request.values == "source" and request.schema is None and (matched or not names):
            self._left_out |= self._aliases() - self._named
        self._leave_out_emptied()
        if asks_for_any and not names:
            names = matched = dict.fromkeys(self.names.top_level if request.schema is None else self._saved)
            self._has_star = True
        order = names if request.schema is None else [name for name in self._saved if name in names]
        outputs = [name for name in order if name not in self._left_out]
        outputs = [n for n in outputs if n in self._named or self._left_out.isdisjoint(ancestors(n))]
        return outputs, [name for name in outputs if name in matched]

    @cached_property
    def _foresees_unmapped(self) -> bool:
        """Whether a mapping leaves room for more than its fields, or a field is text only to merge them."""
        kinds: dict[str, set[Kind]] = {}
        for mapping in self._mappings:
            for path, field in mapping.by_path.items():
                kinds.setdefault(path, set()).add(field.kind)
        mixed = (each for path, each in kinds.items() if not each <= TEXTS and path not in self._types)
        is_printed = any(reduce(widen, each) is Kind.STRING for each in mixed)
        return is_printed or any(each.allows_unmapped for each in self._mappings)

    def _aliases(self) -> set[str]:
        """Returns the paths that are an alias wherever they are mapped, which no document may hold."""
        aliases = {path for mapping in self._mappings for path in mapping.aliases}
        return {
            p for p in aliases if all(p in each.aliases or p not in each.by_path for each in self._mappings)
        }

    def _unsaved(self) -> list[str]:
        """Returns the mapped members of the saved structs that these lack."""
        structs = (each for name in self.outputs for each in self._saved[name].walk() if each.children)
        members = (
            f"{struct.path}.{name}"
            for struct in structs
            for mapping in self._mappings
            if struct.path in mapping.by_path
            for name in mapping.by_path[struct.path].children.keys() - {each.name for each in struct.children}
        )
        tops = [name for name in self.names.top_level if name not in self._saved] if self._has_star else []
        return [path for path in (*tops, *sorted(set(members))) if path not in self._left_out]

    def _leave_out_emptied(self) -> None:
        """Leaves out each object whose members are all left out, since few formats can hold such a struct."""
        above = {each for path in self._left_out for each in ancestors(path)}
        for path in sorted(above, key=len, reverse=True):
            fields = [mapping.by_path[path] for mapping in self._mappings if path in mapping.by_path]
            members = {f"{path}.{name}" for field in fields for name in field.children}
            all_objects = all(field.children or field.mapped_type in OBJECT_TYPES for field in fields)
            if members and all_objects and members <= self._left_out:
                self._left_out.add(path)

    def _warn_of_unmapped(self) -> None:
        for mapping in self._mappings:
            for name, column in mapping.renamed.items():
                self._warn(f"The mapped field {name!r} is the column {column!r}, since its name is taken.")
            for path in () if self._is_whole or UNMAPPED in self.outputs else mapping.undynamic:
                place = f"under {path!r}" if path else "at the top level"
                self._warn(
                    f"The mapping leaves new fields out {place}, as dynamic: false does, so documents may "
                    f"hold fields that no column shows; the column {UNMAPPED!r} has them."
                )

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings and len(self.warnings) < _MOST_WARNINGS:
            self.warnings.append(warning)
