"""`python -m tests.jvm.scala213 FROM TO` copies a pip --target of PySpark 3, with Scala 2.13's jars."""

import shutil
import sys
from pathlib import Path

from tests.jvm.build import maven


def assemble(source, target):
    [core] = (source / "pyspark" / "jars").glob("spark-core_2.12-*.jar")
    shutil.rmtree(target, ignore_errors=True)
    shutil.copytree(source, target, ignore=shutil.ignore_patterns("*.jar", ".installed"))
    maven(
        f"--file={Path(__file__).with_suffix('.xml')}",
        "dependency:copy-dependencies",
        f"-Dspark.version={core.stem.partition('2.12-')[2]}",
        "-DincludeScope=runtime",
        f"-DoutputDirectory={target / 'pyspark' / 'jars'}",
        cwd=target,
    )


if __name__ == "__main__":
    assemble(*(Path(each).resolve() for each in sys.argv[1:]))
