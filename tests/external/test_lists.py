"""A condition on a collection's lists means what it does on an index's."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest


@pytest.mark.parametrize("where", ["tags = 'b'", "list_contains(word, 'y')", "len(as_list(tags)) = 2"])
def test_a_comparison_holds_if_any_value_does(files, external_client, where):
    table = pa.table({"n": [1, 2], "word": ["x", "y"], "tags": [["a"], ["a", "b"]]})
    pq.write_table(table, files.path("part.parquet"))
    scan = external_client.scan(files.define("parquet"), columns=["n"], where=where)
    assert scan.to_table().to_pylist() == [{"n": 2}]
