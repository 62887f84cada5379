PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check --constraint constraints.txt
CONDA_FORGE := micromamba create --quiet --yes --override-channels --channel conda-forge

.DEFAULT_GOAL := demo
.PHONY: demo test lint interop bench questions soak fuzz mutate schemas newest-aiohttp pins clean

demo: $(VENV)/.runtime
	@exec $(BIN)/signalraven-gateway demo

test: $(VENV)/.dev
	$(BIN)/pytest -q --numprocesses auto --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Against other people's software. Needs nginx, chromium, dnsmasq and openssl. For example: make interop ARGS="-k nginx"
interop: $(VENV)/.interop .tools/mcp1/.installed tests/interop/node_modules/.installed
	PATH="$(CURDIR)/.tools/bin:$$PATH:/usr/sbin" $(BIN)/pytest -q tests/interop $(ARGS)

# Rewrites the editors' JSON Schemas from the files' models.
schemas: $(VENV)/.runtime
	$(BIN)/python -m scripts.editor_schemas config/schemas

# ARGS are libFuzzer's options. An input that breaks a check is saved in .tools/fuzz.
fuzz: $(VENV)/.dev
	$(INSTALL) atheris==3.0.0
	for target in message headers guard arguments query policy registration application; do \
		$(BIN)/python -m tests.fuzz $$target .tools/fuzz -runs=25000 $(ARGS) || exit; \
	done

# Mutation testing of gateway/auth and gateway/policy, in a copy. ARGS narrows it: ARGS="'gateway.policy.*'".
mutate: $(VENV)/.dev
	$(INSTALL) mutmut==3.10.0
	$(BIN)/python tests/mutation/run.py $(ARGS)

# The gateway uses aiohttp's connection layer, so try this before raising the bound in pyproject.toml.
newest-aiohttp:
	$(MAKE) VENV=.tools/newest-aiohttp .tools/newest-aiohttp/.dev
	.tools/newest-aiohttp/bin/python -m pip install --quiet --disable-pip-version-check --upgrade --no-warn-conflicts aiohttp
	.tools/newest-aiohttp/bin/python -c 'import aiohttp; print("aiohttp", aiohttp.__version__)'
	.tools/newest-aiohttp/bin/pytest -q tests/server tests/upstream tests/mcp tests/runtime

# Rewrites constraints.txt with the newest versions that pyproject.toml allows.
pins: $(BIN)/python
	$(BIN)/python -m pip install --quiet uv
	$(BIN)/uv pip compile --quiet --upgrade --universal --all-extras --no-header --no-annotate \
		--python-version 3.11 --output-file constraints.txt pyproject.toml

include bench/bench.mk

# Each adds the programs that its interop tests need to INTEROP_TOOLS.
include $(wildcard tests/interop/*/tools.mk)
interop: $(INTEROP_TOOLS)

clean:
	rm -rf $(VENV) .tools dist tests/interop/node_modules bench/node_modules bench/questions/node_modules

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Python 3.11 or newer is needed: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into $(VENV) ..."
	@$(INSTALL) --editable .
	@touch $@

$(VENV)/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) --editable '.[dev]'
	@touch $@ $(VENV)/.runtime

$(VENV)/.interop: $(VENV)/.dev
	$(INSTALL) --editable '.[interop]'
	@touch $@

# The two generations of the official Python client share a name, so the older has its own environment.
.tools/mcp1/.installed: tests/interop/requirements-mcp1.txt
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/python -m pip install --quiet --disable-pip-version-check --requirement $<
	@touch $@

%/node_modules/.installed: %/package.json | .tools/bin/node
	cd $* && PATH="$(CURDIR)/.tools/bin:$$PATH" npm install --loglevel error --no-package-lock --ignore-scripts --no-audit --no-fund
	@touch $@

# The node and npm on PATH if they are new enough, and otherwise conda-forge's.
.tools/bin/node:
	@mkdir -p $(@D)
	@if node -e 'process.exit(parseInt(process.versions.node) < 22 ? 1 : 0)' 2>/dev/null; then \
		ln -sf "$$(command -v npm)" "$$(command -v node)" $(@D); \
	elif command -v micromamba >/dev/null; then \
		$(CONDA_FORGE) --prefix "$(CURDIR)/.tools/node" nodejs=24 && ln -sf ../node/bin/npm ../node/bin/node $(@D); \
	else \
		echo "Node 22 or newer is needed. Put it on PATH, or install micromamba, which will fetch it." >&2; exit 1; \
	fi

.tools/bin/valkey-server:
	@mkdir -p $(@D)
	$(CONDA_FORGE) --prefix "$(CURDIR)/.tools/valkey" valkey-server
	ln -sf ../valkey/bin/valkey-server $@
