"""The suite through Polars, DuckDB, pyarrow's datasets and pandas, and what is particular to each."""

import json
import pickle
import sys

import duckdb
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest

import shardflight
from tests.client import corpus, spellings, suite
from tests.client.spellings import COMPARISONS, Both, Leaf, identifier
from tests.support.waiting import eventually

DOCUMENTS = corpus.typed_documents()
# Datasets share DuckDB's translation and pandas has none, so a quick run gives them a quarter of the cases.
in_quarters = pytest.mark.parametrize(
    "quarter", [0, *(pytest.param(each, marks=pytest.mark.full) for each in (1, 2, 3))]
)


@pytest.fixture
def scan(client, typed):
    return client.scan(typed)


def translated(case):
    return suite.pushed_part(case.filter, suite.is_translated)


def test_the_loaded_table_holds_the_documents(whole):
    for name in corpus.VALUES.keys() - {"when", "f32"} | {"tags"}:
        assert whole[name].to_pylist() == [document.get(name) for document in DOCUMENTS.values()], name
    assert sorted(whole.column_names) == sorted(suite.COLUMNS)


@pytest.mark.parametrize(("engine", "step"), [("streaming", 1), ("in-memory", 4)])
def test_polars(server3, scan, whole, engine, step):
    def answer(frame):
        def rows(case):
            query = frame if case.filter is None else frame.filter(spellings.polars(case.filter))
            query = query.select(case.columns)
            found = (query if case.limit is None else query.head(case.limit)).collect(engine=engine)
            return found.with_columns(pl.selectors.datetime().dt.epoch("ns")).rows()

        return rows

    chosen = suite.cases()[::step]
    ways = {"on_index": answer(scan.to_polars()), "on_table": answer(pl.DataFrame(whole).lazy())}
    suite.check(server3, whole, chosen, **ways, pushed=translated)


def test_duckdb(server3, scan, whole):
    def answer(name):
        def rows(case):
            limit = "" if case.limit is None else f"LIMIT {case.limit}"
            columns = ", ".join(map(identifier, case.columns))
            query = f"SELECT {columns} FROM {name} WHERE {case.where or 'TRUE'} {limit}"
            return database.sql(query).to_arrow_table().to_pylist()

        return rows

    def handed_over(node):
        """DuckDB may hand over more."""
        if isinstance(node, Both):
            return f"{handed_over(node.left)} AND {handed_over(node.right)}"
        plain = isinstance(node, Leaf) and node.operator in (*COMPARISONS, "between", "in")
        plain = plain and not pa.types.is_floating(node.values[0].type) and node.operator != "<>"
        return suite.pushed_part(node, suite.is_translated) if plain else "TRUE"

    with duckdb.connect() as database:
        database.register("remote", scan.to_dataset())
        # A table of DuckDB's own, so that no filter of the reference is evaluated by pyarrow.
        database.from_arrow(whole).to_table("loaded")
        suite.check(
            server3,
            whole,
            suite.cases(),
            on_index=answer("remote"),
            on_table=answer("loaded"),
            pushed=lambda case: handed_over(case.filter),
            pushes_limit=False,
        )


@in_quarters
def test_datasets(server3, scan, whole, quarter):
    def answer(dataset):
        def rows(case):
            options = {"columns": list(case.columns), "filter": case.filter and spellings.arrow(case.filter)}
            found = dataset.to_table(**options) if case.limit is None else dataset.head(case.limit, **options)
            return found.to_pylist()

        return rows

    ways = {"on_index": answer(scan.to_dataset()), "on_table": answer(ds.dataset(whole))}
    suite.check(server3, whole, suite.cases()[quarter::4], **ways, pushed=translated)


