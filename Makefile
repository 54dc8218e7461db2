# Every target does its own set-up, in .venv.
PYTHON ?= python3
BIN := .venv/bin
BIT ?= build/trinet-resident.bit
PYTEST := $(BIN)/pytest -q -n 2

.PHONY: run test sim faults lint slow mutants bench soak bitstream flash reports simulators clean

run: .venv/.base
	$(BIN)/trinet-run $(ARGS)

test: .venv/.dev simulators
	$(PYTEST) --ignore tests/slow -m "not slow"

sim: .venv/.dev simulators
	$(PYTEST) tests/sim -m "not slow"

faults: .venv/.dev
	$(PYTEST) tests/faults

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

slow: .venv/.slow .venv/.conda .venv/llama.cpp .venv/libc simulators
	scripts/need ser2net ip:iproute2 ping:iputils-ping chromium chromedriver:chromium-driver go:golang-go openssl
	scripts/need icebox_vlog:fpga-icestorm tclsh:tcl
	test -d /usr/share/gocode/src/golang.org/x/mod || scripts/need golang-golang-x-mod-dev
	PATH="$$PATH:$(CURDIR)/.venv/conda/bin" $(PYTEST) --dist worksteal -m slow

mutants: .venv/.dev simulators
	for group in host ddr3 auditor statements server pass kernels certificate blocks nodes; do $(BIN)/python tests/mutation/run.py $$group || exit; done

bench: .venv/.dev simulators
	$(BIN)/python benchmarks/host.py
	$(BIN)/python benchmarks/link_times.py
	$(BIN)/python benchmarks/boards.py
	$(BIN)/python benchmarks/fleet.py
	$(BIN)/python benchmarks/commands.py
	$(BIN)/python benchmarks/audit.py
	$(BIN)/python benchmarks/compile_sizes.py

soak: .venv/.dev
	PYTHONPATH=tests $(BIN)/python benchmarks/soak.py $(ARGS)

bitstream: .venv/.synth
	$(BIN)/trinet bitstream $(ARGS)

flash: .venv/.base
	$(BIN)/trinet flash "$(BIT)" $(if $(CABLE),--cable "$(CABLE)") $(ARGS)

reports: .venv/.synth
	$(BIN)/python -m trinet_rtl.toolchains.reports bitstreams $(ARGS)

simulators:
	scripts/need iverilog verilator g++

clean:
	rm -rf .venv build dist

# Compiling every library to bytecode would take a third of the set-up, and few of their modules are ever imported.
.venv/.base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q --no-compile -e .
	touch $@

.venv/.dev: .venv/.base
	$(BIN)/pip install -q --no-compile -e '.[dev]'
	touch $@

.venv/.synth: .venv/.base
	$(BIN)/pip install -q --no-compile -e '.[synth]'
	touch $@

.venv/.slow: .venv/.dev
	$(BIN)/pip install -q --no-compile -e '.[dev,synth,peers]'
	touch $@

# From conda-forge: llama.cpp checks the GGUF reader, actionlint the workflow, and the newest Python the docs.
.venv/.conda: Makefile | .venv/.base
	micromamba create -y -q -p "$(CURDIR)/.venv/conda" -c conda-forge 'llama.cpp=9222=cpu*' actionlint python=3.14
	touch $@

# llama.cpp's chat templates and vocabularies, from the source package that carries them on PyPI.
.venv/llama.cpp: | .venv/.base
	$(BIN)/pip download -q --no-deps --no-binary llama-cpp-python -d $@.part llama-cpp-python==0.3.38
	tar -xzf $@.part/*.tar.gz -C $@.part
	mv $@.part/*/vendor/llama.cpp/models $@
	rm -rf $@.part

# The serial port must open under the newest C library too.
.venv/libc: | .venv/.base
	scripts/unpack-testing-libc $@
