PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint constraints.txt --editable
# An editable install is not compiled, and with PYTHONDONTWRITEBYTECODE set every process would do it again.
COMPILE := $(BIN)/python -m compileall -q -x tasks/domains apps controlplane frontend rollhouse runtime workers
SANDBOX_PROGRAMS := bubblewrap git gcc abc2midi
BIOME_VERSION := 2.6.12
BIOME_HOME := .venv/biome-$(BIOME_VERSION)
BIOME := $(BIOME_HOME)/node_modules/.bin/biome
# Apart from the other end-to-end tests, so that two jobs have about as much to do.
STORIES := tests/e2e/test_project.py tests/e2e/test_story.py

.PHONY: demo tour test test-e2e test-system test-stories test-rest test-engines test-sglang test-trainers sglang test-ecosystem test-tour programs quick lint docs

demo: .venv/installed
	@scripts/install-programs.sh postgres
	@exec $(BIN)/rollhouse up --quickstart $(if $(PORT),--port $(PORT))

tour: .venv/installed
	@scripts/install-programs.sh postgres
	@exec $(BIN)/rollhouse up --tour $(if $(PORT),--port $(PORT))

# With `--jobs 2` these run side by side, the longest first.
test: test-system lint test-rest test-stories
	@scripts/install-programs.sh --report

test-e2e: test-system test-stories

test-system: programs
	$(BIN)/pytest --quiet --durations 8 -r fEs -m "e2e and not tour" $(STORIES:%=--ignore=%)

test-stories: programs
	$(BIN)/pytest --quiet --durations 8 -m e2e $(STORIES)

test-rest: programs
	$(BIN)/pytest --quiet -m "not e2e and not engines and not ecosystem"

# The real SGLang and megatron-core, on the CPU. SGLang would reach for the network, so it is given none.
test-engines: test-sglang test-trainers

test-sglang: sglang
	scripts/without-network.sh $(BIN)/pytest --quiet -m engines tests/engines/sglang

test-trainers: sglang
	scripts/without-network.sh $(BIN)/pytest --quiet -m engines --ignore tests/engines/sglang

sglang: programs
	@PYTHON=$(BIN)/python scripts/install-sglang.sh

# Other projects' agents, environments and graders. Each script installs one of them under .venv-ecosystem.
test-ecosystem: programs
	@for script in scripts/ecosystem/*.sh; do PYTHON=$(BIN)/python $$script || exit; done
	scripts/without-network.sh $(BIN)/pytest --quiet -r fEs -m ecosystem

# Too long for CI, since it builds the lab model first.
test-tour: programs
	$(BIN)/pytest --quiet -m tour

# It waits for Biome, whose rule may also call the system's package manager, which runs only once at a time.
programs: .venv/installed-dev $(BIOME)
	@scripts/install-programs.sh postgres chromium $(SANDBOX_PROGRAMS) podman iproute2 pgbouncer curl seaweedfs compose

quick: .venv/installed-dev
	@scripts/install-programs.sh postgres $(SANDBOX_PROGRAMS)
	$(BIN)/pytest -m "not e2e and not slow and not engines and not ecosystem"

# biome.json leaves out, by name, the scripts that were written before Biome came. Add no name to that list.
lint: .venv/installed-dev $(BIOME)
	$(BIOME) check --error-on-warnings
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

# Writes the pages that are made from the code.
docs: .venv/installed
	$(BIN)/python -m scripts.make_reference docs

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Rollhouse needs Python 3.11 or newer. Name one: make PYTHON=python3.12")'
	$(PYTHON) -m venv .venv || { rm -rf .venv; exit 1; }

$(BIOME): | $(BIN)/python
	@scripts/install-programs.sh npm
	npm install --loglevel error --no-audit --no-fund --no-save --prefix $(BIOME_HOME) @biomejs/biome@$(BIOME_VERSION)

.venv/installed: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Python packages into .venv. The first time takes a few minutes."
	@$(INSTALL) .
	@$(COMPILE)
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Python packages into .venv. The first time takes a few minutes."
	@$(INSTALL) '.[dev]'
	@$(COMPILE)
	@touch $@ .venv/installed