@in_quarters
def test_pandas(server3, client, scan, typed, whole, quarter):
    loaded = scan.to_pandas()

    def rows(frame):
        return [frame.dtypes.tolist() + list(row) for row in frame.itertuples(index=False)]

    def on_index(case):
        return rows(client.scan(typed, columns=case.columns, where=case.where, limit=case.limit).to_pandas())

    def on_table(case):
        kept = loaded if case.filter is None else loaded[spellings.pandas(case.filter, loaded).fillna(False)]
        return rows(kept[list(case.columns)])

    chosen = suite.cases(foreign=False)[quarter::4]
    suite.check(
        server3, whole, chosen, on_index=on_index, on_table=on_table, pushed=lambda case: case.where or "TRUE"
    )


@pytest.mark.parametrize(
    "total",
    [
        lambda scan: scan.to_polars().select(pl.col("n").sum()).collect().item(),
        lambda scan: duckdb.from_arrow(scan.to_dataset()).sum("n").fetchall()[0][0],
        lambda scan: sum(pc.sum(it.to_table(["n"])["n"]).as_py() for it in scan.to_dataset().get_fragments()),
    ],
    ids=["polars", "duckdb", "fragments"],
)
def test_only_the_columns_in_use_leave_the_server(server3, scan, total):
    before = server3.metric("shardflight_bytes_total")
    assert total(scan) == sum(DOCUMENTS)
    assert 0 < server3.metric("shardflight_bytes_total") - before < 8 * corpus.ROWS


def test_polars_filters_by_a_python_function(scan):
    chosen = {3, 5}
    wanted = pl.col("n").map_batches(lambda values: values.is_in(chosen), pl.Boolean, is_elementwise=True)
    assert set(scan.to_polars().filter(wanted).select("n").collect()["n"]) == chosen


def test_a_limit_comes_before_a_later_filter(client, typed):
    odd = pl.col("n") % 2 == 1
    ordered = client.scan(typed, columns=["n"], sort="n")
    assert ordered.to_polars().head(6).filter(pl.col("n") > 2, odd).collect()["n"].to_list() == [3, 5]
    limited = client.scan(typed, columns=["n"], sort="n", limit=6)
    assert limited.to_polars().filter(pl.col("n") > 3).collect()["n"].to_list() == [4, 5]
    assert limited.to_dataset().to_table(filter=pc.field("n") > 3)["n"].to_pylist() == [4, 5]


def test_a_scans_own_request_holds_under_an_engines(client, typed):
    scan = client.scan(
        typed, columns=["_id", "owner.id", "n"], where="n < 5 OR n = 9 -- a comment", sort="i8", read="rest"
    )
    expected = {(str(n), DOCUMENTS[n].get("owner", {}).get("id")) for n in (3, 4, 9)}
    assert (
        set(scan.to_polars().filter(pl.col("n") > 2).select("_id", "owner.id").collect().rows()) == expected
    )
    relation = duckdb.from_arrow(scan.to_dataset())
    assert set(relation.filter("n > 2").select('_id, "owner.id"').fetchall()) == expected
    assert relation.count("*").fetchall()[0] == (6,) == scan.to_polars().select(pl.len()).collect().row(0)
    known = [
        value for n in (0, 1, 2, 3, 4, 9) if (value := DOCUMENTS[n].get("owner", {}).get("id")) is not None
    ]
    assert relation.filter('"owner.id" >= 0').count("*").fetchall()[0] == (sum(each >= 0 for each in known),)


def test_sql_results_and_vectors_reach_each_engine(client, typed):
    scan = client.sql(f'SELECT n, CAST([n, 0.5] AS FLOAT[2]) AS vector FROM "{typed}"')
    assert scan.schema.field("vector").type.list_size == 2
    assert scan.to_polars().filter(pl.col("n") == 3).select("vector").collect().rows() == [([3.0, 0.5],)]
    assert duckdb.from_arrow(scan.to_dataset()).filter("n = 3").select("vector").fetchall() == [((3.0, 0.5),)]
    assert scan.to_pandas().set_index("n")["vector"][3] == [3.0, 0.5]


