"""A cluster's tables in DuckDB and Ibis, as docs/guides/explore.md has it, and what the shards then send."""

from contextlib import contextmanager

import duckdb
import numpy as np
import pyarrow as pa
import pytest

from shardflight import InvalidRequest

FAILED = [0, 10, 20, 30, 40, 50]


@pytest.fixture
def database():
    with duckdb.connect(config={"threads": 1, "autoinstall_known_extensions": False}) as database:
        yield database


@contextmanager
def sending(server, *, rows, bytes_a_row):
    """Checks how many rows leave the server, and that they are too narrow to hold other columns."""
    names = ("shardflight_rows_total", "shardflight_bytes_total")
    before = [server.metric(name) for name in names]
    yield
    sent, size = (server.metric(name) - start for name, start in zip(names, before, strict=True))
    assert sent == rows and size <= rows * bytes_a_row


def test_duckdb_joins_the_listed_tables_with_its_own(server3, client3, web, database):
    with sending(server3, rows=0, bytes_a_row=0):
        for each in client3.list(f"{web}*"):
            database.register(each.name, client3.scan(each.name).to_dataset())
    assert database.sql("SHOW TABLES").fetchall() == [(web,), (f"{web}-all",)]
    database.register("names", pa.table({"code": [200, 500], "name": ["fine", "failed"]}))
    joined = f"""
        SELECT name, sum(n) FROM "{web}-all" JOIN names ON code = http.response.status
        WHERE http.response.status >= 500 GROUP BY 1
    """
    with sending(server3, rows=6, bytes_a_row=30):
        assert database.sql(joined).fetchall() == [("failed", sum(FAILED))]
    with sending(server3, rows=2, bytes_a_row=16):
        late = f"""SELECT n FROM "{web}" WHERE "@timestamp" >= '2025-01-03 18:00Z' ORDER BY n"""
        assert database.sql(late).fetchall() == [(58,), (59,)]


@pytest.mark.full
def test_ibis_reads_datasets_and_writes_statements_for_the_servers(server3, client3, web, database):
    import ibis

    database.register(web, client3.scan(web, columns=["*", "-place"]).to_dataset())
    table = ibis.duckdb.from_connection(database).table(web)
    failed = table.filter(table.http.response.status >= 500)
    days = failed.group_by(day=failed["@timestamp"].truncate("D")).agg(total=failed.n.sum()).order_by("day")
    with sending(server3, rows=6, bytes_a_row=40):
        assert days.to_pandas()["total"].tolist() == [10, 50, 90]
    assert client3.sql(ibis.to_sql(days)).to_table()["total"].to_pylist() == [10, 50, 90]
    late = table.filter(table.n >= 50)
    plan = client3.sql(ibis.to_sql(late.group_by("cached").agg(late.took.sum()))).explain()
    assert [each["verdict"] for each in plan["filters"]] == ["exact"]
    assert {"cached", "took"} <= {each["name"] for each in plan["columns"]} <= {"cached", "took", "n"}
    assert "Each shard aggregates" in plan["steps"][0]


def test_a_request_takes_the_texts_and_numbers_of_libraries(client3, web):
    query = {"range": {np.str_("n"): {"gte": np.int64(58), "lt": np.float32(59)}}}
    scan = client3.scan(np.str_(web), columns=[*np.array(["n"])], query=query)
    assert scan.to_table().to_pylist() == [{"n": 58}]
    with pytest.raises(InvalidRequest, match="cannot hold a complex"):
        client3.scan(web, query={"term": {"n": 1j}}).to_table()
