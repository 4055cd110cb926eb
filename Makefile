# Each target installs what it needs into .venv, and again when pyproject.toml changes.
# ARGS goes to the command: make test ARGS='-k drift', make bench ARGS=--help

PYTHON ?= python3
BIN := .venv/bin

# Installs skip compiling, so Python must be free to keep what it compiles on first use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-all lint bench chaos

demo: .venv/has-core
	$(BIN)/priorflow demo $(ARGS)

test: .venv/has-test
	$(BIN)/pytest -m "not slow" $(ARGS)

test-all: .venv/has-test
	$(BIN)/pytest $(ARGS)

lint: .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/has-bench
	$(BIN)/python -m benchmarks $(ARGS)

chaos: .venv/has-bench
	$(BIN)/python -m benchmarks.chaos $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' || \
		{ echo "priorflow needs Python 3.14 or later. Name one: make PYTHON=python3.14" >&2; exit 1; }
	$(PYTHON) -m venv .venv

# has-EXTRA records that an extra of pyproject.toml is installed; has-core stands for none.
.venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile \
		--editable '.$(if $(filter core,$*),,[$*])'
	@touch $@
