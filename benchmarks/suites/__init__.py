"""One module a suite. Each has a docstring and `run(bench: Bench) -> None`, and is found by its name."""
