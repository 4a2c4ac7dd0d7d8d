"""A Spark standalone cluster on loopback, and two data nodes on the hosts of its two workers."""

import os
import secrets
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from flight_server.demo.process import LOOPBACK, Child, free_port
from flight_server.demo.server import Server
from tests.support.cluster import Cluster
from tests.support.nodes import own_nodes
from tests.support.programs import spark_environment

HOSTS = ("127.0.0.2", "127.0.0.3")


@contextmanager
def nodes_on_the_hosts(state_dir):
    """A cluster with a node on each of `HOSTS`, and a server beside each node."""
    each = [
        {"settings": {"transport.bind_host": [LOOPBACK, it], "transport.publish_host": it}} for it in HOSTS
    ]
    with own_nodes(each=each) as nodes, ExitStack() as stack:
        secret = secrets.token_hex(32)
        servers = [Server(node.url, beside=node, secret=secret, state_dir=state_dir) for node in nodes]
        for server in servers:
            stack.callback(server.close)
            server.flags += [
                "--node",
                server.node.name,
                *(f"--peer={it.node.name}={it.uri}" for it in servers),
            ]
        cluster = Cluster(nodes, servers)
        cluster.heal()
        yield cluster


@contextmanager
def standalone_cluster():
    """Gives the master's address. Each of `HOSTS` has a worker with one core."""
    import pyspark

    home = Path(pyspark.__file__).parent
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name, value in {**spark_environment(), "SPARK_HOME": str(home)}.items():
            patch.setenv(name, value)
        _end_driver()
        stack.callback(_end_driver)

        def start(role, host, *arguments):
            variables = {
                "SPARK_LOCAL_IP": host,
                "SPARK_LOCAL_HOSTNAME": host,
                "SPARK_LOCAL_DIRS": str(folder),
            }
            variables["SPARK_DAEMON_JAVA_OPTS"] = "-Dspark.master.rest.enabled=false"
            command = [home / "bin" / "spark-class", f"org.apache.spark.deploy.{role}"]
            command += ["--host", host, "--webui-port", str(free_port()), *arguments]
            child = Child(command, log=(log := folder / f"{host}.log"), env=os.environ | variables)
            stack.callback(child.kill)
            return child, log

        port = free_port()
        address = f"spark://{LOOPBACK}:{port}"
        master, log = start("master.Master", LOOPBACK, "--port", str(port))
        master.wait_until(lambda: "ALIVE" in log.read_text(), what="Spark's master", timeout=120)
        for host in HOSTS:
            start(
                "worker.Worker", host, "--cores", "1", "--memory", "1g", "--work-dir", folder / host, address
            )
        yield address


def session(master):
    from pyspark.sql import SparkSession

    builder = SparkSession.builder.master(master)
    for key, value in {
        "spark.executor.memory": "600m",
        "spark.cores.max": len(HOSTS),
        "spark.scheduler.minRegisteredResourcesRatio": 1,
        "spark.scheduler.maxRegisteredResourcesWaitingTime": "200s",
        "spark.locality.wait": "120s",
        "spark.sql.shuffle.partitions": 2,
        "spark.sql.codegen.wholeStage": "false",
        "spark.ui.showConsoleProgress": "false",
    }.items():
        builder = builder.config(key, value)
    return builder.getOrCreate()


def _end_driver():
    """PySpark would keep its JVM, and with it these settings, for the next session of this process."""
    from pyspark import SparkContext

    if (gateway := SparkContext._gateway) is not None:
        SparkContext._gateway = SparkContext._jvm = None
        gateway.shutdown()
        gateway.proc.kill()
        gateway.proc.wait()
