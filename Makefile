PYTHON ?= python3
VENV ?= .venv
MARKERS ?= not slow
TOOLS := .tools
UV := $(TOOLS)/uv/bin/uv
BIN := $(VENV)/bin
LLAMA := $(TOOLS)/llama.cpp
export LLAMA_SERVER ?= $(or $(wildcard $(LLAMA)/bin/llama-server),llama-server)

# The version in .python-version if it is installed. Otherwise python3, where the Ray tests may be skipped.
VENV_PYTHON ?= $(shell $(UV) python find --system 2>/dev/null || echo $(PYTHON))
SYNC = UV_PROJECT_ENVIRONMENT=$(VENV) $(UV) sync --quiet --locked --python $(VENV_PYTHON)

# The install compiles nothing, so the first import must be free to.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test pytest test-3.15 test-slow lint lock bench bench-gpu notebooks llama-server

$(UV):
	$(PYTHON) -m venv $(TOOLS)/uv
	$(TOOLS)/uv/bin/pip install --quiet 'uv>=0.14'

# Hard links avoid copying 7 GB. Only llama-index-core needs the link-mode of pyproject.toml.
$(VENV)/.installed: pyproject.toml uv.lock | $(UV)
	$(SYNC) --link-mode hardlink --no-install-package llama-index-core
	$(SYNC)
	touch $@

install: $(VENV)/.installed

lock: $(UV)
	$(UV) lock --upgrade

demo: $(VENV)/.installed
	$(BIN)/ccd ask "I'm pretty sure the refund window is 90 days. How long is the refund window?" \
		--docs examples/returns_policy.txt --compare --max-tokens 64

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

test: lint pytest

# Most tests keep one core busy, so two workers with a thread each are faster than one with two.
pytest: $(VENV)/.installed
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist loadfile -m '$(MARKERS)'

test-3.15:
	$(MAKE) VENV=.venv-3.15 VENV_PYTHON=3.15 install
	OMP_NUM_THREADS=1 .venv-3.15/bin/pytest -m smoke

test-slow: $(VENV)/.installed
	$(BIN)/pytest -m slow

bench: $(VENV)/.installed
	PYTHONPATH=. $(BIN)/python benchmarks/speed.py $(ARGS)

bench-gpu: $(VENV)/.installed
	$(BIN)/python benchmarks/gpu.py $(ARGS)

notebooks: $(VENV)/.installed
	PATH=$(abspath $(BIN)):$$PATH jupyter execute --inplace notebooks/*.ipynb

llama-server: $(LLAMA)/bin/llama-server

$(LLAMA)/bin/llama-server:
	micromamba create --yes --quiet --prefix $(abspath $(LLAMA)) --override-channels --channel conda-forge \
		'llama.cpp=9222=cpu*'
