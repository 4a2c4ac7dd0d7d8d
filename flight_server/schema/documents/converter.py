"""Builds columns from documents, level by level."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.schema.buffers import Mask, Positions, as_mask, holds_byte, patched
from flight_server.schema.columns import Column, constant_values
from flight_server.schema.documents import scalars
from flight_server.schema.documents.cells import NO_CELLS, Cells, flattened, members_by_name, opened
from flight_server.schema.documents.leaves import convert_leaves, vectors
from flight_server.schema.documents.picked import Path, Picked, member_paths, path_of
from flight_server.schema.documents.repair import valid_json, without_lone_surrogates
from flight_server.schema.kinds import Kind
from flight_server.schema.mapping import SPELLED_OBJECTS, Field
from flight_server.schema.shaping import as_lists, as_scalars, widened


@dataclass
class Converted:
    """Arrays by column path, and for each path that turned out to hold a list, a row where it does."""

    arrays: dict[str, pa.Array] = field(default_factory=dict)
    lists: dict[str, int] = field(default_factory=dict)

    def add(self, other: Converted) -> None:
        self.arrays |= other.arrays
        self.lists |= other.lists


def convert_documents(columns: Sequence[Column], documents: pa.Array | Picked) -> Converted:
    """`documents` is a string array of `_source` texts, unless their members have been picked already."""
    if not columns:
        return Converted()
    picked = documents if isinstance(documents, Picked) else Picked.nothing_of(documents)
    paths = [path_of(column)[:-1] if column.mapped.spelled_in else path_of(column) for column in columns]
    found = _below(picked.cells(list(dict.fromkeys(path[0] for path in paths))), paths)
    converted = Converted()
    for column, path in zip(columns, paths, strict=True):
        cells = found[path]
        if column.mapped.spelled_in:
            objects, name = _spelled_out(column.mapped.spelled_in, flattened(cells)), path_of(column)[-1:]
            cells = _gather(objects.where(objects.starting("{")), [name])[name]
        converted.arrays[column.path] = _build(column, cells, picked.size, converted.lists)
    return converted


def source_column(documents: pa.Array) -> pa.Array:
    """The documents as the `_source` column: as they were sent, but valid JSON."""
    return pa.ExtensionArray.from_storage(pa.json_(), valid_json(documents) if len(documents) else documents)


def _gather(objects: Cells, paths: Collection[Path]) -> dict[Path, Cells]:
    """The cells at each path below the objects, through any lists on the way."""
    if not len(objects):
        return dict.fromkeys(paths, NO_CELLS)
    return _below(members_by_name(objects, list(dict.fromkeys(path[0] for path in paths))), paths)


def _below(members: Mapping[str, Cells], paths: Iterable[Path]) -> dict[Path, Cells]:
    rests: dict[str, set[Path]] = defaultdict(set)
    for path in paths:
        rests[path[0]].add(path[1:])
    found: dict[Path, Cells] = {}
    for name, cells in members.items():
        found[(name,)] = cells
        if deeper := rests[name] - {()}:
            inner = flattened(cells)
            below = _gather(inner.where(inner.starting("{")), deeper)
            found |= {(name, *rest): each for rest, each in below.items()}
    return found


def _build(column: Column, cells: Cells, size: int, lists: dict[str, int]) -> pa.Array:
    """A value or a list for each of `size` owners. A scalar column with too many is noted in `lists`."""
    cells = cells.where(~cells.starting("n"))
    if not len(cells):
        return pa.nulls(size, column.arrow_field.type)
    if column.kind is Kind.OBJECT:
        items, values = _structs(column, flattened(cells), lists)
    else:
        items, values = _leaves(column.mapped, cells)
        values = widened(column, values)
    if column.is_list:
        present = np.zeros(size, np.bool_)
        present[cells.owners[cells.starting("[")]] = True
        present[items.owners[as_mask(values.is_valid())]] = True
        return as_lists(column, values, items.owners, present)
    array, surplus = as_scalars(column, values, items.owners, size)
    if surplus is not None:
        lists.setdefault(column.path, int(items.rows[surplus]))
    return array


def _leaves(field: Field, cells: Cells) -> tuple[Cells, pa.Array]:
    if field.kind is Kind.JSON:
        items = _merged(cells)
        return items, without_lone_surrogates(items.texts)
    if field.kind is Kind.VECTOR:
        return cells, vectors(field, cells.texts)
    if field.kind is Kind.POINT:
        return _points(field, _merged(cells))
    items = flattened(cells)
    items = _merged(items) if field.kind is Kind.SHAPE else items.where(~items.fragment)
    return items, convert_leaves(field, items.texts)


def _points(field: Field, cells: Cells) -> tuple[Cells, pa.Array]:
    """Unlike other lists, a list of points holds no list: an array in it is one point's numbers."""
    is_list = cells.starting("[")
    if is_list.any():
        is_list &= ~as_mask(pc.match_substring_regex(cells.texts, r"^\[[-0-9]"))
    items = opened(replace(cells, owners=np.arange(len(cells))), is_list)
    values = convert_leaves(field, items.texts)
    if (listed_arrays := items.starting("[") & is_list[items.owners]).any():
        # Only an array that stands alone may quote its latitude.
        values = pc.if_else(listed_arrays & holds_byte(items.texts, b'"'), None, values)
    if values.null_count and field.ignore_malformed:
        # The cluster ignores a whole list of points for one that is null or malformed.
        values = pc.if_else(np.isin(items.owners, items.owners[as_mask(values.is_null())]), None, values)
    return replace(items, owners=cells.owners.take(items.owners)), values


