PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
READY := $(VENV)/.ready
# Temporal's servers take half of the tests' CPU, and less if Go collects garbage less often.
PYTEST := GOGC=300 $(BIN)/pytest --numprocesses 3 --dist worksteal
# The tests that are too slow for `make test`. tests/support/groups.py says which test is in which group.
GROUPS := test-slow test-processes test-browser test-scale test-faults test-docs

.PHONY: setup npm-packages demo test test-fast $(GROUPS) test-install test-live lint format reference site bench bench-cockpit bench-conversation bench-evaluation bench-fan-out bench-injection bench-long-loop bench-parallel bench-planner bench-scale bench-stats bench-tenants chaos clean

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Goalward needs Python 3.11 or newer: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@

# The MCP project's own servers and conformance suite, and AG-UI's client. Their tests skip without them.
# The suite needs a newer Node than Debian's.
npm-packages: $(READY)
	test -x .cache/node/bin/node || $(BIN)/python scripts/conda_install.py nodejs=24 .cache/node
	npm install --prefix .cache/mcp --silent --no-audit --no-fund --no-update-notifier --ignore-scripts \
		@modelcontextprotocol/server-everything@2026.8.31 @modelcontextprotocol/server-filesystem@2026.8.31 \
		@modelcontextprotocol/conformance@0.2.0-alpha.12 @ag-ui/client@1.0.5

demo: $(READY)
	$(BIN)/goalward demo

test: $(READY)
	$(PYTEST) --group=core $(ARGS)

test-fast: $(READY)
	$(PYTEST) --group=core --fast --quiet $(ARGS)

$(GROUPS): test-%: $(READY)
	$(PYTEST) --group=$* --timeout 600 $(ARGS)

test-install: $(READY)
	$(BIN)/python scripts/check_install.py

test-live: $(READY)
	$(BIN)/pip install --quiet gguf huggingface_hub numpy
	$(BIN)/python scripts/live_model.py $(ARGS)

# mypy and import-linter cannot follow an editable install's folder mapping, so they read a copy
# that is laid out as the wheel is.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	@set -e; copy=$$(mktemp -d); trap 'rm -rf "$$copy"' EXIT; bin=$$(cd $(BIN) && pwd); root=$$(pwd); \
	cp -Rp src/goalward worker.py pyproject.toml "$$copy"; cp -Rp workflows activities "$$copy/goalward"; \
	cd "$$copy"; "$$bin/mypy" --cache-dir "$$root/.mypy_cache" goalward worker.py; "$$bin/lint-imports" --no-cache

format: $(READY)
	$(BIN)/ruff check --fix-only --quiet .
	$(BIN)/ruff format --quiet .

reference: $(READY)
	$(BIN)/python scripts/build_reference.py docs/api

site: $(READY)
	$(BIN)/python scripts/build_site.py site

bench: $(READY)
	$(BIN)/python benchmarks/overhead/run.py $(ARGS)

bench-cockpit: $(READY)
	$(BIN)/python benchmarks/cockpit/run.py

bench-conversation: $(READY)
	$(BIN)/python benchmarks/overhead/conversation.py $(ARGS)

bench-evaluation: $(READY)
	$(BIN)/python benchmarks/overhead/evaluation.py $(ARGS)

bench-fan-out: $(READY)
	$(BIN)/python benchmarks/overhead/fan_out.py $(ARGS)

# AgentDojo brings many libraries, so it gets an environment of its own. Those that can report home are told not to.
DOJO := .cache/bench/agentdojo
bench-injection: $(DOJO)/.ready
	LANGSMITH_TRACING=false HF_HUB_OFFLINE=1 HF_HUB_DISABLE_TELEMETRY=1 $(DOJO)/bin/python benchmarks/injection/run.py $(ARGS)

$(DOJO)/.ready: pyproject.toml constraints.txt
	$(PYTHON) -m venv $(DOJO)
	$(DOJO)/bin/pip install --quiet --constraint constraints.txt --editable . agentdojo==0.1.35
	@touch $@

bench-long-loop: $(READY)
	$(BIN)/python benchmarks/overhead/long_loop.py $(ARGS)

bench-parallel: $(READY)
	$(BIN)/python benchmarks/parallel/run.py $(ARGS)

bench-planner: $(READY)
	$(BIN)/python benchmarks/planner/run.py $(ARGS)

bench-scale: $(READY)
	$(BIN)/pytest --quiet --capture=no --full-size --timeout 1800 tests/scale

bench-stats: $(READY)
	$(BIN)/python benchmarks/stats/run.py

bench-tenants: $(READY)
	$(BIN)/python benchmarks/overhead/tenants.py $(ARGS)

chaos: $(READY)
	$(BIN)/pytest --quiet --capture=no --full-size tests/faults/test_chaos*.py tests/faults/test_re*_conversations.py tests/faults/test_long_work.py $(ARGS)

clean:
	rm -rf $(VENV) build dist site .cache .mypy_cache .pytest_cache .ruff_cache *.egg-info src/*.egg-info
