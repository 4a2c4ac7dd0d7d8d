"""The kernel takes members out of `_source` by their bytes, however the JSON is spelled."""

import json
import random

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
    kinds = [None, True, -1.5e30, rng.choice(TEXTS)]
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
