PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmarks system-deps lock

demo: $(VENV)/run.stamp
	$(BIN)/harness campaign npb

test: $(VENV)/dev.stamp
	$(BIN)/pytest -n 2 --dist loadgroup $(ARGS)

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
	$(BIN)/uv pip compile --quiet --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate pyproject.toml -o requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/run.stamp: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c requirements.lock -e .
	touch $@

$(VENV)/dev.stamp: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c requirements.lock -e '.[dev,dask]'
	touch $@ $(VENV)/run.stamp
