"""The connector reads an external collection, and pushes into it."""

import pytest

from tests.external.conftest import external_client, external_root, external_server, files  # noqa: F401

pytestmark = [pytest.mark.full, pytest.mark.jvm]


def test_a_collection_is_a_table(load, files, external_server):  # noqa: F811
    for year in (2019, 2020):
        lines = (
            f'{{"n": {n}, "day": "{year}-01-31", "user": {{"age": {n % 7}, "tags": ["a"]}}}}'
            for n in range(300)
        )
        files.write(f"year={year}/a.json", "\n".join(lines))
    frame = load(files.define(), uri=external_server.uri, partitions=3)
    assert (frame.rdd.getNumPartitions(), frame.count()) == (3, 600)
    narrowed = frame.where("year = 2020 AND n < 3").selectExpr("user.age", "string(day)")
    assert sorted(map(tuple, narrowed.collect())) == [(n, "2020-01-31") for n in range(3)]
    assert dict(frame.groupBy("year").sum("n").collect()) == {2019: 44850, 2020: 44850}
