"""The files of a table with a log also hold its deleted rows, so they are refused."""

import pytest

from shardflight import InvalidRequest

# The names are those that delta-rs, PyIceberg, Spark and Hudi give.
LOGS = [
    ("Delta", "_delta_log/00000000000000000000.json"),
    ("Hudi", ".hoodie/hoodie.properties"),
    ("Iceberg", "metadata/00001-5c9f.metadata.json"),
    ("Iceberg", "metadata/v2.gz.metadata.json"),
    ("Iceberg", "metadata/v2.metadata.json.gz"),
]


@pytest.mark.parametrize(("kind", "log"), LOGS)
def test_a_tables_files_are_refused_however_they_are_named(files, kind, log):
    files.write(f"lake/t/{log}", "{}")
    files.write("lake/t/data/day=1/a.csv", "n\n1\n")
    ways = [
        {"include": ["*.csv"]},
        {"prefix": "lake/t/d"},
        {"prefix": "lake/t/data/day=1/"},
        {"template": "lake/t/data/day={day:int}"},
        {"uri": f"{files.folder}/lake/t", "exclude": ["metadata/*"]},
        {"uri": f"{files.folder}/lake/t/data/day=1"},
    ]
    for keys in ways:
        with pytest.raises(InvalidRequest, match=rf"a\.csv: it belongs to an? {kind} table"):
            files.define("csv", **keys)


@pytest.mark.parametrize(("kind", "log"), LOGS)
def test_a_folder_that_becomes_a_table_is_refused_from_then_on(files, kind, log):
    files.write("day=1/a.csv", "n\n1\n")
    name = files.define(include=["*.csv"])
    assert files.rows(name) == [{"n": 1, "day": 1}]
    files.write(log, "{}")
    for where in (None, "day = 1"):
        with pytest.raises(InvalidRequest, match=f"{kind} table"):
            files.rows(name, where=where)


def test_files_beside_a_table_and_its_log_itself_are_read(files):
    files.write("t/_delta_log/0.json", '{"n": 0}')
    files.write("t/a.json", '{"n": 1}')
    files.write("t2/a.json", '{"n": 2}')
    files.write("t2/metadata/a.json", '{"n": 3}')
    files.write("t2/old_delta_log/a.metadata.json", '{"n": 4}')
    for keys in ({"exclude": ["t/*"]}, {"prefix": "t2"}, {"uri": f"{files.folder}/t2"}):
        assert files.rows(files.define(**keys), sort=["n"]) == [{"n": 2}, {"n": 3}, {"n": 4}]
    assert files.rows(files.define(prefix="t/_delta_log/")) == [{"n": 0}]
