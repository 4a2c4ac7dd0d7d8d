"""Builds the connector's jar. `python -m tests.jvm.build` prints its path."""

import os
import shutil
import subprocess
from pathlib import Path

from tests.support.programs import conda_prefix

PROJECT = Path(__file__).parents[2] / "client" / "spark"
JAR = PROJECT / "target" / "shardflight-spark.jar"


def maven(*arguments, cwd):
    """Runs the Maven on the PATH, or else conda-forge's."""
    program = shutil.which("mvn") or conda_prefix("maven=3.9") / "bin" / "mvn"
    variables = {"JAVA_HOME": str(conda_prefix("openjdk=17") / "lib" / "jvm")}
    command = [program, "--batch-mode", "--quiet", *arguments]
    subprocess.run(command, cwd=cwd, env=os.environ | variables, check=True)


def built_jar():
    sources = [PROJECT / "pom.xml", *(PROJECT / "src").rglob("*")]
    if not JAR.exists() or any(each.stat().st_mtime > JAR.stat().st_mtime for each in sources):
        shutil.rmtree(JAR.parent, ignore_errors=True)
        maven("package", cwd=PROJECT)
    return JAR


if __name__ == "__main__":
    print(built_jar())
