# Every target installs what it needs into .venv. Only Python 3.11 or later must be there.
PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
# It mostly waits for Cluster API, so it starts first and runs beside the others.
DEMO_TEST := tests/clusters/test_demo.py
DISRUPTIONS := tests/chaos/test_disruptions.py
QUICK_TESTS := $(filter-out tests/clusters/ tests/hosts/ tests/harness/ %/__pycache__/,$(wildcard tests/*/))

.PHONY: help demo sandbox lint test test-clusters test-hosts test-disruptions chaos bench generate release lock

help: ## List the targets
	@awk -F':.*## ' '/^[a-z-]+:.*## /{printf "%-15s %s\n", $$1, $$2}' Makefile

$(INSTALLED): pyproject.toml requirements.txt requirements-dev.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements-dev.txt
	$(BIN)/pip install --quiet --no-deps --editable .
	touch $@

demo: $(INSTALLED) ## Build, scale and delete a cluster on a simulated Hetzner
	$(BIN)/caph demo

sandbox: $(INSTALLED) ## Leave Kubernetes, Cluster API and a simulated Hetzner running
	$(BIN)/caph sandbox

lint: $(INSTALLED) ## Check style, types and import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: $(INSTALLED) ## Test plans, controllers and one whole cluster
	$(BIN)/pytest --numprocesses=4 $(DEMO_TEST) $(QUICK_TESTS) --ignore=$(DISRUPTIONS)

test-clusters: $(INSTALLED) ## Test whole clusters under the real Cluster API
	$(BIN)/pytest tests/clusters --ignore=$(DEMO_TEST)

test-hosts: $(INSTALLED) ## Test the host scripts in a QEMU guest
	$(BIN)/pytest tests/hosts

test-disruptions: $(INSTALLED) ## Test hour-long outages, leader failover and API server restarts
	$(BIN)/pytest --numprocesses=4 --maxschedchunk=1 $(DISRUPTIONS)

chaos: $(INSTALLED) ## Fail each Hetzner request and SSH step in each way; ONLY picks runs
	$(BIN)/python -m tests.chaos '$(value ONLY)'

bench: $(INSTALLED) ## Measure seconds and Hetzner requests; NAMES picks benchmarks
	$(BIN)/python -m benchmarks $(NAMES)

generate: $(INSTALLED) ## Rewrite the files that are derived from the source
	$(BIN)/caph generate

release: $(INSTALLED) ## Write a clusterctl repository to out/
	$(BIN)/python -m caph.release out

lock: $(INSTALLED) ## Pin the dependencies anew
	$(BIN)/uv pip compile --quiet --universal --python-version=3.11 --no-header --no-annotate \
		--output-file=requirements.txt pyproject.toml
	$(BIN)/uv pip compile --quiet --universal --python-version=3.11 --no-header --no-annotate --all-extras \
		--constraint=requirements.txt --output-file=requirements-dev.txt pyproject.toml
