"""A sample has the documents that the hash of their ids chooses, however it is read."""

import base64
import hashlib
from random import Random

import pytest

import shardflight
from tests.support.reading import PATHS


def chosen(ids, fraction, seed):
    numbers = {each: int.from_bytes(hashlib.md5(f"{seed}:{each}".encode()).digest()[:8]) for each in ids}
    return sorted(each for each, number in numbers.items() if number < fraction * 2**64)


def test_a_sample_is_the_same_on_every_path(client, make_index):
    random = Random(5)
    # An engine stores an id as digits, as Base64 or as text.
    spellings = [
        str,
        "0{}".format,
        "ü {}".format,
        lambda _: base64.urlsafe_b64encode(random.randbytes(15)).decode(),
    ]
    values = {spellings[n % 4](n): n for n in range(1200)}
    documents = {id: {"n": n, "parts": [{"size": 1}, {"size": 2}]} for id, n in values.items()}
    index = make_index({"n": "long", "parts": {"type": "nested"}}, documents, shards=2)
    before = client.scan(index.name, sample=0.1, since="start", columns=["_id"]).to_changes()[1]
    changed = [*values][:300]
    index.add({id: documents[id] for id in changed[:200]})
    index.delete(changed[200:])
    index.refresh()
    values = {id: n for id, n in values.items() if id not in changed[200:]}

    for fraction, seed in [(0, 0), (0.02, 1), (0.25, 2**63 - 1), (0.7, 1), (1, 3)]:
        expected = chosen(values, fraction, seed)
        for path in PATHS:
            options = {"sample": {"fraction": fraction, "seed": seed}, "read": path}
            ids = client.scan(index.name, columns=["_id"], partitions=5, **options).to_table()["_id"]
            assert sorted(ids.to_pylist()) == expected
            top = client.scan(index.name, columns=["n"], where="n > 500", sort="n:desc", limit=9, **options)
            best = sorted((values[id] for id in expected if values[id] > 500), reverse=True)[:9]
            assert top.to_table()["n"].to_pylist() == best
            assert client.scan(index.name, columns=[], **options).to_table().num_rows == len(expected)

    changes = client.scan(index.name, sample=0.1, since=before, columns=["_id"]).to_changes()[0].to_pylist()
    assert sorted(row["_id"] for row in changes if row["_op"] != "delete") == chosen(changed[:200], 0.1, 0)
    with pytest.raises(shardflight.InvalidRequest, match="cursor"):
        client.scan(index.name, sample=0.2, since=before, columns=["_id"]).to_changes()
