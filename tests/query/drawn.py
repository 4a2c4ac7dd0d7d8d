"""Indexes of drawn mappings, and the comparison of any engine's table with their model."""

import random
from itertools import islice

import pyarrow as pa

from tests.support.model import Model

_NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


class Drawn:
    def __init__(self, make_index, seed):
        model = Model(random.Random(seed))
        index = make_index(shards=2, mappings=model.first_mapping())
        index.add({"types": model.mapping_document()})
        index.delete(["types"])
        index.add({key: model.write(key) for key in map(str, range(30))})
        index.refresh()
        self.name = index.name
        self.keys = sorted(model.documents)
        self.columns = {name: model.whole_column(name, self.keys) for name in model.root.members}
        self.columns.pop("late", None)  # which is not mapped

    def check(self, table, engine, finest="ns"):
        """`finest` is the finest unit of time that the engine has."""
        assert set(table.column_names) == {"_id", "alias", *self.columns}, engine
        keys = table["_id"].to_pylist()
        assert sorted(keys) == self.keys, engine
        for name, (kind, expected) in self.columns.items():
            found = dict(zip(keys, _values(table[name].combine_chunks()), strict=True))
            wanted = [_in_nanoseconds(each, kind, _NANOSECONDS[finest]) for each in expected]
            assert [found[key] for key in self.keys] == wanted, (engine, name, kind)


def _values(array):
    """Plain values, with times as nanoseconds."""
    kind = array.type
    if isinstance(kind, pa.BaseExtensionType):
        return _values(array.storage)
    present = array.is_valid().to_pylist()
    if pa.types.is_timestamp(kind):
        return [each and each * _NANOSECONDS[kind.unit] for each in array.cast(pa.int64()).to_pylist()]
    if pa.types.is_struct(kind):
        members = zip(*map(_values, array.flatten()), strict=True)
        found = [dict(zip(kind.names, each, strict=True)) for each in members]
    elif pa.types.is_nested(kind):
        items = iter(_values(array.flatten()))
        found = [list(islice(items, length or 0)) for length in array.value_lengths().to_pylist()]
    else:
        return array.to_pylist()
    return [each if is_valid else None for each, is_valid in zip(found, present, strict=True)]


def _in_nanoseconds(value, kind, step):
    if value is None:
        return None
    if pa.types.is_struct(kind):
        return {each.name: _in_nanoseconds(value.get(each.name), each.type, step) for each in kind}
    if pa.types.is_list(kind):
        return [_in_nanoseconds(each, kind.value_type, step) for each in value]
    return value * _NANOSECONDS[kind.unit] // step * step if pa.types.is_timestamp(kind) else value
