# `make help` lists the targets.
SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := help
.NOTPARALLEL:
MAKEFLAGS += --no-print-directory

BIN := .venv/bin
VENV := .venv/.installed
UV ?= $(BIN)/uv
# More arguments for pytest, as in: make test-e2e ARGS='-k failover'
ARGS ?=
# The PostgreSQL major version for test-postgres; by default, the newest one installed.
PG ?=
# These tests mostly wait, so more of them run at once than there are cores.
PARALLEL ?= -n 3

.PHONY: help demo soak bench test lint test-unit test-model test-packaging test-postgres test-e2e \
	up down images venv format generate lock

help: ## List the targets
	@awk -F':.*## ' '/^[a-z0-9-]+:.*## / {printf "  make %-15s %s\n", $$1, $$2}' $(MAKEFILE_LIST)

demo: venv up ## Take a live cluster from 2 shards to 4, and check every write
	@hack/cluster run $(BIN)/python -m hack.demo

test: lint test-unit test-model test-packaging test-postgres test-e2e ## Run every check, installing what is missing

lint: venv ## Check style, types, import layers and generated files
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python hack/generate.py --check

test-unit: venv ## Run the tests that need no server
	$(BIN)/pytest tests/unit $(ARGS)

test-model: venv ## Check the model of a move with spin (SHARDWRIGHT_SOAK=1 adds larger searches)
	hash spin gcc 2>/dev/null || { . hack/common.sh; apt_install spin gcc libc6-dev; }
	$(BIN)/pytest tests/model $(ARGS)

test-packaging: venv ## Test the wheel, the chart and the manifests
	hack/cluster install
	$(BIN)/pytest tests/packaging $(ARGS)

test-postgres: venv ## Run the tests on plain PostgreSQL servers (PG=17 picks a version)
	bin=$$(hack/postgres $(PG)); SHARDWRIGHT_TEST_PG_BIN=$$bin $(BIN)/pytest tests/postgres $(PARALLEL) $(ARGS)

test-e2e: venv ## Run the tests on the local cluster, and end it if this started it
	hack/cluster status || trap 'hack/cluster down' EXIT; \
	$(MAKE) up; \
	hack/cluster run $(BIN)/pytest tests/e2e $(ARGS)

soak: export SHARDWRIGHT_SOAK = 1
soak: ## Run the whole fault matrix, a thousand flips amid faults, and the longer model and cluster tests
	$(MAKE) test-postgres ARGS='-k faults'
	$(MAKE) test-model test-e2e

bench: venv ## Measure each speed target beside its peer, and write docs/performance.md
	bin=$$(hack/postgres $(PG)); SHARDWRIGHT_TEST_PG_BIN=$$bin $(BIN)/python -m tests.bench $(ARGS)

up: ## Start the local cluster, with the operator installed from the chart
	@hack/cluster up
	@hack/deploy images
	@hack/deploy operator

down: ## End the local cluster and discard its volumes
	@hack/cluster down

images: ## Rebuild the images whose sources changed, and restart the operator if its own did
	@hack/deploy images

venv: $(VENV) ## Install the package and its tools in .venv

$(VENV): pyproject.toml requirements-dev.lock
	@hack/venv
	@touch $@

format: venv ## Format the Python code
	$(BIN)/ruff check --fix-only
	$(BIN)/ruff format

generate: venv ## Regenerate the CRDs, the field reference and manifests/base
	$(BIN)/python hack/generate.py
	hack/manifests

COMPILE = $(UV) pip compile --quiet --system-certs --universal --generate-hashes --python-version 3.11 \
	--custom-compile-command 'make lock' $(ARGS)

lock: ## Bring the lock files in line with pyproject.toml (ARGS=--upgrade takes newer versions)
	@command -v $(UV) >/dev/null || $(MAKE) venv
	$(COMPILE) pyproject.toml -o requirements.lock
	$(COMPILE) --group build -o requirements-build.lock
	$(COMPILE) pyproject.toml --group dev -c requirements.lock -c requirements-build.lock -o requirements-dev.lock
