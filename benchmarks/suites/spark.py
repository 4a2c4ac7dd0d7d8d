"""The Spark connector against a per-shard scroll in the same Spark: a scan and a group-by."""

import gc
import http.client
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks import datasets, report, tuned_rest
from benchmarks.datasets import SHARDS, Dataset
from benchmarks.harness import Bench, Contender, Result
from flight_server.demo.process import LOOPBACK, LaunchError
from flight_server.demo.sample import EIGHT_COLUMNS

ROOT = Path(__file__).parents[2]
# Runs of each before any is timed: Spark's own planner takes several to be compiled.
WARM_UPS = 5
# A title, the columns, the query, and the least ratio to the scroll.
WORKLOADS = [
    (
        "A scan of 8 columns, every value hashed in Spark",
        EIGHT_COLUMNS,
        f"SELECT count(*) AS n, bit_xor(xxhash64({', '.join(EIGHT_COLUMNS)})) AS digest FROM {{rows}}",
        10.0,
    ),
    (
        "A group-by",
        ("service", "bytes"),
        "SELECT service, count(*) AS n, sum(bytes) AS total FROM {rows} GROUP BY service",
        30.0,
    ),
]


def run(bench: Bench) -> None:
    dataset = datasets.load(bench.node, datasets.LOGS, bench.rows)
    with _session(bench) as spark, tempfile.TemporaryDirectory() as folder:
        report.paragraph(
            f"## Spark\n\n{dataset.describe(bench.node)} Spark {spark.version}, local[{SHARDS}]. "
            "The peer is not opensearch-hadoop, but tuned REST in `mapInArrow`: a scroll for each shard."
        )
        pq.write_table(dataset.expected.select(EIGHT_COLUMNS), truth := str(Path(folder, "truth.parquet")))

        def ours(**options: str) -> Any:
            return (
                spark.read.format("shardflight").options(uri=bench.server.uri, **options).load(dataset.index)
            )

        for title, columns, sql, target in WORKLOADS:
            expected = _answer(spark, sql, lambda: spark.read.parquet(truth))
            measure = partial(_measure, bench, spark, sql, expected.sort_by(expected.column_names[0]))
            schema = dataset.expected.select(columns).schema
            scrolls = [
                measure(f"Scroll ({way})", partial(_scrolled, spark, bench, dataset, schema, search), 1)
                for way, search in tuned_rest.ways_to_ask(dataset, schema).items()
            ]
            peer = min(scrolls, key=lambda each: each.median.seconds)
            results = [(measure("Shardflight", ours, WARM_UPS), target)]
            if "GROUP BY" in sql:
                in_spark = partial(ours, **{"pushdown.aggregates": "false"})
                results.append((measure("Shardflight, grouped in Spark", in_spark, WARM_UPS), 0.0))
            report.paragraph(f"### {title}")
            _print(dataset, peer, [*results, (peer, 0.0)])


def _answer(spark: Any, sql: str, source: Callable[[], Any]) -> pa.Table:
    source().createOrReplaceTempView("source")
    return pa.Table.from_pylist([row.asDict() for row in spark.sql(sql.format(rows="source")).collect()])


def _measure(
    bench: Bench,
    spark: Any,
    sql: str,
    expected: pa.Table,
    name: str,
    source: Callable[[], Any],
    warm_ups: int,
) -> Result:
    """Loading the table and planning are timed too."""
    read = partial(_answer, spark, sql, source)
    return bench.measure(Contender(name, read, warm_up=lambda: [read() for _ in range(warm_ups)]), expected)


def _scrolled(spark: Any, bench: Bench, dataset: Dataset, schema: pa.Schema, search: dict[str, Any]) -> Any:
    from shardflight.spark.types import accepted_schema, spark_schema

    export = tuned_rest.Export(bench.node.port, dataset.index, schema, {**search, "size": tuned_rest.PAGE})
    accepted = accepted_schema(schema)
    shards = spark.range(SHARDS, numPartitions=SHARDS)
    return shards.mapInArrow(partial(_scroll, export, accepted), spark_schema(accepted))


def _scroll(
    export: tuned_rest.Export, accepted: pa.Schema, tasks: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    gc.disable()
    convert = tuned_rest.from_doc_values if export.from_doc_values else tuned_rest.from_source
    with closing(http.client.HTTPConnection(LOOPBACK, export.port)) as connection:
        for shard in (shard for task in tasks for shard in task["id"].to_pylist()):
            for hits in tuned_rest._pages(connection, export, shard):
                yield convert(export, hits).cast(accepted)


def _print(dataset: Dataset, peer: Result, results: Sequence[tuple[Result, float]]) -> None:
    rows = []
    for result, target in results:
        run, ratio = result.median, peer.median.seconds / result.median.seconds
        verdict = report.verdict(f"{target:g}×", ratio >= target) if target else ""
        speed = [f"{dataset.live_rows / run.seconds:,.0f}", f"{ratio:.2f}", verdict]
        rows.append([result.name, *speed, f"{run.seconds:.2f}", f"{run.cpu_seconds:.2f}"])
    report.table(["", "rows/s", "× scroll", "target", "seconds", "CPU seconds"], rows)


@contextmanager
def _session(bench: Bench) -> Iterator[Any]:
    from pyspark.sql import SparkSession

    report.progress("building the connector")
    built = subprocess.run(
        [sys.executable, "-m", "tests.jvm.build"], cwd=ROOT, capture_output=True, text=True
    )
    if built.returncode:
        raise LaunchError(f"Could not build the connector: {(built.stdout + built.stderr)[-1000:]}")
    variables = {
        "JAVA_HOME": str(bench.node.java_home),
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "client")]),
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_LOCAL_HOSTNAME": LOOPBACK,
    }
    settings = {
        "spark.jars": ROOT / "client" / "spark" / "target" / "shardflight-spark.jar",
        "spark.driver.memory": "2g",
        "spark.sql.shuffle.partitions": SHARDS,
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
    }
    builder = SparkSession.builder.master(f"local[{SHARDS}]")
    for key, value in settings.items():
        builder = builder.config(key, str(value))
    with patch.dict(os.environ, variables), builder.getOrCreate() as spark:
        yield spark