def _structs(column: Column, elements: Cells, lists: dict[str, int]) -> tuple[Cells, pa.Array]:
    """One struct for each object. Fragments join the object beside them."""
    if column.mapped.mapped_type in SPELLED_OBJECTS:
        elements = _spelled_out(column.mapped.mapped_type, elements)
    begins = _value_starts(elements)
    slots, size = np.cumsum(begins) - 1, int(begins.sum())
    objects = replace(elements, owners=slots).where(elements.starting("{"))
    paths = member_paths(column)
    found = _gather(objects, paths.values()) if paths else {}
    members = [
        _build(child, found[paths[child.name]], size, lists)
        if child.name in paths
        else constant_values(child, size)
        for child in column.children
    ]
    missing = np.ones(size, np.bool_)
    missing[objects.owners] = False
    structs = pa.StructArray.from_arrays(members, fields=list(column.value_type), mask=pa.array(missing))
    return elements.where(begins), structs


def _spelled_out(mapped_type: str, cells: Cells) -> Cells:
    """Each string replaced by the object that it stands for."""
    quoted = np.flatnonzero(cells.starting('"'))
    if not len(quoted):
        return cells
    distinct = cells.texts.take(quoted).dictionary_encode()
    objects = pa.array([scalars.struct_text(mapped_type, cell) for cell in distinct.dictionary.to_pylist()])
    return replace(cells, texts=patched(cells.texts, quoted, objects.take(distinct.indices)))


def _value_starts(cells: Cells) -> Mask:
    """Where a new value begins: at each owner's first cell, and at each whole value after its first."""
    new_owner = np.ones(len(cells), np.bool_)
    if not cells.fragment.any():
        return new_owner
    new_owner[1:] = cells.owners[1:] != cells.owners[:-1]
    whole = ~cells.fragment
    wholes_before: Positions = np.cumsum(whole) - whole
    wholes_before_owner = np.maximum.accumulate(np.where(new_owner, wholes_before, 0))
    return np.asarray(new_owner | (whole & (wholes_before > wholes_before_owner)), np.bool_)


def _merged(cells: Cells) -> Cells:
    """Fragments written back into the object beside them, for values that are kept or parsed whole."""
    if not cells.fragment.any():
        return cells
    begins = _value_starts(cells)
    pairs = zip(np.cumsum(begins).tolist(), cells.texts.to_pylist(), strict=True)
    merged = [_merge([text for _, text in group]) for _, group in groupby(pairs, key=lambda pair: pair[0])]
    firsts = cells.where(begins)
    return Cells(pa.array(merged, pa.string()), firsts.owners, firsts.rows, np.zeros(len(merged), np.bool_))


def _merge(texts: list[str]) -> str:
    texts = [text for text in texts if text != "null"] or ["null"]
    if len(texts) == 1:
        return texts[0]
    if all(text[0] == "{" for text in texts):
        return "{" + ",".join(filter(None, (text[1:-1] for text in texts))) + "}"
    return "[" + ",".join(texts) + "]"
