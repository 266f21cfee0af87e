PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/python -m pip install --quiet
INSTALL := $(PIP) --constraint constraints.txt
HAS_NVIDIA := $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes)
# With an NVIDIA GPU the demo also needs PyTorch, through which it times cuBLAS.
DEMO_WITH_CUDA_13 := $(INSTALL) -e ".[cpu,cuda13]" torch
# The constraints are for CUDA 13, as are the builds of PyTorch on PyPI.
DEMO_WITH_CUDA_12 := $(PIP) torch --index-url https://download.pytorch.org/whl/cu128 && $(PIP) -e ".[cpu,cuda12]"
DRIVER := $(shell nvidia-smi --query-gpu=driver_version --format=csv,noheader --id=0 2>/dev/null)
DEMO_CUDA := $(shell [ "$(firstword $(subst ., ,$(DRIVER)))" -lt 580 ] 2>/dev/null && echo 12 || echo 13)
INSTALL_DEMO := $(if $(HAS_NVIDIA),$(DEMO_WITH_CUDA_$(DEMO_CUDA)),$(INSTALL) -e ".[cpu]")
# Nsight Compute can fail on a GPU that another test is using.
WORKERS := $(if $(HAS_NVIDIA),0,2)

EMULATORS := emu:gfx900,emu:gfx90a,emu:gfx942,emu:gfx950,emu:gfx1100,emu:gfx1151,emu:gfx1201

PYTEST := $(BIN)/python -m pytest --numprocesses $(WORKERS) --dist worksteal $(if $(DEVICES),--devices $(DEVICES))

.PHONY: test test-all test-amd lint demo

test: lint
	$(PYTEST)

# Also the slow tests, and every case of each sweep.
test-all: lint
	$(PYTEST) --slow

test-amd: .venv/dev-installed
	$(BIN)/python -m pytest --slow --numprocesses auto --devices $(EMULATORS) -k emu \
		--ignore tests/ops/gemm/test_amd_kernels.py tests/ops

lint: .venv/dev-installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: .venv/demo-installed
	$(BIN)/warpwave tune benchmarks/demo_shapes.csv --html warpwave-demo.html

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/dev-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) -e ".[dev]"
	touch $@

.venv/demo-installed: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL_DEMO)
	touch $@
