PYTHON ?= python3
BIN := .venv/bin
DEMO ?= demo-$(shell date +%Y%m%d-%H%M%S)
PIP := $(BIN)/python -m pip install --quiet --constraint tools/constraints.txt

.PHONY: install demo test lint

install: .venv/installed
	@$(BIN)/python -m compileall -q schemas cas sandbox runner stages
	@tools/programs.sh bwrap

demo: install
	$(BIN)/cas-run demo $(DEMO)

test: install lint
	@tools/programs.sh chromium minio slurm
	$(BIN)/pytest --numprocesses=auto --maxprocesses=8 --dist=loadgroup

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

.venv/installed: pyproject.toml tools/constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit("cas-run needs Python 3.11 or later: make PYTHON=python3.11 ..." if sys.version_info < (3, 11) else 0)'
	@test -x $(BIN)/pip || PYTHON=$(PYTHON) tools/programs.sh venv
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	@echo "Installing cas-run and torch into .venv; this can take a few minutes."
	$(PIP) --editable '.[ml,s3]'
	@touch $@

.venv/installed-dev: .venv/installed
	$(PIP) --editable '.[dev]'
	@touch $@
