"""The column `_unmapped`: the part of each document that the other columns cannot hold.

To put a document together, objects merge member by member, and any other value here replaces the columns'.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from flight_server.core.buffers import Mask, Positions, as_mask, first_bytes, offsets_from, patched, spread
from flight_server.index.columns import Column
from flight_server.index.documents.casting import fit_float32
from flight_server.index.documents.cells import (
    NO_CELLS,
    JsonCells,
    flattened,
    members_by_name,
    opened,
    other_members,
)
from flight_server.index.documents.values import apart_from_namesakes, leaf_values, spelled_out
from flight_server.index.kinds import GEOMETRIES, Kind

_FINER_THAN_MILLISECONDS = r"[.,]\d{3}0*[1-9]|^\"?-?\d{11,}\.0*[1-9]"
_DIGITS_OF_A_DOUBLE = 17
_LONGER_THAN_A_DOUBLE = r"^\"?-?[0.]*[1-9](\.?\d){16}[0.]*[1-9]"
_NUMBER = r"\"?[-+.\deE]+\"?"
# A height, an envelope, or a member that WKB has no place for.
_MORE_THAN_WKB = (
    rf"(?i)\[{_NUMBER},{_NUMBER},{_NUMBER}\]|[(,\"]\s*{_NUMBER}(\s+{_NUMBER}){{2}}|^{_NUMBER}(,\s*{_NUMBER}){{2}}$"
    r"|envelope|bbox|\"(crs|orientation|properties|z)\":"
)
_LOSSES = {
    Kind.DATE: _FINER_THAN_MILLISECONDS,
    **dict.fromkeys(GEOMETRIES, _MORE_THAN_WKB),
}


def unmapped_texts(covered: Sequence[Column], documents: JsonCells, size: int) -> pa.Array:
    """Returns a JSON object for each of `size` owners, or null where the columns hold everything."""
    texts, owners = zip(*_members(covered, documents, size, ""), strict=True)
    order = np.argsort(joined := np.concatenate(owners), kind="stable")
    return _enclosed("{", pa.concat_arrays(texts).take(order), joined[order], size, "}")


def _members(
    covered: Sequence[Column], objects: JsonCells, size: int, prefix: str
) -> Iterator[tuple[pa.Array, Positions]]:
    """Yields texts `"key":value` and their owners. Without subobjects, a key is `prefix` and a name."""
    columns = {column.name: column for column in covered if "." not in column.name}
    dotted: dict[str, list[Column]] = {name: [] for name in columns}
    for column in (each for each in covered if "." in each.name):
        head, _, tail = column.name.partition(".")
        dotted.setdefault(head, []).append(msgspec.structs.replace(column, name=tail))
    others = other_members(objects, dotted)
    opening = msgspec.json.encode(prefix).decode()[:-1]
    yield pc.utf8_replace_slice(others.texts, 0, 1, opening) if prefix else others.texts, others.owners
    for name, cells in members_by_name(objects, [*dotted]).items() if len(objects) else ():
        if not len(cells):
            continue
        own, below = columns.get(name), NO_CELLS
        if own is not None and own.field is not None:
            cells, below = apart_from_namesakes(own.field, cells)
        elif own is None:
            items = flattened(cells)
            cells, below = items.where(~items.starting("{")), items.where(items.starting("{"))
            own = Column(name, name, Kind.STRING)  # no column holds a value of this name
        if len(below):
            yield from _members(dotted[name], below, size, f"{prefix}{name}.")
        if len(cells) and (rest := _rest(own, cells, size)).null_count < size:
            key = msgspec.json.encode(prefix + name).decode()
            texts = pc.binary_join_element_wise(key, rest.drop_null(), ":")
            yield texts, np.flatnonzero(as_mask(rest.is_valid()))


def _rest(column: Column, cells: JsonCells, size: int) -> pa.Array:
    rest, is_whole = pa.nulls(size, pa.string()), np.zeros(size, np.bool_)
    if column.field is not None and column.field.has_null_value:
        # The cluster indexes such a null, and a missing value it does not.
        items = flattened(cells)
        is_whole[items.owners[items.starting("n")]] = True
    cells = cells.where(~cells.starting("n") | is_whole[cells.owners])
    if column.kind is Kind.STRING and column.field is None:
        is_whole[cells.owners] = True  # the text does not tell what kind of value it stands for
    elif column.kind is not Kind.OBJECT and column.field is not None:
        is_whole[_changed(column, cells)] = True
    elif column.kind is Kind.OBJECT:
        items = spelled_out(column.mapped.mapped_type, flattened(cells))
        is_object = items.starting("{")
        rest = unmapped_texts(column.children, items.where(is_object), size)
        is_whole[items.owners[~is_object & ~items.starting("n")]] = True
        # The members of a list cannot be merged by name, and a struct of lists forgets their pairs.
        is_listed = np.full(size, column.is_list)
        is_listed[cells.owners[cells.starting("[")]] = True
        is_whole |= is_listed & as_mask(rest.is_valid())
        if not column.is_list:
            is_whole |= np.bincount(items.owners[~items.fragment], minlength=size) > 1
    if column.kind not in (Kind.JSON, Kind.VECTOR, *GEOMETRIES):
        is_whole[_with_nested_lists(cells)] = True
    if not is_whole.any():
        return rest
    cells, places = cells.where(is_whole[cells.owners]), np.flatnonzero(is_whole)
    is_alone = np.bincount(cells.owners, minlength=size)[places] == 1
    lists = _enclosed("[", cells.texts, cells.owners, size, "]").take(places)
    return patched(
        rest, places, pc.if_else(is_alone, cells.texts.take(cells.owners.searchsorted(places)), lists)
    )


def _changed(column: Column, cells: JsonCells) -> Positions:
    """Returns the owners of the values that this leaf's column would lose or change."""
    field = column.mapped
    if field.kind is Kind.JSON or not len(cells):
        return cells.owners[:0]
    if field.kind is Kind.VECTOR:
        numbers = flattened(cells.where(cells.starting("[")))
        return numbers.owners[~as_mask(fit_float32(numbers.texts.cast(pa.float64())))]
    if field.kind is Kind.STRING and not column.verbatim:
        items = flattened(cells)
        return items.owners[items.starting("{")]
    changed: Mask
    if _surely_convert(column, cells):
        items, changed = cells, np.zeros(len(cells), np.bool_)
    else:
        items, values = leaf_values(column, cells)
        changed = as_mask(values.is_null()) & (first_bytes(items.texts) != ord("n"))
    if column.kind is Kind.FLOAT64:
        long = np.flatnonzero(as_mask(pc.greater(pc.binary_length(items.texts), _DIGITS_OF_A_DOUBLE)))
        changed[long] |= as_mask(pc.match_substring_regex(items.texts.take(long), _LONGER_THAN_A_DOUBLE))
    elif pattern := _LOSSES.get(column.kind):
        changed |= as_mask(pc.match_substring_regex(items.texts, pattern))
    dotted = cells.owners[cells.fragment] if field.kind not in GEOMETRIES else cells.owners[:0]
    return np.concatenate([items.owners[changed], dotted])


