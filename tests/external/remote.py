"""What every object store must do."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardflight
from tests.external.defining import Collections


def put(system, path, content):
    with system.open_output_stream(path, compression=None) as file:
        file.write(content if isinstance(content, bytes) else content.encode())


def check_store(server, uri, system, bucket):
    """`uri` is the bucket's."""
    for year in (2019, 2020):
        put(
            system,
            f"{bucket}/text/year={year}/a b+c.csv",
            "n,m\n" + "".join(f'{n},"x\n"\n' for n in range(2000)),
        )
    pq.write_table(
        pa.table({"n": range(9000)}), f"{bucket}/columns/a.parquet", filesystem=system, row_group_size=3000
    )
    with shardflight.connect(server.uri) as client:
        files = Collections(client)
        try:
            text = client.scan(files.define(uri=f"{uri}/text"), where="year = 2020", partitions=3)
            assert sorted(text.to_table()["n"].to_pylist()) == list(range(2000))
            (counts,) = text.explain()["collections"]
            assert (counts["files_listed"], counts["files_kept"]) == (2 if uri.startswith("gs:") else 1, 1)
            columns = files.define(uri=uri, prefix="col", include=["columns/*.parquet"])
            assert files.rows(columns, where="n = 8000") == [{"n": 8000}]
            for key in ("lake/_delta_log/0.json", "lake/year=2020/a.json"):
                put(system, f"{bucket}/{key}", '{"n": 1}')
            for place in ("lake", "lake/year=2020"):
                with pytest.raises(shardflight.InvalidRequest, match="belongs to a Delta table"):
                    files.define(uri=f"{uri}/{place}")
            put(system, path := f"{bucket}/text/year=2020/a b+c.csv", "n,m\n1,x\n")
            with text.partitions() as plan:
                put(system, path, "n,m\n2,x\n")  # of the same size, and likely within the same second
                with pytest.raises(shardflight.SnapshotLost, match=r"a b\+c\.csv: it has changed"):
                    plan[0].to_table()
                system.delete_file(path)
                with pytest.raises(shardflight.SnapshotLost, match=r"a b\+c\.csv: it has vanished"):
                    plan[0].to_table()
        finally:
            files.close()
