PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
OLDEST ?= .system/oldest
COMPILE := $(BIN)/uv pip compile pyproject.toml --no-header --no-annotate --no-python-downloads
EXTRAS := --extra dask --extra modbus --extra visa --extra sklearn

.PHONY: demo test test-oldest lint benchmarks system-deps lock

demo: $(VENV)/run.stamp
	$(BIN)/harness campaign npb

test: $(VENV)/dev.stamp
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

test-oldest: $(OLDEST)/test.stamp
	$(OLDEST)/bin/pytest -n 2 --dist loadgroup -m "not system" $(ARGS)

lint: $(VENV)/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: $(VENV)/dev.stamp
	$(BIN)/python -m benchmarks $(ARGS)

system-deps:
	.ci/system-deps

lock: $(VENV)/dev.stamp
	$(COMPILE) --quiet --all-extras --universal --python-version 3.11 -o requirements.lock
	$(COMPILE) $(EXTRAS) --python-version 3.13 --resolution lowest-direct --no-deps | \
		$(COMPILE) $(EXTRAS) --python-version 3.13 --extra test -c - --quiet -o requirements-oldest.lock

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/run.stamp: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c requirements.lock -e .
	touch $@

$(VENV)/dev.stamp: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c requirements.lock -e '.[dev,dask]'
	touch $@ $(VENV)/run.stamp

$(OLDEST)/test.stamp: pyproject.toml requirements-oldest.lock
	.system/usr/bin/python3.13 -m venv $(OLDEST)
	$(OLDEST)/bin/python -m pip install --quiet -c requirements-oldest.lock -e '.[test,dask]'
	touch $@
