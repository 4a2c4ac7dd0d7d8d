"""Each way in which Lucene packs doc values and stored fields, read in bulk, against what was written."""

import base64

import numpy as np
import pyarrow as pa
import pytest

from tests.support.reading import read

ROWS = 36_000


def columns():
    """Over two of Lucene's blocks of 16,384 values, so that blocks can differ in width."""
    random, n = np.random.default_rng(3), np.arange(ROWS)
    made = {f"bits{bits}": random.integers(0, 2**bits, ROWS) - 5 for bits in (1, 2, 4, 12, 20, 28, 40, 56)}
    made |= {
        "n": n,
        "whole": random.integers(-(2**63), 2**63 - 1, ROWS),
        "constant": np.full(ROWS, -7),
        "table": random.choice([-(2**62), 3, 2**50, 17], ROWS),
        "multiples": random.integers(-3000, 3000, ROWS) * 86_400_000,
        "blocks": np.where(n < 16_384, 42, np.where(n < 32_768, n % 300, random.integers(0, 2**50, ROWS))),
    }
    arrays = {name: pa.array(values) for name, values in made.items()}
    arrays |= {
        "short": pa.array([f"{each:x}" for each in made["bits12"]]),
        "fifteen": pa.array(["é" * 7 + "a"] * ROWS),
    }
    arrays["long"] = pa.array(["x" * (each % 40) + str(each) for each in made["bits20"]])
    for name, share in (("bits28", 0.001), ("blocks", 0.03), ("bits20", 0.5), ("short", 0.97)):
        arrays[f"sparse_{name}"] = pa.array(arrays[name].to_pylist(), mask=random.random(ROWS) < share)
    return pa.table(arrays)


@pytest.mark.full
def test_bulk_reads_give_what_was_written(server, make_index):
    table = columns()
    kinds = {each.name: "keyword" if each.type == pa.string() else "long" for each in table.schema}
    mapping = {name: {"type": kind, "index": name in ("n", "bits4")} for name, kind in kinds.items()}
    index = make_index(mapping, dict(enumerate(table.to_pylist())), settings={"refresh_interval": -1})
    index.forcemerge()
    index.delete(range(5, ROWS, 13))
    live = table.filter(np.arange(ROWS) % 13 != 5)
    for where, kept in (
        (None, live),
        ("bits4 = 3", live.filter(live["bits4"].to_numpy() == 3)),
        ("n BETWEEN 16301 AND 16500", live.filter(np.abs(live["n"].to_numpy() - 16_400.5) < 100)),
    ):
        assert read(server, index, columns=table.column_names, where=where, read="local").sort_by("n") == kept


def texts(random, count):
    """Self-overlapping matches, nothing to match, and sizes past a block (8 KB) and a chunk (80 KB)."""

    def noise(size):
        return base64.b85encode(random.bytes(size)).decode()[:size]

    def text(size):
        parts, words = [], [noise(random.integers(1, 40)) for _ in range(8)]
        while size > 0:
            kind, length = random.integers(3), int(random.integers(1, min(size, 600) + 1))
            unit = (noise(length), noise(random.integers(1, 10)), random.choice(words))[kind]
            parts.append((unit * length)[:length])
            size -= length
        return "".join(parts)

    sizes = random.choice([0, 1, 20, 300, 3000], count, p=[0.1, 0.1, 0.4, 0.35, 0.05])
    sizes[random.choice(count, 7, replace=False)] = [9_000, 20_000, 70_000, 81_900, 163_900, 250_000, 400_000]
    return [*map(text, sizes), noise(200_000), "a" * 200_000, ""]


@pytest.mark.parametrize("codec", ["default", "best_compression"])
def test_stored_fields_give_what_was_written(server, make_index, codec):
    random = np.random.default_rng(5)
    written = texts(random, 4000)
    picks = random.integers(0, 100, len(written))
    table = pa.table({"n": np.arange(len(written)), "pick": picks, "text": written})
    mapping = {"n": "long", "pick": "long", "text": {"type": "text", "index": False}}
    index = make_index(mapping, settings={"refresh_interval": -1, "codec": codec})
    for part in (table[:1], table[1:40], table[40:]):
        index.add(part.to_pylist())
        index.flush()
    for share in (100, 60, 10, 1):
        found = read(server, index, columns=table.column_names, where=f"pick < {share}", read="local")
        assert found.sort_by("n") == table.filter(picks < share)
    top = read(server, index, columns=table.column_names, sort=["pick:desc", "n"], limit=500, read="local")
    assert top == table.sort_by([("pick", "descending"), ("n", "ascending")])[:500]


def test_stored_fields_are_read_again_when_doc_values_cut_a_batch_short(server, make_index):
    written = {f"{n:04}": f"{n % 7}" * 30_000 for n in range(900)}
    mapping = {"wide": {"type": "keyword", "index": False}}
    index = make_index(mapping, {key: {"wide": text} for key, text in written.items()})
    index.forcemerge()
    found = read(server, index, columns=["_id", "wide"], values="indexed", read="local")
    assert found.to_pydict() == {"_id": [*written], "wide": [*written.values()]}
