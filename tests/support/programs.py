"""Programs that the tests bring from conda-forge, into the cache that holds the engines."""

import fcntl
import shutil
import subprocess
import sys

from flight_server.demo.engine import cache_directory


def conda_prefix(spec):
    """The folder that holds a package such as "openjdk=17", installed on first use."""
    name = spec.replace("=", "-")
    prefix = cache_directory() / name
    with (prefix.parent / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (complete := prefix / ".complete-v1").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            subprocess.run([sys.executable, "-P", "-m", "flight_server.demo.fetch", prefix, spec], check=True)
            complete.touch()
    return prefix


def spark_environment():
    """The variables that keep PySpark on loopback, with this Python and a JDK that 3.4 to 4.x all take."""
    return {
        "JAVA_HOME": str(conda_prefix("openjdk=17") / "lib" / "jvm"),
        "JAVA_TOOL_OPTIONS": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
        "PYSPARK_PYTHON": sys.executable,
        "PYSPARK_SUBMIT_ARGS": "--conf spark.ui.enabled=false pyspark-shell",
        "SPARK_LOCAL_IP": "127.0.0.1",
        "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
    }
