# Each target sets up what it needs, given Python 3.15 or later with pip.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/ready
# Each worker has one core, on which further BLAS threads would only spin.
PYTEST := OPENBLAS_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile

.PHONY: demo test test-slow test-install lint docs lock

demo: $(READY)
	$(BIN)/tallyveil demo

test: .venv/ready-dev
	$(PYTEST) -m 'not slow'

test-slow: .venv/ready-dev
	$(PYTEST) -m slow

test-install: .venv/ready-dev
	$(BIN)/pytest tests/installed.py

lint: .venv/ready-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Strict mode lets griffe's warnings about docstrings pass, so the last line looks for them.
docs: .venv/ready-docs
	$(BIN)/python tools/command_reference.py
	$(BIN)/zensical build --clean --strict 2>.venv/docs.log || { cat .venv/docs.log; exit 1; }
	! grep '^griffe:' .venv/docs.log

$(READY): pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable .
	touch $@

.venv/ready-dev: $(READY)
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[dev]'
	touch $@

.venv/ready-docs: $(READY)
	$(BIN)/python -m pip install --quiet --constraint requirements.lock --editable '.[docs]'
	touch $@

# Needs uv. The lock file holds names and versions only, so it works with any package index.
lock:
	uv pip compile pyproject.toml --extra dev --extra docs --universal --upgrade --python-version 3.15 \
		--no-header --no-annotate --quiet --output-file requirements.lock
