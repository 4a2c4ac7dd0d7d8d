PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
# The tests start hundreds of processes, and each would compile the source anew.
unexport PYTHONDONTWRITEBYTECODE

# A test keeps about one core busy, so each suite runs as two processes, with nodes of their own.
# With ARGS it runs as one.
QUICK_APART := test_rest.py or test_rest_ or test_flight.py or values or spatial or test_dsl or test_loading or acceleration
FULL_APART := tests/cluster tests/repository tests/external tests/jvm tests/k8s tests/security tests/test_install.py

# Each of these runs a short form of the duels in test-full, and all that applies to it in test-matrix.
ENGINES := 9.1.4 8.19.4 7.17.28 3.8.0 2.19.1

.PHONY: test test-full test-long test-matrix test-spark3 test-jvm spark-jar lint demo bench quick-1 quick-2 full-1 full-2

test: lint
	$(if $(ARGS),$(BIN)/pytest -m "not full" $(ARGS),$(MAKE) -j2 --keep-going quick-1 quick-2)

test-full: spark-jar $(VENV)/.installed-examples
	$(if $(ARGS),$(BIN)/pytest -m full $(ARGS),$(MAKE) -j2 --keep-going full-1 full-2 $(ENGINES:%=short-%))

test-long: spark-jar
	$(BIN)/pytest -m long $(ARGS)

test-matrix: $(VENV)/.installed-dev
	$(MAKE) -j2 --keep-going $(ENGINES:%=whole-%) secured-3.4.0

quick-1:
	$(BIN)/pytest -q --durations=10 -m "not full" -k "$(QUICK_APART)"

quick-2:
	$(BIN)/pytest -q --durations=10 -m "not full" -k "not ($(QUICK_APART))"

full-1:
	$(BIN)/pytest -q --durations=10 -m "full and not long" $(FULL_APART)

full-2:
	$(BIN)/pytest -q --durations=10 -m "full and not long" $(FULL_APART:%=--ignore=%)

short-%:
	$(BIN)/pytest -q --durations=5 --engine $* --form short

whole-%:
	$(BIN)/pytest -q --durations=10 --engine $* --form whole $(ARGS)

secured-%:
	$(BIN)/pytest -q --durations=10 --secured $* tests/security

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
