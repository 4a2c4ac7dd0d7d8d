"""The cells at one path as the values that they stand for: lists opened, and fragments joined."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.core.buffers import Mask, Positions, as_mask, holds_byte, patched
from flight_server.index.columns import Column
from flight_server.index.documents import scalars
from flight_server.index.documents.casting import cast_leaves
from flight_server.index.documents.cells import NO_CELLS, JsonCells, flattened, opened
from flight_server.index.documents.leaves import convert_leaves, vectors
from flight_server.index.documents.repair import without_lone_surrogates
from flight_server.index.kinds import GEOMETRIES, KIND_OF_MAPPED_TYPE, Kind
from flight_server.index.mapping import SPELLED_OBJECTS, Field


def leaf_values(column: Column, cells: JsonCells) -> tuple[JsonCells, pa.Array]:
    """Returns each value's own cell, and the values. One that does not convert is null."""
    field = column.mapped
    if column.verbatim:
        items = flattened(cells)
        items = items.where(~items.fragment)
        return items, cast_leaves(field, column.value_type, items.texts)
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


def apart_from_namesakes(field: Field, cells: JsonCells) -> tuple[JsonCells, JsonCells]:
    """Returns a leaf's own cells, and the objects among them that hold other fields, as `a` holds `a.b`."""
    if not field.is_flat:
        return cells, NO_CELLS
    if KIND_OF_MAPPED_TYPE.get(field.mapped_type, Kind.JSON) in (Kind.JSON, *GEOMETRIES):
        return cells.where(~cells.fragment), cells.where(cells.fragment)
    while len(cells) and (is_mixed := cells.starting("[") & holds_byte(cells.texts, b"{")).any():
        cells = opened(cells, is_mixed)
    return cells.where(~cells.starting("{")), cells.where(cells.starting("{"))


def _points(field: Field, cells: JsonCells) -> tuple[JsonCells, pa.Array]:
    """Converts points. Unlike other lists, theirs holds no list: an array in it is one point's numbers."""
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


def spelled_out(mapped_type: str, cells: JsonCells) -> JsonCells:
    """Returns each string replaced by the object that it stands for."""
    if mapped_type not in SPELLED_OBJECTS or not len(quoted := np.flatnonzero(cells.starting('"'))):
        return cells
    distinct = cells.texts.take(quoted).dictionary_encode()
    objects = pa.array([scalars.struct_text(mapped_type, cell) for cell in distinct.dictionary.to_pylist()])
    return replace(cells, texts=patched(cells.texts, quoted, objects.take(distinct.indices)))


def value_starts(cells: JsonCells) -> Mask:
    """Marks where a value begins: at each owner's first cell, and at each whole value after its first."""
    new_owner = np.ones(len(cells), np.bool_)
    if not cells.fragment.any():
        return new_owner
    new_owner[1:] = cells.owners[1:] != cells.owners[:-1]
    whole = ~cells.fragment
    wholes_before: Positions = np.cumsum(whole) - whole
    wholes_before_owner = np.maximum.accumulate(np.where(new_owner, wholes_before, 0))
    return np.asarray(new_owner | (whole & (wholes_before > wholes_before_owner)), np.bool_)


def _merged(cells: JsonCells) -> JsonCells:
    """Writes fragments back into the object beside them, for values that are kept or parsed whole."""
    if not cells.fragment.any():
        return cells
    begins = value_starts(cells)
    pairs = zip(np.cumsum(begins).tolist(), cells.texts.to_pylist(), strict=True)
    merged = [_merge([text for _, text in group]) for _, group in groupby(pairs, key=lambda pair: pair[0])]
    firsts = cells.where(begins)
    return JsonCells(
        pa.array(merged, pa.string()), firsts.owners, firsts.rows, np.zeros(len(merged), np.bool_)
    )


def _merge(texts: list[str]) -> str:
    texts = [text for text in texts if text != "null"] or ["null"]
    if len(texts) == 1:
        return texts[0]
    if all(text[0] == "{" for text in texts):
        return "{" + ",".join(filter(None, (text[1:-1] for text in texts))) + "}"
    return "[" + ",".join(texts) + "]"
