PYTHON_VERSION := $(shell cat .python-version)
# uv finds or downloads that interpreter. If uv is missing, it gets an environment of its own.
UV ?= $(shell command -v uv >/dev/null && echo uv || echo .venv-uv/bin/uv)
OWN_UV := $(filter .venv-uv/%,$(UV))
# DVC finds `qklab` on the PATH.
RUN := PATH="$$PWD/.venv/bin:$$PATH"
INSTALLED := .venv/installed

.PHONY: install study paper test lint lab figures bench constraints
.DEFAULT_GOAL := study

install: $(INSTALLED)

study: $(INSTALLED)
	@test -e .git || $(RUN) dvc config --local core.no_scm true
	$(RUN) dvc repro

paper: $(INSTALLED)
	$(RUN) qklab repro --profile paper

# Idle BLAS threads spin, which would slow the other test workers.
test: $(INSTALLED)
	OPENBLAS_NUM_THREADS=1 $(RUN) pytest --numprocesses auto --maxprocesses 4 --dist worksteal \
		$(if $(SLOW),,-m "not slow")

lint: $(INSTALLED)
	$(RUN) ruff check
	$(RUN) ruff format --check
	$(RUN) mypy
	$(RUN) lint-imports

lab: $(INSTALLED)
	$(RUN) jupyter lab notebooks/00_tour.ipynb

figures: $(INSTALLED)
	$(RUN) qklab figures $(if $(PROFILE),--profile $(PROFILE))

bench: .venv-bench/installed .venv-qulacs/installed
	PATH="$$PWD/.venv-bench/bin:$$PATH" QULACS_PYTHON="$$PWD/.venv-qulacs/bin/python" \
		python benchmarks/run.py $(ONLY)

constraints: | $(OWN_UV)
	$(UV) pip compile pyproject.toml --extra dev --universal --upgrade --quiet \
		--python-version $(PYTHON_VERSION) --no-annotate --no-header --output-file constraints.txt

.venv/installed: REQUIREMENTS := --constraint constraints.txt --editable ".[dev]"
.venv-bench/installed: REQUIREMENTS := --constraint constraints.txt --editable ".[bench]"
# Qulacs has no build for a later Python, and qsim does not resolve beside our pins.
.venv-qulacs/installed: PYTHON_VERSION := 3.13
.venv-qulacs/installed: REQUIREMENTS := --group qulacs

# PYENV_VERSION lets uv see that interpreter through pyenv's shims.
%/installed: pyproject.toml constraints.txt .python-version | $(OWN_UV)
	@$*/bin/python --version 2>/dev/null | grep -qF "Python $(PYTHON_VERSION)." || { rm -rf $* && \
		PYENV_VERSION=$(PYTHON_VERSION) $(UV) venv --quiet --no-project --python $(PYTHON_VERSION) $*; }
	$(UV) pip install --quiet --python $* --compile-bytecode $(REQUIREMENTS)
	@touch $@

# It starts outside the checkout, where .python-version cannot name a Python that pyenv lacks.
.venv-uv/bin/uv:
	root="$$PWD" && cd / && python3 -m venv "$$root/.venv-uv"
	.venv-uv/bin/python -m pip install --quiet uv
