"""Disk, REST and a model in memory, on drawn mappings, documents and histories.

SHARDFLIGHT_TEST_SEEDS=200 runs that many seeds.
"""

import os
import random

import pyarrow as pa
import pytest

from tests.support.matrix import ES8, ES9, unsupported_words
from tests.support.model import Model, are_several, shaped
from tests.support.reading import plain, read_both

SEEDS = range(int(os.environ.get("SHARDFLIGHT_TEST_SEEDS", "4")))
CODECS = ["default", "best_compression", "lz4", "zlib", "lucene_default"]


def create(make_index, model):
    codecs = CODECS[:2] if make_index.node.engine.elasticsearch else CODECS
    rng, settings = model.rng, {"codec": model.rng.choice(codecs)}
    if rng.random() < 0.4 and not any(map(model.is_nested, model.fields)):
        settings |= {"sort.field": "rank", "sort.order": "desc"}
    index = make_index(shards=rng.randint(1, 3), settings=settings, mappings=model.first_mapping())
    index.add({"types": model.mapping_document()})
    index.delete(["types"])
    return index


def live_a_while(index, model):
    rng = model.rng
    for _ in range(3):
        index.add({key: model.write(key) for key in map(str, rng.sample(range(80), 25))})
        doomed = rng.sample(sorted(model.documents), 6)
        index.delete(doomed)
        for key in doomed:
            del model.documents[key]
        rng.choice([index.flush, index.flush, index.refresh, index.forcemerge, lambda: None])()


def check_whole_documents(server, index, model, values):
    model = model.transferred() if values == "source" else model
    table, keys = read_both(server, index, values=values), sorted(model.documents)
    assert table["_id"].to_pylist() == keys
    unmapped = {"late"} if not model.late_is_mapped else set()
    names = set(table.column_names) | {"_unmapped"} if values == "source" else set(table.column_names)
    assert names == {"_id", "_unmapped" if values == "source" else "alias", *model.root.members} - unmapped
    for name in model.root.members.keys() - unmapped:
        kind, expected = model.whole_column(name, keys)
        assert table[name].type == kind, name
        assert plain(table[name]).to_pylist() == expected, (name, model.root.members[name].mapping)


def check_flat_columns(server, index, model, values):
    paths = {".".join(path): path for path in model.leaf_paths() if model.late_is_mapped or path != ("late",)}
    paths |= {
        f"{name}.{sub}": path for name, path in paths.items() for sub in model.fields[path][-1].multi_fields
    }
    paths["alias"] = model.alias
    if values == "indexed" and index.node.version in (ES8, ES9):
        # These two copy a keyword with JSON's backslashes still in it.
        paths = {name: path for name, path in paths.items() if path != ("copy",)}
    # With `_unmapped` beside them, columns may go without the values that they cannot hold.
    model, added = (model.transferred(), ["_unmapped"]) if values == "source" else (model, [])
    table, keys = read_both(server, index, [*paths, *added], values=values), sorted(model.documents)
    assert table["_id"].to_pylist() == keys
    for name, path in paths.items():
        leaf = model.fields[path][-1]
        rows = [model.flat_values(path, key, values == "indexed") for key in keys]
        is_list = pa.types.is_list(table[name].type)
        assert table[name].type == (pa.list_(leaf.type) if is_list else leaf.type), name
        is_indexed = values == "indexed" and leaf.doc_values and not model.is_nested(path)
        merges = is_indexed or model.merges_at(path)
        several = path in model.indexed_lists or any(are_several(leaf, row, merges) for row, _ in rows)
        # Beneath a list of objects, a member may be a list although no document has two.
        assert is_list == several or (is_list and (len(path) > 1 or values == "indexed")), name
        expected = [shaped(row, is_list, written_as_list) for row, written_as_list in rows]
        assert plain(table[name]).to_pylist() == expected, (name, values, leaf.mapping)


@pytest.mark.parametrize("seed", SEEDS)
def test_disk_rest_and_model_agree(server, make_index, seed):
    model = Model(random.Random(seed), unsupported_words(make_index.node.version))
    index = create(make_index, model)
    live_a_while(index, model)
    check_whole_documents(server, index, model, "exact")

    if model.strict:
        index.call("PUT", "/_mapping", {"properties": {"late": model.root.members["late"].mapping}})
        model.late_is_mapped = True
    live_a_while(index, model)
    for values in ("exact", "source"):
        check_whole_documents(server, index, model, values)
    for values in ("exact", "source", "indexed"):
        check_flat_columns(server, index, model, values)
    read_both(server, index, ["*", "_source"], values="indexed")
