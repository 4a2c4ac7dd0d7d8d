"""The columns that a request names, with their types over all of its indexes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from flight_server.planning.external.table import FilesMapping
from flight_server.schema.binding import Binder, Lists, list_witness
from flight_server.schema.columns import METADATA_KINDS, Column, Origin, separate_reads
from flight_server.schema.mapping import OBJECT_TYPES, IndexMapping, ancestors
from flight_server.schema.saved import check_fit, declared_lists, saved_shapes
from flight_server.sources.lists import Probe, Witness
from shardflight.errors import InvalidRequest, suggest
from shardflight.request import Request, Values

MAX_COLUMNS = 20_000


class Names:
    """Every path that some mapping has, and the metadata columns."""

    def __init__(self, mappings: Sequence[IndexMapping]) -> None:
        metadata = () if any(isinstance(each, FilesMapping) for each in mappings) else METADATA_KINDS
        self.paths = dict.fromkeys([*(path for each in mappings for path in each.by_path), *metadata])
        fields = dict.fromkeys(name for each in mappings for name in each.fields)
        hinted = [name for each in mappings for name in each.column_order if name in fields]
        self.top_level = list(dict.fromkeys([*hinted, *fields]))

    def check(self, path: str, role: str) -> str:
        if path not in self.paths:
            raise InvalidRequest(f"There is no column {path[:200]!r}{role}.{suggest(path, self.paths)}")
        return path


class ColumnChoice:
    def __init__(self, request: Request, mappings: Sequence[IndexMapping]) -> None:
        self._mappings = mappings
        self._values = request.values
        self._saved = {} if request.schema is None else saved_shapes(request.schema)
        self._left_out: set[str] = set()
        self.names = Names(mappings)
        self.warnings: list[str] = []
        self.outputs = self._expand(request)
        arrays = frozenset(self.names.check(path, " to read as a list") for path in request.arrays)
        self.declared = Lists(arrays | declared_lists(self._saved))
        if request.columns is None or "*" in request.columns:
            self._warn_of_unmapped()

    def binder(self, found: Lists) -> Binder:
        return Binder(self._mappings, self._values, self.declared | found, self._left_out)

    def shapes(self, binder: Binder, names: Iterable[str]) -> dict[str, Column]:
        return {name: self._shape(binder, name) for name in names}

    def _shape(self, binder: Binder, name: str) -> Column:
        saved = self._saved.get(name)
        if saved is None:
            return binder.shape(name)
        if name in self.names.paths:
            for path in check_fit(binder.shape(name), saved):
                self._warn(f"{path!r} is mapped, but is left out: the saved schema does not have it.")
        return saved

    def _expand(self, request: Request) -> list[str]:
        asked = ["*"] if request.columns is None else request.columns
        if len(asked) > MAX_COLUMNS:
            raise InvalidRequest(f"'columns' has {len(asked):,} names, over the limit of {MAX_COLUMNS:,}.")
        names: dict[str, None] = {}
        for name in asked:
            if name in self._saved:
                names[name] = None
            elif name == "*":
                names |= dict.fromkeys(self.names.top_level if request.schema is None else self._saved)
                for unsaved in (each for each in self.names.top_level if each not in names):
                    self._warn(f"{unsaved!r} is mapped, but is left out: the saved schema does not have it.")
            elif name.startswith("-") and name not in self.names.paths:
                self._left_out.add(self.names.check(name[1:], " to leave out"))
            else:
                names[self.names.check(name, "")] = None
                if request.schema is not None:
                    raise InvalidRequest(
                        f"The saved schema has no column {name!r}; leave it out of 'columns'."
                    )
        self._leave_out_emptied()
        if self._left_out and not names:
            names = dict.fromkeys(self.names.top_level)
        order = names if request.schema is None else [name for name in self._saved if name in names]
        return [name for name in order if name not in self._left_out]

    def _leave_out_emptied(self) -> None:
        """An object goes with its last member: few formats can hold a struct of none."""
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
            for path in mapping.undynamic:
                place = f"under {path!r}" if path else "at the top level"
                self._warn(
                    f"The mapping has dynamic: false {place}, so documents may hold fields that no column "
                    "shows; the column '_source' has them."
                )

    def _warn(self, warning: str) -> None:
        if warning not in self.warnings:
            self.warnings.append(warning)


def probe_for(columns: Iterable[Column], mapping: IndexMapping, values: Values) -> Probe:
    """What must be asked of an index to know which of these bound columns are lists."""
    witnesses: dict[str, Witness] = {}
    sampled = []
    for read in separate_reads(columns).values():
        if read.origin is Origin.METADATA:
            continue
        settled = not read.children
        for column in read.walk():
            field = mapping.by_path.get(column.path)
            if field is None or column.children or column.is_list or column.origin is Origin.CONSTANT:
                continue
            witness = list_witness(field, values)
            if witness is not None:
                member = "" if column is read else column.path
                earlier = witnesses.get(witness.path)
                if earlier is None or not earlier.member:
                    witnesses[witness.path] = Witness(witness.path, witness.nested_in, member)
            sees_all = witness is not None and witness.ignore_above is None and not witness.may_be_unindexed
            settled &= (
                sees_all and witness is not None and (witness.faithful or witness.mapped_type != "keyword")
            )
        if not settled and read.origin in (Origin.SOURCE, Origin.EITHER):
            sampled.append(read)
    return Probe(tuple(witnesses.values()), tuple(sampled))
