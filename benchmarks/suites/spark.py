"""The Spark connector against opensearch-hadoop and a tuned scroll, in one Spark: a scan and a group-by."""

import gc
import http.client
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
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

Source = Callable[[], Any]

ROOT = Path(__file__).parents[2]
# Runs of each before any is timed: Spark's own planner takes several to be compiled.
WARM_UPS = 5
PEER_WARM_UPS = 2
SAMPLE_PAGES = 5
HADOOP = "org.opensearch.client:opensearch-spark-30_2.13:1.2.0"
# A title, the columns, the query, and the least ratio to opensearch-hadoop.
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
    with tempfile.TemporaryDirectory() as folder, _session(bench, _jars(folder)) as spark:
        report.paragraph(
            f"## Spark\n\n{dataset.describe(bench.node)} Spark {spark.version}, local[{SHARDS}]; "
            f"`{HADOOP}`, in pages of {tuned_rest.PAGE:,}. The scroll is tuned REST in `mapInArrow`."
        )
        pq.write_table(dataset.expected.select(EIGHT_COLUMNS), truth := str(Path(folder, "truth.parquet")))
        for workload in WORKLOADS:
            _compare(bench, spark, dataset, partial(spark.read.parquet, truth), *workload)


def _compare(
    bench: Bench,
    spark: Any,
    dataset: Dataset,
    truth: Source,
    title: str,
    columns: Sequence[str],
    sql: str,
    target: float,
) -> None:
    expected = _answer(spark, sql, truth)
    expected = expected.sort_by(expected.column_names[0])

    def measure(name: str, source: Source, sample: Source | None = None) -> Result:
        """Loading the table and planning are timed too. A slow peer warms up on a sample, and runs once."""
        warm_ups = [sample] * PEER_WARM_UPS if sample else [source] * WARM_UPS
        read = partial(_answer, spark, sql, source)
        contender = Contender(name, read, warm_up=lambda: [_answer(spark, sql, each) for each in warm_ups])
        return bench.measure(contender, expected, repeat=1 if sample else None)

    def ours(**options: str) -> Any:
        return spark.read.format("shardflight").options(uri=bench.server.uri, **options).load(dataset.index)

    def hadoop(**options: int) -> Any:
        settings = {"nodes": LOOPBACK, "port": bench.node.port, "scroll.size": tuned_rest.PAGE, **options}
        reader = spark.read.format("org.opensearch.spark.sql")
        return reader.options(**{f"opensearch.{key}": each for key, each in settings.items()}).load(
            dataset.index
        )

    schema = dataset.expected.select(columns).schema
    # The suite `read` tries every way to ask for these columns, and finds this one the fastest.
    search = {**tuned_rest.ways_to_ask(dataset, schema)["`docvalue_fields`"], "size": tuned_rest.PAGE}
    export = tuned_rest.Export(bench.node.port, dataset.index, schema, search)
    scroll = measure(
        "Tuned scroll",
        partial(_scrolled, spark, export),
        partial(_scrolled, spark, replace(export, max_pages=SAMPLE_PAGES)),
    )
    sample = partial(hadoop, **{"scroll.limit": SAMPLE_PAGES * tuned_rest.PAGE})
    peer = measure("opensearch-hadoop", hadoop, sample)
    results = [(measure("Shardflight", ours), target)]
    if "GROUP BY" in sql:
        in_spark = partial(ours, **{"pushdown.aggregates": "false"})
        results.append((measure("Shardflight, grouped in Spark", in_spark), 0.0))
    report.paragraph(f"### {title}")
    _print(dataset, peer, [*results, (scroll, 0.0), (peer, 0.0)])


def _answer(spark: Any, sql: str, source: Source) -> pa.Table:
    source().createOrReplaceTempView("source")
    return pa.Table.from_pylist([row.asDict() for row in spark.sql(sql.format(rows="source")).collect()])


def _scrolled(spark: Any, export: tuned_rest.Export) -> Any:
    from shardflight.spark.types import accepted_schema, spark_schema

    accepted = accepted_schema(export.schema)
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
        rows[-1].append(str(len(result.runs)))
    report.table(["", "rows/s", "× opensearch-hadoop", "target", "seconds", "CPU seconds", "runs"], rows)


def _jars(folder: str) -> list[str]:
    report.progress("building the connector, and fetching opensearch-hadoop")
    command = [sys.executable, "-m", "tests.jvm.build", folder, HADOOP]
    built = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    if built.returncode:
        raise LaunchError(f"Could not get the two connectors: {built.stderr[-2000:]}")
    return built.stdout.splitlines()


@contextmanager
def _session(bench: Bench, jars: Sequence[str]) -> Iterator[Any]:
    from pyspark.sql import SparkSession

    variables = {
        "JAVA_HOME": str(bench.node.java_home),
        "PYSPARK_PYTHON": sys.executable,
        "PYTHONPATH": os.pathsep.join([str(ROOT), str(ROOT / "client")]),
        "SPARK_LOCAL_IP": LOOPBACK,
        "SPARK_LOCAL_HOSTNAME": LOOPBACK,
    }
    settings = {
        "spark.jars": ",".join(jars),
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
