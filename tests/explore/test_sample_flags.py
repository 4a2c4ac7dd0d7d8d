"""`--sample` and `--seed` give the rows of the same sample in Python."""

import pyarrow.parquet as pq
import pytest

from shardflight import InvalidRequest
from shardflight.cli.app import app


def test_an_export_of_a_sample(server3, client3, web, tmp_path):
    def exported(*flags):
        path = tmp_path / "sample.parquet"
        app(["export", web, str(path), "-c", "n", "--uri", server3.uri, *flags], standalone_mode=False)
        return sorted(pq.read_table(path)["n"].to_pylist())

    def scanned(sample):
        return sorted(client3.scan(web, columns=["n"], sample=sample).to_table()["n"].to_pylist())

    assert exported("--sample=0.5") == scanned(0.5)
    assert exported("--sample=0.5", "--seed=7") == scanned({"fraction": 0.5, "seed": 7}) != scanned(0.5)
    for flags, message in ((["--seed=7"], "give its size"), (["--sample=10"], "sample")):
        with pytest.raises(InvalidRequest, match=message):
            exported(*flags)
