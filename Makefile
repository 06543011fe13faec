PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
SANDBOX_PROGRAMS := bubblewrap git gcc abc2midi

.PHONY: demo test quick lint docs

demo: .venv/installed
	@scripts/install-programs.sh postgres
	@exec $(BIN)/rollhouse up --quickstart $(if $(PORT),--port $(PORT))

test: lint
	@scripts/install-programs.sh postgres chromium $(SANDBOX_PROGRAMS) podman
	$(BIN)/pytest

quick: .venv/installed-dev
	@scripts/install-programs.sh postgres $(SANDBOX_PROGRAMS)
	$(BIN)/pytest -m "not e2e and not slow"

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Writes the pages that are made from the code.
docs: .venv/installed
	$(BIN)/python -m runtime.reference docs

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Rollhouse needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Python packages into .venv. The first time takes a few minutes."
	@$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Python packages into .venv. The first time takes a few minutes."
	@$(INSTALL) '.[dev]'
	@touch $@ .venv/installed