def _surely_convert(column: Column, cells: JsonCells) -> bool:
    """Returns whether each cell is one value that the cluster parsed, so it need not be converted here."""
    field = column.mapped
    if field.mapped_type not in ("date", "ip", "geo_point") or column.kind is not field.kind:
        return False
    if column.verbatim or field.ignore_malformed or field.may_be_unindexed or cells.fragment.any():
        return False
    # Only a longer text cannot be "" or {}.
    return not cells.starting("[").any() and pc.min(pc.binary_length(cells.texts)).as_py() > len("{}")


def _with_nested_lists(cells: JsonCells) -> Positions:
    arrays = cells.where(cells.starting("["))
    if not len(arrays) or not pc.any(pc.match_substring_regex(arrays.texts, r"^\[\[|,\[")).as_py():
        return cells.owners[:0]
    elements = opened(arrays, arrays.starting("["))
    return elements.owners[elements.starting("[")]


def _enclosed(opening: str, texts: pa.Array, owners: Positions, size: int, closing: str) -> pa.Array:
    """Returns each owner's texts between brackets, or null where it has none."""
    if not len(owners):
        return pa.nulls(size, pa.string())
    places, counts = np.unique(owners, return_counts=True)
    joined = pc.binary_join(pa.ListArray.from_arrays(pa.array(offsets_from(counts)), texts), ",")
    return spread(pc.binary_join_element_wise(opening, joined, closing, ""), places, size)
