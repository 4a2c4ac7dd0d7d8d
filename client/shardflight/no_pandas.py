"""Keeps pyarrow from importing pandas, which it does for its first array wherever pandas is installed."""

from __future__ import annotations

import sys


class NoPandas:
    """An import hook that hides pandas."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError("This process does without pandas.", name=name)


def load_pyarrow_alone() -> None:
    """For a process of our own, which gets no pandas objects. Code that asks for pandas still gets it."""
    import pyarrow as pa

    sys.meta_path.insert(0, hook := NoPandas())
    try:
        pa.array([])  # pyarrow looks only once
    finally:
        sys.meta_path.remove(hook)
