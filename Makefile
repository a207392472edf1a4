# PYTHON is `launchpad` (3.10 where it can be had), `newest`, or the path of an interpreter.
PYTHON ?= launchpad
VENV ?= .venv
# Files or folders of tests, in place of all.
TESTS ?=
MARKS ?= not slow and not timed
# Which of the timed tests, and which of the slow ones, as for pytest's -k.
FAULTS ?=
SLOW ?=
BIN := $(VENV)/bin
READY := $(VENV)/.ready

# Every node is a new Python process, and starts twice as slowly without cached bytecode.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test test-slow lint pins setup

run: $(READY)
	@$(BIN)/mava-like train --flagfile=launch/demo.flags

test: $(READY)
	$(BIN)/python -m pytest -q -n 2 -m "$(MARKS)" $(TESTS)

# Tests that time a stop get the machine to themselves.
test-slow: $(READY)
	$(BIN)/python -m pytest -q -m timed tests/launchers -k "$(FAULTS)"
	$(BIN)/python -m pytest -q -n 2 -m "slow and not timed" -k "$(SLOW)"

# mypy and import-linter do not follow setup.py's mapping of systems/, so they get a tree as installed.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf build/lint && mkdir -p build/lint
	cp -r mava_like pyproject.toml build/lint/ && cp -r systems build/lint/mava_like/
	cd build/lint && $(abspath $(BIN))/mypy mava_like
	cd build/lint && $(abspath $(BIN))/lint-imports --no-cache

setup: $(READY)

$(READY): setup.py $(wildcard requirements/*.txt)
	@python3 tools/make_venv.py $(VENV) $(PYTHON)
	@touch $@

# Needs uv. The optional packages are pinned for 3.10 alone: not all have wheels for every Python.
# The suites in JAX are pinned for the others. Craftax asks for pygame, whose files pygame-ce has.
pins:
	for version in 3.10 3.11 3.12 3.13; do \
	  uv pip compile setup.py --extra dev $$(test $$version = 3.10 && echo --extra dev_optional || echo --extra dev_jax) \
	    --python-version $$version --python-platform x86_64-manylinux_2_34 \
	    --no-emit-package pygame --no-header --no-annotate --quiet -o requirements/python$$version.txt || exit 1; \
	done
