"""Builds columns from documents, level by level. Its cost follows the values, not the mapping's width."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.core.buffers import Mask, as_mask, validity
from flight_server.index.columns import DROPPED_CHECK, UNMAPPED, UNMAPPED_CHECK, Column, constant_values
from flight_server.index.documents.casting import are_fractions
from flight_server.index.documents.cells import NO_CELLS, JsonCells, flattened, members_by_name
from flight_server.index.documents.picked import Path, Picked, member_paths, path_of
from flight_server.index.documents.repair import valid_json, without_lone_surrogates
from flight_server.index.documents.unmapped import unmapped_texts
from flight_server.index.documents.values import apart_from_namesakes, leaf_values, spelled_out, value_starts
from flight_server.index.kinds import WHOLE_NUMBERS, Kind
from flight_server.index.shaping import as_lists, as_scalars, widened
from flight_server.index.unforeseen import Unforeseen

_NO_VALUES = pa.array(["null", '""', "[]", "{}"])


def convert_documents(
    columns: Sequence[Column], documents: pa.Array | Picked, unforeseen: Unforeseen
) -> dict[str, pa.Array]:
    """Returns arrays by column path. Those whose paths it notes in `unforeseen` are incomplete.

    `documents` is a string array of `_source` texts, unless their members have been picked already.
    """
    if not columns:
        return {}
    picked = documents if isinstance(documents, Picked) else Picked.nothing_of(documents)
    roots, size, arrays = picked.cells(), picked.size, {}
    fields = [column for column in columns if column.field is not None]
    paths = [path_of(column)[:-1] if column.mapped.spelled_in else path_of(column) for column in fields]
    dropped = {tuple(path.split(".")): leaves for each in columns for path, leaves in each.dropped.items()}
    found = _gather(roots, [*paths, *dropped])
    for column, path in zip(fields, paths, strict=True):
        cells = found.get(path, NO_CELLS)
        if column.mapped.spelled_in:
            objects, name = spelled_out(column.mapped.spelled_in, flattened(cells)), path_of(column)[-1:]
            cells = _gather(objects.where(objects.starting("{")), [name]).get(name, NO_CELLS)
        arrays[column.path] = _build(column, cells, size, unforeseen)
    for path in found.keys() & dropped.keys():
        _check_dropped(path, dropped[path], found[path], unforeseen)
    for column in columns:
        if column.path in (UNMAPPED, UNMAPPED_CHECK):
            texts = unmapped_texts(column.covered, roots, size)
            if column.path == UNMAPPED:
                arrays[UNMAPPED] = widened(column, without_lone_surrogates(texts))
            elif texts.null_count < size:
                unforeseen.fields[UNMAPPED] = int(as_mask(texts.is_valid()).argmax())
        if column.path in (UNMAPPED_CHECK, DROPPED_CHECK):
            arrays[column.path] = pa.nulls(size)
    return arrays


def source_column(documents: pa.Array) -> pa.Array:
    """The documents as the `_source` column: as they were sent, but valid JSON."""
    return pa.ExtensionArray.from_storage(pa.json_(), valid_json(documents) if len(documents) else documents)


def _gather(objects: JsonCells, paths: Collection[Path]) -> dict[Path, JsonCells]:
    """Returns the cells at each of the paths below the objects that has any, through lists on the way."""
    if not len(objects) or not paths:
        return {}
    rests: dict[str, set[Path]] = defaultdict(set)
    for path in paths:
        rests[path[0]].add(path[1:])
    found: dict[Path, JsonCells] = {}
    for name, cells in members_by_name(objects, list(rests)).items():
        if len(cells):
            found[(name,)] = cells
            if deeper := rests[name] - {()}:
                inner = flattened(cells)
                below = _gather(inner.where(inner.starting("{")), deeper)
                found |= {(name, *rest): each for rest, each in below.items()}
    return found


def _check_dropped(path: Path, leaves: Sequence[str], cells: JsonCells, unforeseen: Unforeseen) -> None:
    below = {tuple(leaf.split("."))[len(path) :]: leaf for leaf in leaves}
    items = flattened(cells)
    found: dict[Path, JsonCells] = (
        {(): items} if () in below else _gather(items.where(items.starting("{")), below)
    )
    for rest in found.keys() & below.keys():
        values = flattened(found[rest])
        if len(rows := values.rows[~values.starting("n")]):
            unforeseen.fields[below[rest]] = int(rows[0])


def _build(column: Column, cells: JsonCells, size: int, unforeseen: Unforeseen) -> pa.Array:
    """Returns a value or a list for each of `size` owners."""
    cells, _ = apart_from_namesakes(column.mapped, cells)
    if not len(cells) or not len(cells := cells.where(~cells.starting("n"))):
        return pa.nulls(size, column.arrow_field.type)
    if column.kind is Kind.OBJECT:
        items, values = _structs(column, flattened(cells), unforeseen)
    else:
        items, values = leaf_values(column, cells)
        values = widened(column, values)
    if values.null_count:
        _note_misfits(column, items.where(as_mask(values.is_null())), unforeseen)
    if column.is_list:
        present = np.zeros(size, np.bool_)
        present[cells.owners[cells.starting("[")]] = True
        present[items.owners[as_mask(values.is_valid())] if values.null_count else items.owners] = True
        return as_lists(column, values, items.owners, present)
    array, surplus = as_scalars(column, values, items.owners, size)
    if surplus is not None:
        unforeseen.lists.setdefault(column.path, int(items.rows[surplus]))
    return array


def _note_misfits(column: Column, nulls: JsonCells, unforeseen: Unforeseen) -> None:
    """Records which of `nulls`, the cells that gave no value, the column should have held."""
    field = column.mapped
    nulls = nulls.where(~as_mask(pc.is_in(nulls.texts, _NO_VALUES)))
    if not len(nulls):
        return
    if column.verbatim and column.kind in WHOLE_NUMBERS and not column.given_type:
        fractions: Mask = are_fractions(nulls.texts)
        if fractions.any():
            unforeseen.fractions.setdefault(column.path, int(nulls.rows[fractions.argmax()]))
            return
    # The cluster accepted every value under this mapping, so one that gives no value here gave it none.
    is_doubtful = column.verbatim or (
        field.may_be_unindexed and (field.searchable or not field.parent_of_multi)
    )
    if (is_doubtful or field.ignore_malformed) and not column.lenient:
        kind = "an object" if column.kind is Kind.OBJECT else str(column.value_type)
        unforeseen.misfits.setdefault(column.path, (int(nulls.rows[0]), nulls.texts[0].as_py(), kind))


def _structs(column: Column, elements: JsonCells, unforeseen: Unforeseen) -> tuple[JsonCells, pa.Array]:
    """Returns one struct for each object. Fragments join the object beside them."""
    elements = spelled_out(column.mapped.mapped_type, elements)
    begins = value_starts(elements)
    size = int(np.count_nonzero(begins))
    slots = np.arange(size) if size == len(begins) else np.cumsum(begins) - 1
    objects = replace(elements, owners=slots).where(elements.starting("{"))
    paths = member_paths(column)
    found: Mapping[Path, JsonCells] = _gather(objects, paths.values())
    members = [
        _build(child, found.get(paths[child.name], NO_CELLS), size, unforeseen)
        if child.name in paths
        else constant_values(child, size)
        for child in column.children
    ]
    present = np.zeros(size, np.bool_)
    present[objects.owners] = True
    return elements.where(begins), pa.Array.from_buffers(
        column.value_type, size, [validity(present)], children=members
    )