def test_duckdb_scans_again_joins_with_itself_and_gets_its_own_types(scan):
    with duckdb.connect() as database:
        database.register("typed", scan.to_dataset())
        joined = "SELECT count(*) FROM typed a JOIN typed b ON a.n = b.n + 1 WHERE a.n < 100"
        assert database.sql(joined).fetchall() == database.sql(joined).fetchall() == [(99,)]
        point, shape, extra = map(str, database.sql("SELECT point, shape, extra FROM typed").types)
        assert (point[:8], shape[:8], extra) == ("GEOMETRY", "GEOMETRY", "JSON")
        found = database.sql("SELECT n, extra::VARCHAR FROM typed WHERE extra IS NOT NULL").fetchall()
    assert {n: json.loads(text) for n, text in found} == {
        n: document["extra"] for n, document in DOCUMENTS.items() if "extra" in document
    }


def test_a_dataset_has_a_fragment_a_partition_and_can_be_written(scan, tmp_path):
    dataset = scan.to_dataset()
    assert isinstance(dataset, ds.Dataset)
    fragments = pickle.loads(pickle.dumps(list(dataset.get_fragments(pc.field("n") < 50))))
    assert len(fragments) == 3
    assert sorted(n for each in fragments for n in each.to_table(["n"])["n"].to_pylist()) == list(range(50))
    ds.write_dataset(dataset, tmp_path, format="parquet")
    assert sorted(pq.read_table(tmp_path)["n"].to_pylist()) == list(DOCUMENTS)
    with pytest.raises(OSError, match="scanner"):
        ds.Scanner.from_dataset(dataset).to_table()


def test_a_scan_is_an_arrow_stream(scan, whole):
    assert pa.table(scan).sort_by("n").equals(whole)
    assert duckdb.from_arrow(scan).sum("n").fetchall()[0] == (sum(DOCUMENTS),)
    assert pl.DataFrame(scan)["n"].sum() == sum(DOCUMENTS)


def test_a_frame_sees_new_rows_and_fails_on_a_list_that_its_schema_lacks(client, make_index3):
    index = make_index3({"n": "long", "tag": "keyword"}, [{"n": 1, "tag": "a"}])
    frame = client.scan(index.name).to_polars()
    index.add([{"n": 2, "tag": "b", "unforeseen": 1}])
    assert frame.sort("n").collect().rows() == [(1, "a"), (2, "b")]
    index.add([{"n": 3, "tag": ["c", "d"]}])
    with pytest.raises(Exception, match=r"'tag'.*arrays"):
        frame.collect()


def test_no_engine_leaves_a_lease(client, scan):
    before = {each.lease for each in client.leases()}
    scan.to_polars().filter(pl.col("n") % 2 == 0).head(1).collect(engine="streaming")
    duckdb.from_arrow(scan.to_dataset()).limit(1).fetchall()
    scan.to_dataset().head(1, filter=pc.field("n") > 1)
    eventually(lambda: {each.lease for each in client.leases()} <= before, timeout=10)


def test_pandas_keeps_every_digit_and_geopandas_every_place(scan):
    frame = scan.to_geopandas(geometry="point").set_index("n")
    for n, document in DOCUMENTS.items():
        for name in ("i64", "u64"):
            assert frame[name][n] == document[name] if name in document else frame[name].isna()[n]
        if place := document.get("point"):
            assert (frame.geometry[n].x, frame.geometry[n].y) == (place["lon"], place["lat"])
    assert (frame.crs.to_epsg(), frame["shape"].dropna().geom_type.unique().tolist()) == (
        4326,
        ["LineString"],
    )
    with pytest.raises(shardflight.InvalidRequest, match="'point'"):
        scan.to_geopandas(geometry="pont")


@pytest.mark.parametrize(("module", "extra"), [("polars",) * 2, ("pandas",) * 2, ("geopandas", "pandas")])
def test_a_missing_extra_says_what_to_install(scan, monkeypatch, module, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(shardflight.MissingExtra, match=rf"shardflight\[{extra}\]"):
        getattr(scan, f"to_{module}")()
