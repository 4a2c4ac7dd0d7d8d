"""PySpark, with no jar. Executors need this package installed."""

from shardflight.spark.reading import read, release

__all__ = ["read", "release"]
