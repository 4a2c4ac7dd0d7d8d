PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: test test-full test-spark3 test-jvm spark-jar lint demo bench

test: lint
	$(BIN)/pytest -m "not full" $(ARGS)

test-full: spark-jar
	$(BIN)/pytest -m full $(ARGS)

test-spark3: test-spark-3.5 test-spark-3.5-scala2.13 test-spark-3.4

test-spark-%: spark-jar $(VENV)/spark-%/.installed
	PYTHONPATH=$(abspath $(VENV))/spark-$*$(PYTHONPATH:%=:%) $(BIN)/pytest tests/client/test_spark.py tests/jvm $(ARGS)

test-jvm: spark-jar
	$(BIN)/pytest -m full tests/jvm tests/query/test_flight_sql.py $(ARGS)

spark-jar: $(VENV)/.installed-dev
	$(BIN)/python -m tests.jvm.build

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

# An older PySpark, in a folder that hides the environment's own while it is on PYTHONPATH.
.PRECIOUS: $(VENV)/spark-%/.installed
$(VENV)/spark-%/.installed: | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --upgrade --target $(@D) "pyspark==$*.*"
	touch $@

# PyPI's PySpark 3 has only Scala 2.12.
$(VENV)/spark-3.5-scala2.13/.installed: $(VENV)/.installed-dev $(VENV)/spark-3.5/.installed
	$(BIN)/python -m tests.jvm.scala213 $(VENV)/spark-3.5 $(@D)
	touch $@
