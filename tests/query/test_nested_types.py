"""JSON, geometry and twin names work at any depth."""

import pytest

PATHS = ("local", "rest")


@pytest.mark.parametrize("read", PATHS)
def test_a_json_member_of_an_object_goes_through_sql_and_polars(client3, make_index3, read):
    index = make_index3({}, [{"n": 1, "meta": {"k": "a", "extra": {}}}, {"n": 2, "meta": {"k": "b"}}])
    wanted = [{"meta": {"extra": "{}", "k": "a"}, "n": 1}, {"meta": {"extra": None, "k": "b"}, "n": 2}]
    for sql in ("FROM {} ORDER BY n", "FROM (FROM {}) ORDER BY n", "SELECT DISTINCT * FROM {} ORDER BY n"):
        assert client3.sql(sql.format(f'"{index.name}"'), read=read).to_table().to_pylist() == wanted
    assert client3.scan(index.name, read=read).to_polars().sort("n").collect().to_dicts() == wanted
