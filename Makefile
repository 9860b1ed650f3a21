PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint benchmarks system-deps lock

demo: .venv/run.stamp
	$(BIN)/harness campaign npb

test: .venv/dev.stamp
	$(BIN)/pytest $(ARGS)

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmarks: .venv/dev.stamp
	$(BIN)/python -m benchmarks $(ARGS)

system-deps:
	.ci/system-deps

lock: .venv/dev.stamp
	$(BIN)/uv pip compile --quiet --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate pyproject.toml -o requirements.lock

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/run.stamp: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c requirements.lock -e .
	touch $@

.venv/dev.stamp: pyproject.toml requirements.lock | $(BIN)/python
	$(BIN)/python -m pip install --quiet -c requirements.lock -e '.[dev,dask]'
	touch $@ .venv/run.stamp
