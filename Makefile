# make lab    install, and open JupyterLab on a copy of the lessons (GPU=0 declines the CUDA libraries)
# make quick  install, and run the tests that need no TensorFlow, in a minute or two
# make test   install, and run the tests and the lessons

PYTHON ?= python3
GPU ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo 1 || echo 0)
BIN := .venv/bin
COLAB_PYTHON ?= python3.13
COLAB := .venv/colab
QUICK_TOOLS := hypothesis "moto[server]" nbval pandas playwright pytest-xdist tfrecord
PIP := -m pip install --quiet -c constraints.txt
WORKERS := -n 2 --dist worksteal
NBVAL := -m pytest -v --nbval-lax --nbval-current-env --nbval-cell-timeout=600

EXTRAS_lab := pretrained,tensorboard,tiff,excel,explore
EXTRAS_gpu := gpu
EXTRAS_test := test
EXTRAS_dev := dev
EXTRAS_bench := bench
CUDA := $(if $(filter 1,$(GPU)),.venv/has-gpu)

.PHONY: lab quick test installed colab lint bench constraints pictures

lab: .venv/has-lab $(CUDA)
	$(BIN)/workbench lab $(FLAGS)

quick: .venv/has-test
	$(BIN)/python -m pytest $(WORKERS) --quick

test: .venv/has-test $(CUDA)
	$(BIN)/python -m pytest $(WORKERS)
	$(BIN)/python $(NBVAL) -n 2 --dist loadscope notebooks/*.ipynb

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

# As a learner gets it: from a git URL and from a wheel, in a new environment outside the checkout.
# A learner's copies leave out the tests and the solutions, so the package's own lessons are the ones that run.
# Lessons 1 and 7 are left to make test, since nothing that they say depends on the photos. So is 6, which takes longest.
installed:
	set -e; work=$$(mktemp -d); trap 'rm -rf "$$work"' EXIT; \
	$(PYTHON) -m venv $$work/env; \
	$$work/env/bin/python $(PIP) --no-compile nbval "tfrecord-workbench[pretrained,explore] @ git+file://localhost$(CURDIR)"; \
	(cd $$work && env/bin/workbench lab from-git --copy-only); \
	$$work/env/bin/python -m pip wheel --quiet --no-deps --wheel-dir $$work .; \
	$$work/env/bin/python $(PIP) --no-deps --force-reinstall $$work/*.whl; \
	cd $$work; env/bin/workbench lab lessons --copy-only; diff -r from-git lessons; \
	mkdir tested; cp env/lib/python*/site-packages/workbench/lessons/0[02-5]*.ipynb tested; \
	env/bin/python $(NBVAL) tested/*.ipynb

colab: $(COLAB)/has-test
	$(COLAB)/bin/python -m pytest $(WORKERS) --quick
	$(COLAB)/bin/python $(NBVAL) notebooks/0[045]*.ipynb

bench: .venv/has-bench .venv/has-backends
	$(BIN)/python -m benchmarks.speed $(FLAGS)

pictures: .venv/has-test
	$(BIN)/python -m docs.pictures

constraints: .venv/has-dev
	$(BIN)/uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.11 \
		--no-header --no-annotate --output-file constraints.txt

$(BIN)/python:
	$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 14) else "Python 3.11, 3.12 or 3.13 is needed. Try make PYTHON=python3.13")'
	$(PYTHON) -m venv .venv

# With these, the tests also train under PyTorch and JAX. Their builds differ by platform, so they are no extra.
.venv/has-backends: constraints.txt | $(BIN)/python
	$(BIN)/python $(PIP) torch==2.13.0 jax==0.10.2
	@touch $@

# Colab's libraries come first. The package is then installed with no pins, as on Colab, and must replace none of them.
$(COLAB)/has-test: pyproject.toml tests/colab-versions.txt
	$(COLAB_PYTHON) -m venv --clear $(COLAB)
	$(COLAB)/bin/pip install --quiet -r tests/colab-versions.txt
	$(COLAB)/bin/pip install --quiet -e ".[pretrained,explore]"
	$(COLAB)/bin/pip install --quiet --dry-run --no-index -r tests/colab-versions.txt
	$(COLAB)/bin/pip install --quiet -c tests/colab-versions.txt -e ".[tiff,excel,parquet,s3]" $(QUICK_TOOLS)
	@touch $@

.venv/has-%: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing [$(EXTRAS_$*)] into .venv. The first time takes a few minutes."
	$(BIN)/python $(PIP) -e ".[$(EXTRAS_$*)]"
	@touch $@
