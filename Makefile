PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint docs benchmark

run: $(VENV)/.core
	$(BIN)/whycheck bench $(ARGS)

# `make test MARKS=` runs the slow tests of processes, browsers and LaTeX too.
MARKS ?= not slow_process
# glibc keeps the memory of large arrays for the next one, instead of faulting it in again.
test: export MALLOC_MMAP_THRESHOLD_ = 1000000000
test: export MALLOC_TRIM_THRESHOLD_ = 2000000000
test: $(VENV)/.with-test
	$(BIN)/python tests/compile_kernels.py
	$(BIN)/pytest --numprocesses=auto --maxprocesses=4 --dist=worksteal -m '$(MARKS)' $(ARGS)

lint: $(VENV)/.with-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# A broken link is a warning, and any warning fails the build.
docs: $(VENV)/.with-docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs/site \
		--doctree-dir build/doctrees . build/site
	cp build/site/README.html build/site/index.html
	@echo "Open build/site/index.html"

# DiCE asks for xgboost, which would overwrite the peers' xgboost-cpu.
benchmark: $(VENV)/.with-peers
	$(BIN)/pip install --quiet jsonschema 'raiutils>=0.4'
	$(BIN)/pip install --quiet --no-deps 'dice-ml>=0.12'
	$(BIN)/python benchmarks/run.py $(ARGS)

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "whycheck needs Python 3.11 or newer. Name one with: make PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.core: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e .
	@touch $@

$(VENV)/.with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet -e '.[$*]'
	@touch $@
