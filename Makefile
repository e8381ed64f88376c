# Each target sets up what it needs in .venv. `make help` lists them.
PYTHON ?= python3
WHEELS_FOR ?= 3.12
PORT ?= $(or $(ULPWATCH_PORT),8000)
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt
FOLDERS := service reports engine subjects kernels reference
TREE := build/tree

.PHONY: help run test test-slow gate setup lint bench bench-files bench-service mutants advice instructions wheels certify coefficients gpu-check constraints tree

help:
	@sed -n 's/^\([a-z-]*\):.*## \(.*\)/make \1: \2/p' Makefile

run: .venv/serving ## serve on PORT, with a first audit under way
	$(BIN)/ulpwatch serve --port $(PORT) --first-audit

test: setup ## run the tests but the slow ones
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m "not slow"

test-slow: setup ## run the rest: whole sweeps, planted faults, kills, a cluster and installing
	$(BIN)/pytest -n auto --maxprocesses 4 --dist worksteal -m slow

gate: .venv/serving ## gate our own kernels against ulpwatch.baseline.json
	$(BIN)/ulpwatch gate --store build/store

setup: .venv/everything tree ## install with every extra

lint: setup ## run ruff, strict mypy and the import layers
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	cd $(TREE) && ../../$(BIN)/mypy --config-file ../../pyproject.toml -p ulpwatch
	cd $(TREE) && ../../$(BIN)/lint-imports --no-cache ../../pyproject.toml

bench: setup ## measure the auditor's speed and memory targets
	$(BIN)/python benchmarks/speed.py

bench-files: setup ## time real files: matrices, host functions, Triton wrappers and long files
	$(BIN)/python benchmarks/real_files.py

bench-service: setup ## measure the pages, the API under load and a Dask cluster
	$(BIN)/python benchmarks/serving.py

mutants: setup ## gate generated mutants, and check each verdict by brute force
	$(BIN)/python benchmarks/mutants.py

advice: setup ## try advised tolerances on fresh inputs
	$(BIN)/python benchmarks/advice.py

instructions: setup ## compile every kernel for three GPUs, and count its instructions
	$(BIN)/python benchmarks/instructions.py

certify: .venv/serving ## audit our one-input kernels on every input up to float32
	$(BIN)/python benchmarks/certify.py

coefficients: .venv/serving ## write the kernels' generated headers again
	$(BIN)/python -m ulpwatch.kernels.generate kernels/include/ulpwatch

# Installs nothing: it uses .venv if there is one, else PYTHON as it stands and any wheels in wheels/.
gpu-check: tree ## on a machine with a GPU: check and time the kernels there
	for wheel in $(if $(wildcard $(BIN)/ulpwatch),,$(wildcard wheels/*.whl)); do \
		$(PYTHON) -m zipfile -e $$wheel build/wheels; done
	PYTHONPATH="$(CURDIR)/$(TREE):$(CURDIR)/build/wheels" \
		$(if $(wildcard $(BIN)/ulpwatch),$(BIN)/python,$(PYTHON)) benchmarks/gpu_check.py

wheels: $(BIN)/python ## fetch the packages that gpu-check needs beyond a usual GPU machine's
	$(BIN)/python -m pip download --quiet --no-deps -c constraints.txt --dest wheels \
		--python-version $(WHEELS_FOR) loky tree-sitter tree-sitter-cuda

# torch's CUDA build pins NVRTC and Triton, and its CPU build does not. `===` checks the former.
constraints: setup ## pin what .venv holds now
	$(BIN)/python -m pip freeze --exclude-editable | sed 's/+cpu$$//' > constraints.txt
	$(INSTALL) --dry-run --ignore-installed -e '.[dev]' "torch===$$(sed -n 's/^torch==//p' constraints.txt)"

# The source in its installed shape, for tools that cannot follow an editable install.
tree:
	@rm -rf $(TREE)/ulpwatch && mkdir -p $(TREE)/ulpwatch
	@cd $(TREE)/ulpwatch && ln -s ../../../ulpwatch/*.py ../../../ulpwatch/py.typed ../../../ulpwatch/*.toml \
		$(addprefix ../../../,$(FOLDERS)) .

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/serving: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; the first time takes a few minutes."
	$(INSTALL) -e .
	@touch $@

.venv/everything: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv; the first time takes a few minutes."
	$(INSTALL) -e '.[dev]'
	@touch $@ .venv/serving
