# Every target does its own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n 2

.PHONY: run test sim faults lint slow bench simulators clean

run: .venv/.base
	$(BIN)/trinet-run --matrices all $(ARGS)

test: .venv/.dev simulators
	$(PYTEST) --ignore tests/slow

sim: .venv/.dev simulators
	$(PYTEST) tests/sim

faults: .venv/.dev
	$(PYTEST) tests/faults

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

slow: .venv/.slow .venv/.llama simulators
	scripts/need yosys ser2net
	PATH="$$PATH:$(CURDIR)/.venv/llama/bin" $(PYTEST) tests/slow

bench: .venv/.dev simulators
	$(BIN)/python benchmarks/run.py $(ARGS)

simulators:
	scripts/need iverilog verilator g++

clean:
	rm -rf .venv build dist

.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install -q -e '.[dev]'
	touch $@

.venv/.slow: .venv/.dev
	$(BIN)/pip install -q -e '.[dev,synth,peers]'
	touch $@

# llama.cpp checks the GGUF reader. Without a copy on PATH, micromamba installs conda-forge's.
.venv/.llama: | .venv/.base
	command -v llama-debug >/dev/null || micromamba create -y -q -p $(CURDIR)/.venv/llama -c conda-forge 'llama.cpp=9222=cpu*'
	touch $@
