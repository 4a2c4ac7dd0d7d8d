"""The kernel takes members out of `_source` by their bytes, however the JSON is spelled."""

import json
import random

import pyarrow.compute as pc
import pytest

from tests.support.reading import read_both

TEXTS = ["", "plain", 'a "quote"', "back\\", '\\"', "{[,:]}", "  ", "// /* */", "é€😀", "x" * 37, '"a":1,']
FIELDS = {"a": "text", "ab": "text", "é": "text", "o": {"properties": {"a": {"type": "text"}}}}


def spelled(rng, value):
    def gap():
        return "/* ,} */" if rng.random() < 0.005 else rng.choice(["", "", " ", "\t ", "\r"])

    if isinstance(value, dict):
        members = (f"{spelled(rng, key)}:{spelled(rng, member)}" for key, member in value.items())
        return f"{gap()}{{{','.join(members) or gap()}}}{gap()}"
    if isinstance(value, list):
        return f"{gap()}[{','.join(spelled(rng, each) for each in value)}]{gap()}"
    return gap() + json.dumps(value, ensure_ascii=rng.random() < 0.3) + gap()


def noise(rng, depth=0):
    number = round(rng.uniform(-1, 1) * 10 ** rng.randrange(18), rng.choice([None, 1, 9]))
    kinds = [None, True, -1.5e30, number, rng.choice(TEXTS)]
    if depth < 3:
        kinds += [[noise(rng, depth + 1) for _ in range(rng.randrange(3))], {"a": noise(rng, depth + 1)}]
    return rng.choice(kinds)


def test_members_are_found_in_any_spelling(server3, make_index3):
    rng = random.Random(1)
    expected, documents = [], {}
    for number in range(1500):
        row = {name: rng.choice([None, *TEXTS]) for name in ("a", "ab", "é", "o.a")}
        members = [(name, text) for name, text in row.items() if text is not None]
        members = [
            ("o", {"a": text}) if name == "o.a" and rng.random() < 0.8 else (name, text)
            for name, text in members
        ]
        members += [(name, noise(rng)) for name in rng.sample(["b", "aa", "b.c", "oo", 'q"'], 2)]
        rng.shuffle(members)
        documents[f"{number:04}"] = spelled(rng, dict(members)).removeprefix("/* ,} */")
        expected.append({"_id": f"{number:04}", **row})
    index = make_index3(FIELDS, documents, mappings={"dynamic": False})
    assert read_both(server3, index, ["a", "ab", "é", "o.a"]).to_pylist() == expected


def test_a_key_is_not_taken_for_one_that_stood_in_its_place_before(server3, make_index3):
    rng = random.Random(2)
    wanted = ["k" * length + "a" for length in (0, 4, 5, 12, 13, 20, 21, 40)]
    names = wanted + [name[:-1] + ending for name in wanted for ending in ("b", "aa")]
    keys, documents = rng.sample(names, 3), {}
    for number in range(600):
        if rng.random() < 0.3:
            keys[rng.randrange(3)] = rng.choice([name for name in names if name not in keys])
        documents[f"{number:03}"] = {key: f"{key} {number}"[-rng.choice([1, 50]) :] for key in keys}
    index = make_index3(dict.fromkeys(wanted, "text"), documents, mappings={"dynamic": False})
    expected = [{"_id": id_} | {name: each.get(name) for name in wanted} for id_, each in documents.items()]
    assert read_both(server3, index, wanted).to_pylist() == expected


TREE = {"a": None, "o": {"a": None, "p": {"a": None, "q": {"a": None, "b": None}}}, "r": {"a": None}}


def grown(rng, tree, odd):
    """Objects of the tree's shape. With `odd`, some lie in lists or are spelled with dotted keys."""
    members = {"other": noise(rng)}
    for name, below in tree.items():
        lot = rng.random()
        if lot < 0.15:
            continue
        if lot < 0.25:
            members[name] = None
        elif below is None:
            members[name] = rng.choice(TEXTS)
        elif odd and lot < 0.35:
            members[name] = [grown(rng, below, odd) for _ in range(rng.randrange(3))]
        elif odd and lot < 0.4:
            members |= {f"{name}.{key}": value for key, value in grown(rng, below, odd).items()}
        else:
            members[name] = grown(rng, below, odd) if lot < 0.9 else {}
    return dict(rng.sample([*members.items()], len(members)))


def mapped(tree):
    return {
        name: {"properties": mapped(below)} if below else {"type": "text"} for name, below in tree.items()
    }


def as_read(value, tree):
    return value if None in (value, tree) else {name: as_read(value.get(name), tree[name]) for name in tree}


@pytest.mark.parametrize("odd", [False, True])
def test_members_of_objects_are_picked_at_any_depth(server3, make_index3, odd):
    rng = random.Random(3)
    documents = {f"{number:03}": grown(rng, TREE, odd) for number in range(700)}
    texts = {id_: spelled(rng, each).removeprefix("/* ,} */") for id_, each in documents.items()}
    index = make_index3(mapped(TREE), texts, mappings={"dynamic": False})
    whole = read_both(server3, index)
    parts = read_both(server3, index, ["o.p.q.b", "o.p", "r.a"])
    if not odd:
        assert whole.to_pylist() == [{"_id": id_} | as_read(each, TREE) for id_, each in documents.items()]
        assert parts["o.p"] == pc.struct_field(whole["o"], "p")
