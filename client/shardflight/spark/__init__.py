"""PySpark, with no jar. Executors need this package installed."""

from shardflight.spark.reading import read, release
from shardflight.spark.writing import write

__all__ = ["read", "release", "write"]
