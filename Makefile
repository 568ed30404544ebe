PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
PYTEST := $(BIN)/python -m pytest -q

.PHONY: check verify docs demo bench mutate fuzz

check: .venv/installed ## the lesson's run, and the golden traces against spec and reference
	@$(BIN)/breaker-spec lesson --lang de
	@$(BIN)/breaker-spec check

# Three workers keep two cores busy, since some tests wait for servers. A file's tests share traces.
verify: .venv/installed-dev ## lint, types, drift and all tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --num-workers auto
	$(BIN)/lint-imports --no-logo
	$(BIN)/python -m tools.generate --check
	$(PYTEST) -n 3 --dist loadfile --no-loadscope-reorder

docs: .venv/installed ## rewrite what is generated from the machine
	$(BIN)/python -m tools.generate

demo: .venv/installed ## the lesson against a scripted model server
	@$(BIN)/python -m examples.demo

bench: .venv/installed .peers/python-installed ## the tables of docs/speed.md
	@.peers/venv/bin/python -m benchmarks.overhead
	@.peers/venv/bin/python -m benchmarks.traffic
	@.peers/venv/bin/python -m benchmarks.shared
	@$(BIN)/python -m benchmarks.memory
	@$(BIN)/python -m benchmarks.audit
	@$(BIN)/python -m benchmarks.assistant
	@$(BIN)/python -m benchmarks.commands

mutate: .venv/installed-dev ## mutate the guards, the actions and the core
	$(INSTALL) -e '.[mutate]'
	$(BIN)/python -m tools.mutate

fuzz: .venv/installed-dev ## the property tests, long and with fresh seeds, and the slow tests
	HYPOTHESIS_PROFILE=fuzz $(PYTEST) -n auto --dist worksteal -m 'hypothesis or proof or slow'

.venv/pyvenv.cfg:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 15) or sys.exit("Python 3.15 or later is needed: make PYTHON=python3.15")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) -e .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | .venv/pyvenv.cfg
	$(INSTALL) -e '.[dev]'
	@touch .venv/installed $@

include peers.mk
