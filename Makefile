PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

.PHONY: test test-full lint demo bench

test: lint
	$(BIN)/pytest -m "not full" $(ARGS)

test-full: $(VENV)/.installed-dev
	$(BIN)/pytest -m full $(ARGS)

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: $(VENV)/.installed-demo
	$(BIN)/shardflight-server demo $(ARGS)

bench: $(VENV)/.installed-dev
	$(BIN)/python -m benchmarks $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

# One stamp an extra, so that the demo does not wait for the developers' tools.
$(VENV)/.installed-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable ".[$*]"
	touch $@
