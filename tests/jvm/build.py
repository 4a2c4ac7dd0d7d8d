"""Builds the connector's jar.

`python -m tests.jvm.build [FOLDER ARTIFACT...]` prints its path, then those of the fetched artifacts.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.programs import conda_prefix

PROJECT = Path(__file__).parents[2] / "client" / "spark"
JAR = PROJECT / "target" / "shardflight-spark.jar"


def maven(*arguments, cwd):
    """Runs the machine's Maven and JDK, which know its proxies and authorities, or else conda-forge's."""
    variables = {"MAVEN_OPTS": f"-XX:TieredStopAtLevel=1 -XX:+UseSerialGC {os.environ.get('MAVEN_OPTS', '')}"}
    program = shutil.which("mvn") or conda_prefix("maven=3.9") / "bin" / "mvn"
    if not shutil.which("javac"):
        variables["JAVA_HOME"] = str(conda_prefix("openjdk=17") / "lib" / "jvm")
    command = [program, "--batch-mode", "--quiet", *arguments]
    subprocess.run(command, cwd=cwd, env=os.environ | variables, stdout=sys.stderr, check=True)


def fetched(artifact, folder):
    """The jar GROUP:NAME:VERSION from Maven Central, in `folder`."""
    maven("dependency:copy", f"-Dartifact={artifact}", "-DoutputDirectory=.", cwd=folder)
    return Path(folder, "{1}-{2}.jar".format(*artifact.split(":")))


def built_jar():
    sources = [PROJECT / "pom.xml", *(PROJECT / "src").rglob("*")]
    if not JAR.exists() or any(each.stat().st_mtime > JAR.stat().st_mtime for each in sources):
        shutil.rmtree(JAR.parent, ignore_errors=True)
        maven("package", cwd=PROJECT)
    return JAR


if __name__ == "__main__":
    print(built_jar(), *(fetched(each, sys.argv[1]) for each in sys.argv[2:]), sep="\n")
