"""Each way in which Lucene packs doc values, read in bulk, against the values that were written."""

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
    for name, share in (("blocks", 0.03), ("bits20", 0.5), ("short", 0.97)):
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
