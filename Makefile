# The version in .python-version if it is installed. Otherwise python3, which must be 3.14 or 3.15.
PYTHON ?= $(shell for name in python$$(cat .python-version) python3.15 python3; do $$name -c "" 2>/dev/null && echo $$name && break; done)
VENV ?= .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt
# One thread for each process, because OpenMP's idle threads would take the other process's core.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/python -m pytest -q -n 2 --dist loadfile

.PHONY: demo test test-slow lint docs cluster

demo: $(VENV)/.installed
	$(BIN)/cograph demo

test: $(VENV)/.installed-dev
	$(PYTEST) -m "not slow and not gpu"

test-slow: $(VENV)/.installed-dev
	$(PYTEST) -rs -m "slow and not gpu"
	$(PYTEST) --doctest-modules cograph

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# mkdocstrings formats signatures with the ruff on PATH.
docs: $(VENV)/.installed-dev
	PATH="$(abspath $(BIN)):$$PATH" $(BIN)/zensical build --clean --strict

# Without prebuilt wheels on PIP_FIND_LINKS, this compiles for a quarter of an hour.
cluster: $(VENV)/.installed-dev
	$(INSTALL) --no-build-isolation torch-cluster torch-scatter

$(VENV)/.installed: setup.cfg constraints.txt .python-version
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.installed-dev: $(VENV)/.installed
	$(INSTALL) --editable ".[dev]"
	touch $@
