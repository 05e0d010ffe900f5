PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The interpreter that trains in `make test-gpu`. It needs a CUDA build of PyTorch, and not stepwatch.
GPU_PYTHON ?= $(PYTHON)
DEVICE ?= cuda
# `make gpu-wheels` fills this folder for a node with any of these Pythons and this processor.
GPU_WHEELS ?= build/gpu-wheels
GPU_PYTHON_VERSIONS ?= 3.10 3.11 3.12 3.13 3.14
GPU_ARCH ?= $(shell uname -m)
GPU_VENV := build/gpu-venv
# The oldest that trainers may have, and one between, as PYTHON:PYTORCH.
VERSIONS ?= 3.9:2.4.1 3.12:2.9.1
FUZZ_SECONDS ?= 120
# Has the last word if all tests ran and some failed.
ON_FAILURE ?= false
# Nearly all of their tests start PyTorch or a server, or wait for real processes.
SLOW_FOLDERS := cuda faults frameworks harm helm pytorch ray rehearsal slurm standin stuck system watcher
# Tests start hundreds of processes, and each would compile the package again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test test-quick test-versions gpu-wheels test-gpu test-kubelet bench fuzz accuracy speed-fit speed-accuracy families diagnosis lint docs dashboards rules

demo: $(VENV)/.runtime
	$(BIN)/stepwatch demo $(ARGS)

test: $(VENV)/.frameworks
	$(BIN)/pytest --numprocesses 3 --dist loadfile $(ARGS) || { [ $$? = 1 ] && $(ON_FAILURE); }

# Many of these tests wait for a process, so there are more workers than cores.
test-quick: $(VENV)/.dev
	QUICK_TESTS=1 $(BIN)/pytest --numprocesses 3 --dist loadfile -m 'not slow' -rfE \
		$(SLOW_FOLDERS:%=--ignore tests/%) $(ARGS)

test-versions: $(VENV)/.frameworks
	for each in $(VERSIONS); do tests/versions $(BIN)/pytest $$each $(ARGS) || exit; done

gpu-wheels: | $(BIN)/pip
	tests/gpu/download-wheels $(BIN)/python '$(GPU_WHEELS)' $(GPU_ARCH) $(GPU_PYTHON_VERSIONS)

# With prepared wheels, it needs no network.
ifneq ($(wildcard $(GPU_WHEELS)),)
test-gpu: GPU_BIN := $(GPU_VENV)/bin
test-gpu: gpu-venv
else
test-gpu: GPU_BIN := $(BIN)
test-gpu: $(VENV)/.dev
endif
test-gpu:
	GPU_PYTHON='$(GPU_PYTHON)' DEVICE='$(DEVICE)' $(GPU_BIN)/pytest tests/gpu -raP $(ARGS)

.PHONY: gpu-venv
gpu-venv:
	tests/gpu/install-offline '$(GPU_WHEELS)' $(GPU_VENV) '$(GPU_PYTHON)' '$(PYTHON)'

test-kubelet: $(VENV)/.dev
	.ci/install-programs
	$(BIN)/pytest tests/kubelet $(ARGS)

bench: $(VENV)/.frameworks
	$(BIN)/python -m benchmarks $(ARGS)

fuzz: $(VENV)/.fuzz
	$(BIN)/python -m fuzz wire -max_total_time=$(FUZZ_SECONDS)
	$(BIN)/python -m fuzz config -max_total_time=$(FUZZ_SECONDS)

accuracy: $(VENV)/.frameworks
	$(BIN)/python -m benchmarks.memory

speed-fit: $(VENV)/.dev
	$(BIN)/python -m benchmarks.speed.fit $(TIMINGS)

speed-accuracy: $(VENV)/.frameworks
	$(BIN)/python -m benchmarks.speed.steps $(TIMINGS)

families: $(VENV)/.frameworks
	$(BIN)/python -m benchmarks.families $(ARGS)

diagnosis: $(VENV)/.runtime
	$(BIN)/python -m benchmarks.diagnosis $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/.runtime
	$(BIN)/python -m prometheus.generator.metrics_page > docs/metrics.md

dashboards: $(VENV)/.dev
	$(BIN)/python -m grafana.generator grafana/dashboards

rules: $(VENV)/.runtime
	$(BIN)/python -m prometheus.generator prometheus/rules

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.runtime: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	touch $@

$(VENV)/.dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/.runtime

$(VENV)/.fuzz: $(VENV)/.dev
	$(BIN)/pip install --quiet --editable '.[fuzz]'
	touch $@

# Compiling only what is imported saves minutes.
$(VENV)/.frameworks: $(VENV)/.dev
	$(BIN)/pip install --quiet --no-compile --editable '.[frameworks]'
	$(BIN)/python -c 'import lightning, torch._dynamo, torch.distributed.fsdp, torch.distributed.run, transformers.trainer'
	touch $@
