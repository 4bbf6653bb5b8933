PYTHON ?= python3
BIN := .venv/bin
# Whole files, so that their fixtures are made once, in the order that tests/conftest.py gives.
PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder --durations 20

.PHONY: setup demo test test-all lint

setup: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.11")'
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

demo: setup
	$(BIN)/tars score examples/tickets.parquet --labels examples/labels.csv --keep text --output out/demo --overwrite
	@$(BIN)/python examples/show.py out/demo

test: setup
	$(BIN)/python -m pytest $(PARALLEL) -m 'not slow'

test-all: setup
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[spark]'
	$(BIN)/python -m pytest $(PARALLEL)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache
