"""Reads an index, each shard on the machine that holds it. Put your own work at the end."""

import json
import os

from locality import executor_hosts
from pyspark.sql import SparkSession

spark = SparkSession.builder.appName("shardflight").getOrCreate()
hosts = executor_hosts(spark.sparkContext.applicationId)
print(f"{len(hosts)} data pods have an executor beside them")

options = {name: os.environ[f"SHARDFLIGHT_{name.upper()}"] for name in ("uri", "ca", "user", "password")}
frame = spark.read.format("shardflight").options(**options, hosts=json.dumps(hosts)).load(os.environ["INDEX"])
frame.describe().show()
spark.stop()
