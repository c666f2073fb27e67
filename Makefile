PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test lint install kernels lock openapi bench peers clients

run: kernels
	$(BIN)/chartwise serve --demo

kernels: install
	@echo "Compiling the kernels. The first time, this takes a minute or so."
	$(BIN)/python -m compileall -q core service
	$(BIN)/chartwise compile

install: .venv/installed

.venv/installed: pyproject.toml requirements.lock
	test -x $(BIN)/uv || { $(PYTHON) -m venv .venv && $(BIN)/pip install --quiet uv; }
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python \
		--requirement requirements.lock --editable .
	touch $@

# Keeps the pinned versions, and adds what pyproject.toml newly asks for.
lock:
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --all-extras --group dev \
		--no-header --no-annotate pyproject.toml --output-file requirements.lock

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

openapi: install
	$(BIN)/chartwise openapi > openapi/openapi.json

test: lint kernels clients
	$(BIN)/pytest

peers: .peers/mlserver/installed .peers/kserve/installed

# Other projects' clients, which the tests call the service with. Their pins clash with ours.
clients: .peers/clients/installed

vpath %.txt tests/benchmarks/peers tests/service/clients

.peers/%/installed: %.txt | install
	$(BIN)/uv venv --quiet --allow-existing --python $(BIN)/python .peers/$*
	$(BIN)/uv pip install --quiet --compile-bytecode --python .peers/$*/bin/python --requirement $<
	touch $@

# Needs wrk, two idle cores and the shared data. ONLY="serving charts" runs some of them.
bench: kernels peers
	$(BIN)/python -m tests.benchmarks $(ONLY)
